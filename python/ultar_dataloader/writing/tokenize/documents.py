"""`Documents`: texts with their keys and places, and how a table gives them."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, BinaryIO, NamedTuple

import msgspec

from ultar_dataloader.errors import PackError, TableError
from ultar_dataloader.tables import read_table
from ultar_dataloader.tables.formats import format_of
from ultar_dataloader.tables.request import TableRequest, field_name
from ultar_dataloader.tables.text import Text
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.views.columns import Column


class Documents(NamedTuple):
    """Consecutive ones of one source."""

    keys: list[bytes]
    texts: list[bytes]
    numbers: Sequence[int]
    label: str
    """With one of the numbers after it, it names a place."""

    def place(self, i: int) -> str:
        return f"{self.label} {self.numbers[i]} (key {quoted(self.keys[i])})"

    def cut(self, start: int, stop: int | None) -> "Documents":
        part = slice(start, stop)
        return Documents(self.keys[part], self.texts[part], self.numbers[part], self.label)


def table_documents(
    file: BinaryIO, path: str, *, column: str, key: str | None
) -> Iterator[Documents]:
    """Without `key`, they have no keys yet."""
    count = 0
    if format_of(path) == "json" and key != column:
        # The general reader takes over at anything unusual, and has the words for a fault.
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError, TableError):
            for piece in _plain_lines(file, path, column, key):
                yield piece
                count += len(piece.texts)
            return
    for piece in _any_table(file, path, column, key):
        if count < len(piece.texts):
            yield piece.cut(count, None)
        count = max(0, count - len(piece.texts))


def _plain_lines(file: BinaryIO, path: str, column: str, key: str | None) -> Iterator[Documents]:
    """One object on each line. For short texts, the general reader would slow a tokenizer down."""
    fields: list[tuple[str, Any]] = [("text", str)]
    if key is not None:
        fields.append(("key", Annotated[str, msgspec.Meta(min_length=1)] | int))
    row = msgspec.defstruct("Row", fields, rename={"text": column, "key": key}.get, gc=False)
    decode, line = msgspec.json.Decoder(row).decode, 1
    request = TableRequest(title=repr(path), path=path, on=key, fields=None)
    for lines in Text(file, request, encoding=None).raw_chunks():
        rows: list[Any] = [*map(decode, lines)]
        keys = [] if key is None else [str(x.key).encode() for x in rows]
        numbers = range(line, line := line + len(rows))
        yield Documents(keys, [x.text.encode() for x in rows], numbers, f"{path!r}: line")


def _any_table(file: BinaryIO, path: str, column: str, key: str | None) -> Iterator[Documents]:
    field, row = field_name(column), 1
    for piece in read_table(file, on=key, on_option="key=", fields=[field], label=path):
        if not len(piece.keys):
            continue
        rows = range(row, row := row + len(piece.keys))
        numbers, label = piece.lines or rows, f"{path!r}: {'line' if piece.lines else 'row'}"
        columns = dict(zip(piece.fields, piece.columns, strict=True))
        texts = piece.keys if key and field_name(key) == field else columns.get(field)
        if texts is None or 0 in texts.present:
            number = numbers[0 if texts is None else texts.present.index(0)]
            raise PackError(
                f"{label} {number}: there is no text in a column {column!r}; add it or remove the "
                "row, or name another column with column="
            )
        yield Documents([] if key is None else _cells(piece.keys), _cells(texts), numbers, label)


def _cells(column: Column) -> list[bytes]:
    data = bytes(column.data)
    return [data[start:end] for start, end in itertools.pairwise(column.offsets)]
