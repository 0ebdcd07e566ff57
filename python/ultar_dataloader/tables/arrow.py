"""Parquet files, Arrow files and data frames, through pyarrow, which only they require."""

import contextlib
import io
import re
import warnings
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from ultar_dataloader.errors import UltarWarning
from ultar_dataloader.tables.arrow_values import is_key_type, to_bytes
from ultar_dataloader.tables.formats import is_pandas_frame, read_head
from ultar_dataloader.tables.pieces import PIECE_BYTES_MAX, ROW_COUNT_MAX, TablePiece
from ultar_dataloader.tables.request import TableRequest
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.views.columns import Column

_BATCH_BYTES = PIECE_BYTES_MAX // 4
"""Numbers take about three times the room as text."""

_PARQUET_ROW_COUNT_MAX = 65_536
"""A file states its sizes with repeated values counted once, so they alone bound no batch."""

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(source: BinaryIO, request: TableRequest) -> Iterator[TablePiece]:
    import pyarrow.parquet as pq

    with _refusing(request, "the file is cut short, damaged or not Parquet", "copy it again"):
        file = pq.ParquetFile(
            source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        fields, indexes = _choose(file.schema_arrow.names, request)
        names = [file.schema_arrow.names[i] for i in indexes]

        def batches() -> Iterator[Any]:
            for i in range(file.num_row_groups):
                group = file.metadata.row_group(i)
                row_count = _rows_that_fit(group.num_rows, group.total_byte_size)
                yield from file.iter_batches(
                    min(row_count, _PARQUET_ROW_COUNT_MAX), [i], names, use_threads=False
                )

        yield from _pieces(batches(), names, fields, request)


def read_ipc(source: BinaryIO, request: TableRequest) -> Iterator[TablePiece]:
    with _refusing(request, "the file is cut short, damaged or not Arrow", "copy it again"):
        is_stream = not read_head(source).startswith(b"ARROW1")
        open_reader = pa.ipc.open_stream if is_stream else pa.ipc.open_file
        all_names = open_reader(source).schema.names
        fields, indexes = _choose(all_names, request)
        source.seek(0)
        options = pa.ipc.IpcReadOptions(included_fields=sorted(indexes), use_threads=False)
        reader = open_reader(source, options=options)

        def batches() -> Iterator[Any]:
            for batch in (
                reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
            ):
                # pyarrow trusts the offsets in a file, and would follow bad ones out of bounds.
                batch.validate(full=True)
                yield batch

        yield from _pieces(batches(), [all_names[i] for i in indexes], fields, request)
    if is_stream:
        source.seek(-8, io.SEEK_END)
        if source.read(8) != b"\xff\xff\xff\xff\0\0\0\0":
            warnings.warn(
                f"{request.title}: the Arrow stream has no end marker, so rows may be missing; "
                "close its writer, or copy it again",
                UltarWarning,
                stacklevel=2,
            )


def read_in_memory(table: Any, request: TableRequest) -> Iterator[TablePiece]:
    with _refusing(request, "it cannot be read as an Arrow table", "pass a pyarrow.Table"):
        if is_pandas_frame(table):
            table = _from_pandas(table, request)
        reader = pa.RecordBatchReader.from_stream(table)
        fields, indexes = _choose(reader.schema.names, request)
        yield from _pieces(reader, [reader.schema.names[i] for i in indexes], fields, request)


@contextlib.contextmanager
def _refusing(request: TableRequest, cause: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        # pyarrow reports some damage as an OSError, but without the number that a real one has.
        if getattr(error, "errno", None) is not None:
            raise
        if isinstance(error, MemoryError):
            cause = "a batch is too large for memory, or its stated size is damaged"
            remedy = "write the table again in smaller batches"
        raise request.error(f"{cause} ({str(error).strip()!r})", remedy) from error


def _choose(names: Sequence[str], request: TableRequest) -> tuple[list[str], list[int]]:
    """Return the fields to read, and the indexes of the key's column and of theirs."""
    key_index, field_indexes = request.checked_layout(names)
    fields = [field for field in field_indexes if not _PANDAS_INDEX.fullmatch(field)]
    keys = [] if request.on is None else [key_index]
    return fields, [*keys, *(field_indexes[field] for field in fields)]


def _from_pandas(frame: Any, request: TableRequest) -> Any:
    """Convert only the wanted columns, since the others may hold objects that Arrow cannot."""
    series = [(str(name), values) for name, values in frame.items()]
    for i, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            series.append((str(name), frame.index.get_level_values(i)))
    columns = {}
    for i in _choose([name for name, _ in series], request)[1]:
        name, values = series[i]
        try:
            columns[name] = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
            raise request.error(
                f"the column {quoted(name)} has values of mixed or unknown types ({str(error)!r})",
                "convert it, as with astype(str), or remove it",
            ) from error
    return pa.table(columns)


def _pieces(
    batches: Iterable[Any], names: list[str], fields: list[str], request: TableRequest
) -> Iterator[TablePiece]:
    """Convert the columns that have these names, of which the first is the key's, if any."""
    done_count = 0
    for batch in batches:
        arrays = [batch.column(name) for name in names]
        step = _rows_that_fit(len(batch), sum(map(_decoded_bytes, arrays)))
        for start in range(0, len(batch), step):
            parts = [values.slice(start, step) for values in arrays]
            converted = [_convert(*pair, request) for pair in zip(parts, names, strict=True)]
            if request.on is None:
                converted.insert(0, pa.nulls(len(parts[0]), pa.large_binary()))
            else:
                _check_keys(converted[0], parts[0].type, request, done_count=done_count)
            yield from _split(converted, fields)
            done_count += len(parts[0])
    if not done_count:
        yield TablePiece(list(fields), Column.of([]), [Column.of([]) for _ in fields])


def _rows_that_fit(row_count: int, total_bytes: int) -> int:
    return max(1, min(ROW_COUNT_MAX, row_count * _BATCH_BYTES // max(total_bytes, 1)))


def _decoded_bytes(values: Any) -> int:
    if pa.types.is_dictionary(values.type):
        words = values.dictionary
        return _decoded_bytes(words) * len(values) // max(len(words), 1)
    try:
        return int(values.nbytes)
    except pa.ArrowTypeError:
        # Before pyarrow 24, that cannot measure views, which polars gives.
        return int(values.get_total_buffer_size())


def _convert(values: Any, name: str, request: TableRequest) -> Any:
    try:
        return to_bytes(values)
    except (TypeError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise request.error(
            f"the column {quoted(name)} of type {quoted(str(values.type))} cannot become a field "
            f"({str(error)!r})",
            "convert, flatten or remove it",
        ) from None


def _check_keys(keys: Any, key_type: Any, request: TableRequest, *, done_count: int) -> None:
    # A missing key comes first, since it is what turns a column of integers into floats.
    i = pc.index(pc.binary_length(keys).fill_null(0), 0).as_py()
    if i >= 0:
        cause = f"the key is {'empty' if keys[i].is_valid else 'null'}"
        remedy = "add it or remove the row"
    elif not is_key_type(key_type):
        i = 0
        cause = (
            f"the key {quoted(keys[0].as_py().decode(errors='replace'))} is of type "
            f"{quoted(str(key_type))}"
        )
        remedy = "convert the column to text or integers"
    else:
        return
    raise request.error(cause, remedy, row=done_count + i + 1)


def _split(arrays: list[Any], fields: list[str]) -> Iterator[TablePiece]:
    """Halve the rows until they fit, since the estimate that chose them is only an average."""
    half = len(arrays[0]) // 2
    if half and sum(values.nbytes for values in arrays) > PIECE_BYTES_MAX:
        yield from _split([values[:half] for values in arrays], fields)
        yield from _split([values[half:] for values in arrays], fields)
    else:
        keys, *columns = map(_column, arrays)
        yield TablePiece(list(fields), keys, columns)


def _column(values: Any) -> Column:
    """Copy a large_binary array, which may be a slice and may have bytes under its nulls."""
    row_count = len(values)
    flags = values.is_valid().cast(pa.uint8())
    if values.null_count:
        values = values.fill_null(b"")
    _, offset_buffer, data_buffer = values.buffers()
    bounds = pa.Array.from_buffers(
        pa.int64(), row_count + 1, [None, offset_buffer], offset=values.offset
    )
    start, end = bounds[0].as_py(), bounds[-1].as_py()
    offsets = array("q")
    offsets.frombytes(pc.subtract(bounds, start).buffers()[1][: 8 * (row_count + 1)])
    data = bytearray(data_buffer[start:end]) if end > start else bytearray()
    return Column(data, offsets, bytearray(flags.buffers()[1][:row_count]))
