"""Tables in JSON: one object after another, as in JSON Lines, or one array of objects."""

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ultar_dataloader.errors import TableError, UltarWarning
from ultar_dataloader.tables.pieces import (
    PIECE_BYTES_MAX,
    PIECE_CHARS_MAX,
    ROW_COUNT_MAX,
    TablePiece,
)
from ultar_dataloader.tables.request import ColumnChoice, RowError, TableRequest, field_name
from ultar_dataloader.tables.text import Text
from ultar_dataloader.util.wording import listed, quoted
from ultar_dataloader.views.columns import Column

Pairs = tuple[tuple[str, Any], ...]

# Numbers stay as written, in bytes. Objects stay tuples of pairs, so that a repeated name shows.
_DECODER = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=tuple
)
_quote = json.JSONEncoder(ensure_ascii=False).encode

# Files that were appended to each other keep their byte-order marks.
_NEXT_TOKEN = re.compile(r"[^ \t\r\n\ufeff]")

_CELL_COUNT_MAX = PIECE_BYTES_MAX // 16
"""Rows that each bring new names make columns whose size the text does not bound."""

_TOO_DEEP = "a value is nested too deeply", "flatten it"
_SHAPE = 'write one object for each row, as pandas does with to_json(orient="records")'


def read_json(text: Text, request: TableRequest) -> Iterator[TablePiece]:
    scanner = _Scanner(text, request)
    layouts: dict[tuple[str, ...], ColumnChoice] = {}
    keys: list[bytes] = []
    lines: list[int] = []
    columns: dict[str, list[bytes | None]] = {}
    piece_end = PIECE_CHARS_MAX
    for pairs in scanner.rows():
        names, values = zip(*pairs, strict=True) if pairs else ((), ())
        row_index = len(keys)
        try:
            layout = layouts.get(names) or layouts.setdefault(names, _layout(names, request))
            keys.append(b"" if request.on is None else _key(values[layout.key_index]))
            lines.append(scanner.line)
            for field, i in layout.field_indexes.items():
                if (column := columns.get(field)) is None:
                    column = columns[field] = []
                if len(column) < row_index:
                    column += [None] * (row_index - len(column))
                value = values[i]
                if type(value) is str:
                    value = value.encode()
                elif type(value) is not bytes and value is not None:
                    value = _compact(value)
                column.append(value)
        except UnicodeEncodeError as error:
            half = error.object[error.start]
            raise scanner.error(f"{half!r} is only half a character", "mend or remove it") from None
        except RowError as error:
            raise scanner.error(*error.args) from None
        except RecursionError:
            raise scanner.error(*_TOO_DEEP) from None
        if (
            scanner.char_count > piece_end
            or len(keys) >= ROW_COUNT_MAX
            or len(keys) * len(columns) >= _CELL_COUNT_MAX
        ):
            yield _piece(keys, lines, columns)
            keys, lines, columns, layouts = [], [], {}, {}
            piece_end = scanner.char_count + PIECE_CHARS_MAX
    if keys:
        yield _piece(keys, lines, columns)


def _layout(names: tuple[str, ...], request: TableRequest) -> ColumnChoice:
    if request.on is not None and not request.has_key(names):
        raise RowError(
            f"this row has no {request.on!r} to be its key; its columns are "
            f"{listed(names, quote=quoted)}",
            f"add it or remove the row, or name another column with {request.on_option}",
        )
    layout = request.layout(names)
    if (
        request.fields is None
        and field_name(request.on or "key")
        and not all(map(field_name, names))
    ):
        raise RowError("a value has an empty name", "name it or remove it")
    return layout


def _piece(
    keys: list[bytes], lines: list[int], columns: dict[str, list[bytes | None]]
) -> TablePiece:
    for column in columns.values():
        column += [None] * (len(keys) - len(column))
    return TablePiece(list(columns), Column.of(keys), [*map(Column.of, columns.values())], lines)


def _key(value: Any) -> bytes:
    if type(value) is str and value:
        return value.encode()
    if type(value) is bytes and value.removeprefix(b"-").isdigit():
        return value
    if value is None or value == "":
        raise RowError(
            f"the key is {'null' if value is None else 'empty'}", "add it or remove the row"
        )
    if type(value) in (list, tuple):
        raise RowError("the key is an array or an object", _SHAPE)
    raise RowError(
        f"the key {_compact(value).decode()} is neither text nor an integer", "write it as a string"
    )


def _compact(value: Any) -> bytes:
    if type(value) is bytes:
        return value
    if type(value) is list:
        return b"[%b]" % b",".join([x if type(x) is bytes else _compact(x) for x in value])
    if type(value) is tuple:
        return b"{%b}" % b",".join([_compact(name) + b":" + _compact(x) for name, x in value])
    if type(value) is str:
        # Half a surrogate pair has no UTF-8, but JSON can keep it as the escape that it was.
        return _quote(value).encode(errors="backslashreplace")
    return b"null" if value is None else b"true" if value else b"false"


class _Scanner:
    """Takes objects from the text: a line at a time, until one spans lines or is in an array."""

    def __init__(self, text: Text, request: TableRequest) -> None:
        self._lines = iter(text)
        self._request = request
        self._text, self._line, self._offset, self._row = "", 0, 0, 0
        self._counted = self.char_count = 0

    def rows(self) -> Iterator[Pairs]:
        for number, line in enumerate(self._lines, 1):
            self._line, self._text, self._offset, self._counted = number, line, 0, 0
            if self._peek() == "[" and not self._row:
                self._text += "".join(self._lines)
                yield from self._array()
                return
            while self._peek():
                yield from self._object()
        if not self._row:
            message = "the file is empty; if it should have rows, write it again"
            warnings.warn(f"{self._request.title}: {message}", UltarWarning, stacklevel=2)

    @property
    def line(self) -> int:
        """That of the row that was yielded last. It is counted on, so an array costs no more."""
        if self._offset:
            self._line += len(re.findall("\r\n?|\n", self._text[self._counted : self._offset]))
            self._counted = self._offset
        return self._line

    def error(self, cause: str, remedy: str) -> TableError:
        """Return an error about the row that was yielded last, or is being read."""
        line = self.line
        cause += f" (row {self._row})" if self._row not in (0, line) else ""
        return self._request.error(cause, remedy, line=line, row=self._row or None)

    def _array(self) -> Iterator[Pairs]:
        mark = "["
        while self._peek() == mark:
            self._offset += 1
            if self._peek() != "]":
                yield from self._object()
            elif mark == ",":
                raise self.error("a comma follows the last row", "remove it")
            mark = ","
        self._expect("]", "a comma or the end of the array")
        self._offset += 1
        self._expect("", "nothing after the array")

    def _object(self) -> Iterator[Pairs]:
        self._row += 1
        self._expect("{", "an object")
        try:
            try:
                pairs, end = _DECODER.raw_decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                if error.pos < len(self._text.rstrip()):
                    raise
                self._text += "".join(self._lines)
                pairs, end = _DECODER.raw_decode(self._text, self._offset)
        except json.JSONDecodeError as error:
            if error.msg.startswith("Unterminated") or error.pos == len(self._text):
                raise self.error(
                    "the file ends inside this row", "close it, or copy the file again"
                ) from None
            found = quoted(self._text[error.pos :][:20])
            cause = f"the row is not valid JSON ({error.msg.removesuffix(' at')} at {found})"
            raise self.error(cause, "mend or remove it") from None
        except RecursionError:
            raise self.error(*_TOO_DEEP) from None
        self.char_count += end - self._offset
        yield pairs
        self._offset = end

    def _peek(self) -> str:
        """Move past white space, and return the next character, or nothing at the end."""
        token = _NEXT_TOKEN.search(self._text, self._offset)
        self._offset = token.start() if token else len(self._text)
        return token[0] if token else ""

    def _expect(self, mark: str, description: str) -> None:
        if (found := self._peek()) and found != mark:
            excerpt = quoted(self._text[self._offset :][:20])
            raise self.error(f"expected {description}, but found {excerpt}", _SHAPE)
        if found != mark:
            raise self.error("the file ends inside the array", "close it, or copy the file again")
