"""`pack --records`: a sample of each record of some tables."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from ultar_dataloader.errors import PackError, SampleError
from ultar_dataloader.tables import TablePiece, is_table_name, read_table
from ultar_dataloader.tables.request import field_name
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.views.columns import Column
from ultar_dataloader.writing import names
from ultar_dataloader.writing.members import members_of
from ultar_dataloader.writing.pack import findings
from ultar_dataloader.writing.pack.findings import Findings
from ultar_dataloader.writing.pack.input_files import InputFile, file_of, files_below
from ultar_dataloader.writing.pack.ledger import Settings
from ultar_dataloader.writing.pack.output import Output, Summary
from ultar_dataloader.writing.pack.record_keys import RecordKeys, digest_of, record_keys
from ultar_dataloader.writing.series import Series

_Cells = dict[str, str | bytes | None]


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    key_column: str | None
    dots_in_keys: bool
    encoding: str | None
    separator: str | None


def pack_records(
    source: str, output: Output, *, options: RecordOptions, found: Findings
) -> Summary:
    ledger = output.ledger
    settings: Settings = {"records": True, "key_column": options.key_column}
    settings["dots_in_keys"] = options.dots_in_keys
    ledger.check(settings)
    files = _tables(os.fsencode(source), output.work_folder, found)
    settled_count = ledger.settled_shard_count(files)
    new = [file for file in files if not (settled_count and ledger.vouches_for(file))]
    ledger.begin(settings)
    count = 0
    with record_keys(output.spool.name) as keys:
        if new:
            _recall(keys, output, settled_count, has_own_keys=not options.key_column)
        # Keys of our own making cannot repeat.
        known = keys if options.key_column or output.row_count else None
        with progress("packing", None) as advance:
            for file in new:
                for place, record in _records(file, options):
                    count += _add(output.series, record, place, known, found)
                    advance(1)
    shards = output.series.finish()
    is_clean = not found.has_failures and findings.CHANGED not in found.names
    ledger.save(shards if is_clean and all(map(ledger.vouch_for, files)) else None)
    return output.summary(count)


def _tables(source: bytes, out: str, found: Findings) -> list[InputFile]:
    if not os.path.isdir(source):
        return [file_of(os.path.basename(source), source, os.stat(source))]
    files = sorted(files_below(source, out=out, found=found, unreadable=[]))
    tables = [x for x in files if is_table_name(os.fsdecode(x.name))]
    tables = [x for x in tables if not x.name.lower().endswith(b".txt")]
    # Beside other tables, a plain .json file describes them.
    tables = [x for x in tables if not x.name.lower().endswith(b".json")] or tables
    for file in sorted(set(files).difference(tables)):
        found.add(findings.NO_RECORDS, file.label)
    return tables


def _recall(keys: RecordKeys, output: Output, settled_count: int, *, has_own_keys: bool) -> None:
    """The rows after the settled shards are of a killed run, or of files that may have changed."""
    with progress("comparing", len(output.shards.paths), "shards") as advance:
        for i, path in enumerate(output.shards.paths):
            if i >= settled_count:
                for key, payloads in output.rows(i):
                    fields = ((x, b"".join(payload.pieces())) for x, payload in payloads.items())
                    keys.add(key, None, digest_of(fields))
            elif not has_own_keys:
                for key, _ in output.rows(i):
                    keys.add(key, quoted(path))
            advance(1)


def _records(file: InputFile, options: RecordOptions) -> Iterator[tuple[str, _Cells]]:
    """Each with its place. Without a key column, the key is the file's name and a number."""
    label, start, count = quoted(file.path), text_of(file.name), 0
    column = options.key_column and field_name(options.key_column)
    for piece in _pieces(file, options):
        rows = zip(*map(_cells, [piece.keys, *piece.columns]), strict=True)
        for i, (cell, *cells) in enumerate(rows):
            record: _Cells = dict(zip(piece.fields, cells, strict=True))
            if column is None:
                record["__key__"] = f"{start}/{count:09d}"
            else:
                key = text_of(cell or b"")
                record[column] = cell
                record["__key__"] = key.replace(".", "_") if options.dots_in_keys else key
            count += 1
            place = f"line {piece.lines[i]}" if piece.lines else f"row {count}"
            yield f"{label}: {place}", record


def _pieces(file: InputFile, options: RecordOptions) -> Iterator[TablePiece]:
    try:
        with open(file.path, "rb") as source:
            yield from read_table(
                source,
                on=options.key_column,
                on_option="--key-column",
                label=os.fsdecode(file.path),
                encoding=options.encoding,
                separator=options.separator,
            )
            if os.fstat(source.fileno()).st_mtime_ns != file.stamp[0]:
                raise OSError(0, "it changed while it was read")
    except OSError as error:
        raise PackError(f"cannot read {quoted(file.path)}: {error.strerror}; mend that") from error


def _cells(column: Column) -> Iterator[bytes | None]:
    data, offsets = bytes(column.data), column.offsets
    bounds = zip(offsets, offsets[1:], column.present, strict=False)
    return (data[start:end] if is_present else None for start, end, is_present in bounds)


def _add(
    series: Series, record: _Cells, place: str, keys: RecordKeys | None, found: Findings
) -> bool:
    """Return whether the record is new."""
    try:
        key, members = members_of(record)
    except SampleError as error:
        has_dot = "." in str(record["__key__"]).rpartition("/")[2]
        advice = ". --dots-in-keys writes each dot as _" if has_dot else ""
        raise PackError(f"{place}: {error}{advice}") from None
    if names.leads_outside(key):
        raise PackError(f"{place}: tar refuses the key {quoted(key)}; take the '..' out of it")
    if not (earlier := keys and keys.add(key, place)):
        series.add(key, members)
        return True
    if earlier.place:
        raise PackError(
            f"{place}: the key {quoted(key)} is repeated from {earlier.place}; remove one, or "
            "pack into a new folder without --key-column"
        )
    if earlier.digest != digest_of((x[len(key) + 1 :], b"".join(y)) for x, _, y in members):
        found.add(findings.CHANGED, place.encode())
    return False
