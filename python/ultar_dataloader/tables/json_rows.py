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
    Piece,
    column_of_values,
)
from ultar_dataloader.tables.request import Layout, Request, field_name, shown
from ultar_dataloader.tables.text import count_breaks

Pairs = tuple[tuple[str, Any], ...]

# Numbers stay as written, in bytes. Objects stay tuples of pairs, so that a repeated name shows.
_DECODER = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=tuple
)
_quote = json.JSONEncoder(ensure_ascii=False).encode

# Files that were appended to each other keep their byte-order marks.
_NEXT_TOKEN = re.compile(r"[^ \t\r\n\ufeff]")

_TOKEN_CHARS_MAX = 16
"""A token that a chunk's end cuts fails at its own start: `-Infinit`, or a pair of escapes."""

_CELL_COUNT_MAX = PIECE_BYTES_MAX // 16
"""Rows that each bring new names make columns whose size the text does not bound."""

_SHAPE = 'write one object for each row, as pandas does with to_json(orient="records")'


def read_json(chunks: Iterator[str], request: Request) -> Iterator[Piece]:
    scanner = _Scanner(chunks, request)
    layouts: dict[tuple[str, ...], Layout] = {}
    keys: list[bytes] = []
    columns: dict[str, list[bytes | None]] = {}
    piece_end = PIECE_CHARS_MAX
    for pairs in scanner.rows():
        names, values = zip(*pairs, strict=True) if pairs else ((), ())
        row_index = len(keys)
        try:
            layout = layouts.get(names) or layouts.setdefault(names, _layout(names, request))
            keys.append(_key(values[layout.key_index]))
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
            raise scanner.error(f"{half!r} is only half a character; mend or remove it") from None
        except ValueError as error:
            raise scanner.error(str(error)) from None
        except RecursionError:
            raise scanner.error("a value is nested too deeply; flatten it") from None
        if (
            scanner.char_count > piece_end
            or len(keys) >= ROW_COUNT_MAX
            or len(keys) * len(columns) >= _CELL_COUNT_MAX
        ):
            yield _piece(keys, columns)
            keys, columns, layouts = [], {}, {}
            piece_end = scanner.char_count + PIECE_CHARS_MAX
    if keys:
        yield _piece(keys, columns)


def _layout(names: tuple[str, ...], request: Request) -> Layout:
    layout = request.layout(names)
    if request.fields is None and field_name(request.on) and not all(map(field_name, names)):
        raise ValueError("a value has an empty name; name it or remove it")
    return layout


def _piece(keys: list[bytes], columns: dict[str, list[bytes | None]]) -> Piece:
    for column in columns.values():
        column += [None] * (len(keys) - len(column))
    return Piece(list(columns), column_of_values(keys), [*map(column_of_values, columns.values())])


def _key(value: Any) -> bytes:
    if type(value) is str and value:
        return value.encode()
    if type(value) is bytes and value.removeprefix(b"-").isdigit():
        return value
    if value is None or value == "":
        raise ValueError(
            f"the key is {'null' if value is None else 'empty'}; add it or remove the row"
        )
    if type(value) in (list, tuple):
        raise ValueError(f"the key is an array or an object; {_SHAPE}")
    raise ValueError(
        f"the key {_compact(value).decode()} is neither text nor an integer; write it as a string"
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
    """Takes objects from the text one by one, so that an array need not fit in memory."""

    def __init__(self, chunks: Iterator[str], request: Request) -> None:
        self._chunks = chunks
        self._request = request
        self._text = ""
        self._offset = 0
        self._line = 1
        self._row_number = 1
        self.char_count = 0

    def rows(self) -> Iterator[Pairs]:
        if not self._peek():
            warnings.warn(
                f"{self._request.title}: the file is empty; if it should have rows, write it again",
                UltarWarning,
                stacklevel=2,
            )
        if self._peek() != "[":
            while self._peek():
                pairs, end = self._object()
                yield pairs
                self._offset, self._row_number = end, self._row_number + 1
            return
        self._offset += 1
        is_open = self._peek() != "]"
        while is_open:
            pairs, end = self._object()
            yield pairs
            self._offset, self._row_number = end, self._row_number + 1
            if is_open := self._peek() == ",":
                self._offset += 1
                if self._peek() == "]":
                    raise self.error("a comma follows the last row; remove it")
        if self._peek() != "]":
            raise self._unexpected("a comma or the end of the array")
        self._offset += 1
        if self._peek():
            raise self._unexpected("nothing after the array")

    def error(self, text: str) -> TableError:
        """Return an error about the row that was yielded last, or is being read."""
        line = self._line_at(self._offset)
        row = "" if line == self._row_number else f" (row {self._row_number})"
        return self._request.error(text, at=f"line {line}{row}")

    def _line_at(self, offset: int) -> int:
        return self._line + count_breaks(self._text[:offset])

    def _peek(self) -> str:
        """Move past white space, and return the next character, or nothing at the end."""
        while not (token := _NEXT_TOKEN.search(self._text, self._offset)):
            self._offset = len(self._text)
            if not self._read_more():
                return ""
        self._offset = token.start()
        return token[0]

    def _object(self) -> tuple[Pairs, int]:
        if not self._text.startswith("{", self._offset):
            raise self._unexpected("an object")
        while True:
            try:
                return _DECODER.raw_decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                is_unterminated = error.msg.startswith("Unterminated")
                may_go_on = is_unterminated or len(self._text) - error.pos <= _TOKEN_CHARS_MAX
                if may_go_on and self._read_more():
                    continue
                if is_unterminated or error.pos == len(self._text):
                    raise self.error(
                        "the file ends inside this row; close the row, or copy the file again"
                    ) from None
                raise self.error(
                    f"the row is not valid JSON ({error.msg.removesuffix(' at')} at "
                    f"{self._excerpt(error.pos)} on line {self._line_at(error.pos)}); "
                    "mend or remove it"
                ) from None
            except RecursionError:
                raise self.error("a value is nested too deeply; flatten it") from None

    def _read_more(self) -> bool:
        """Drop the text that is done with and double the rest, so that long rows stay linear."""
        rest = self._text[self._offset :]
        added: list[str] = []
        added_chars = 0
        while added_chars <= len(rest) and (chunk := next(self._chunks, "")):
            added.append(chunk)
            added_chars += len(chunk)
        if added:
            self._line = self._line_at(self._offset)
            self._text, self._offset = "".join([rest, *added]), 0
            self.char_count += added_chars
        return bool(added)

    def _excerpt(self, offset: int) -> str:
        return shown(self._text[offset : offset + 20])

    def _unexpected(self, expected: str) -> TableError:
        if self._offset == len(self._text):
            return self.error("the file ends inside the array; close it, or copy the file again")
        return self.error(f"expected {expected}, but found {self._excerpt(self._offset)}; {_SHAPE}")
