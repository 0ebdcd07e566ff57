"""`read_table`: hand a table to the reader of its format."""

import io
from collections.abc import Collection, Iterator
from typing import Any

from ultar_dataloader.tables.delimited import read_delimited
from ultar_dataloader.tables.formats import (
    SUFFIXES,
    format_of,
    impostor,
    is_in_memory,
    read_head,
)
from ultar_dataloader.tables.json_rows import read_json
from ultar_dataloader.tables.pieces import TablePiece
from ultar_dataloader.tables.request import TableRequest
from ultar_dataloader.tables.text import Text


def read_table(
    source: Any,
    *,
    on: str | None,
    on_option: str = "on=",
    fields: Collection[str] | None = None,
    label: str,
    encoding: str | None = None,
    separator: str | None = None,
    skips_blanks: bool = False,
) -> Iterator[TablePiece]:
    """Return a table's rows in order. A fault raises TableError when the reading reaches it.

    `source` is a table in memory, or a buffered, seekable file, which is read from its start and
    left open; `label` is then its path or URL. Names in `fields` that the table lacks are ignored,
    as are `encoding` and `separator` by the formats that have none. A table without rows gives one
    empty piece, unless it is JSON, which then has no fields to tell of. With `skips_blanks`, a
    blank cell of a CSV file is null.
    """
    _check_options(encoding=encoding, separator=separator)
    in_memory = is_in_memory(source)
    request = TableRequest(
        title=label if in_memory else repr(label),
        path=None if in_memory else label,
        on=on,
        on_option=on_option,
        fields=None if fields is None else frozenset(fields),
        skips_blanks=skips_blanks,
    )
    if in_memory:
        _require_pyarrow(request)
        from ultar_dataloader.tables.arrow import read_in_memory

        return read_in_memory(source, request)

    kind = format_of(label)
    if kind is None:
        suffixes = " ".join(suffix for suffix in SUFFIXES if suffix.count(".") == 1)
        raise request.error("the name tells no format of table", f"end it in one of {suffixes}")
    if found := impostor(read_head(source), kind):
        raise request.error(f"the file is {found[0]}", found[1])
    if kind in ("parquet", "arrow"):
        _require_pyarrow(request)
        from ultar_dataloader.tables.arrow import read_ipc, read_parquet

        return (read_parquet if kind == "parquet" else read_ipc)(source, request)

    text = Text(source, request, encoding=encoding)
    if kind == "json":
        return read_json(text, request)
    usual = "\t" if kind == "tsv" else ","
    return read_delimited(text, request, separator=separator, separator_usual=usual)


def _check_options(*, encoding: str | None, separator: str | None) -> None:
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(
            f"separator must be one character, and no quote or line break, not {separator!r}"
        )
    if encoding is not None:
        try:
            # Unlike `codecs.lookup`, this refuses codecs that give no text, such as base64.
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise ValueError(
                f"encoding must be a name such as 'utf-8' or 'cp1252', not {encoding!r}"
            ) from None


def _require_pyarrow(request: TableRequest) -> None:
    try:
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise request.error(
            "reading this table takes pyarrow", "run `pip install 'ultar-dataloader[tables]'`"
        ) from error
