"""CSV and its kin, as spreadsheets, programs and people save them."""

import functools
import importlib.util
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ultar_dataloader.errors import TableError
from ultar_dataloader.tables.pieces import (
    PIECE_CHARS_MAX,
    ROW_COUNT_MAX,
    TablePiece,
    column_of_texts,
)
from ultar_dataloader.tables.request import TableRequest, field_name
from ultar_dataloader.tables.text import Text
from ultar_dataloader.util.wording import listed, quoted
from ultar_dataloader.views.columns import Column

_SEPARATORS = ",;\t|"

CELL_CHARS_MAX = 128 << 20
"""An unclosed quote makes one cell of the rest of the file, at four bytes a character."""

_HEAD_LINE_COUNT = 100
"""How far the header is looked for. Its names may hold line breaks."""

_BLANK_LINE = re.compile(r'[\s,;|"]*')
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', re.IGNORECASE)

_TSV_CELL = r'(?: *+"(?:[^"]++|"")*+"|[^"\t]*+)'
_QUOTED_TSV_LINE = re.compile(rf"{_TSV_CELL}(?:\t{_TSV_CELL})*+\s*")


def read_delimited(
    text: Text, request: TableRequest, *, separator: str | None, separator_usual: str
) -> Iterator[TablePiece]:
    """Yield the pieces. `separator_usual` serves where the header has only one name."""
    is_unquoted = separator in (None, "\t") and _is_unquoted_tsv(text)
    lines = iter(text)
    skipped_count = 0
    for first in lines:
        if declared := _SEPARATOR_LINE.fullmatch(first):
            separator = separator or declared[1]
        elif not _BLANK_LINE.fullmatch(first):
            break
        skipped_count += 1
    else:
        column = "" if request.on is None else f" with the column {request.on!r}"
        raise request.error("the file is empty", f"it needs a header{column}")

    head = [first, *itertools.islice(lines, _HEAD_LINE_COUNT)]
    candidates = separator or separator_usual + _SEPARATORS.replace(separator_usual, "")
    separator = _choose_separator(head, candidates, request, line=skipped_count + 1)
    reader = _csv().reader(
        itertools.chain(head, lines),
        delimiter=separator,
        skipinitialspace=_is_spaced(first, separator),
        quoting=_csv().QUOTE_NONE if is_unquoted and separator == "\t" else _csv().QUOTE_MINIMAL,
        strict=True,
    )
    # A row is named by the line on which it starts: the one after those that were read before it.
    read_count = 0
    try:
        header = _Header(next(reader), request, separator=separator, line=skipped_count + 1)
        read_count = reader.line_num
        width, key_index, key_name = header.width, header.key_index, header.key_name
        cells: list[str] = []
        starts: list[int] = []
        cell_count_max = ROW_COUNT_MAX * width
        piece_end = PIECE_CHARS_MAX
        is_first = True
        for row in reader:
            if (
                len(row) == width
                and header.is_plain
                and (key := row[key_index]).strip()
                and key != key_name
            ) or header.admit(row, line=skipped_count + read_count + 1):
                cells += row
                starts.append(skipped_count + read_count + 1)
                if text.char_count > piece_end or len(cells) >= cell_count_max:
                    yield header.piece(cells, starts)
                    cells, starts, is_first = [], [], False
                    piece_end = text.char_count + PIECE_CHARS_MAX
            read_count = reader.line_num
    except _csv().Error as error:
        raise _quote_error(error, request, line=skipped_count + read_count + 1) from None
    if cells or is_first:
        yield header.piece(cells, starts)


def _is_unquoted_tsv(lines: Iterable[str]) -> bool:
    """Tell a TSV whose quotes are plain text from one that a spreadsheet has quoted.

    The former has a quote where no spreadsheet puts one, and a whole row on every line.
    """
    filled = (line for line in lines if not line.isspace())
    header = next(filled, "")
    if "\t" not in header or header.startswith('"'):
        return False
    tab_count, has_stray = 0, False
    for line in filled:
        tab_count = tab_count or max(line.count("\t"), header.rstrip().count("\t"))
        if line.count("\t") != tab_count:
            return False
        has_stray = has_stray or ('"' in line and not _QUOTED_TSV_LINE.fullmatch(line))
    return has_stray


@functools.cache
def _csv() -> Any:
    """Return an instance of the parser's module whose limit on cells is ours alone.

    `csv.field_size_limit` would change it for every thread of the process.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(CELL_CHARS_MAX)
    return module


class _Header:
    """The names of the columns, and what they ask of each row."""

    def __init__(
        self, names: list[str], request: TableRequest, *, separator: str, line: int
    ) -> None:
        self._names = names
        self._request = request
        self._separator = separator
        self.key_index, self._field_indexes = request.checked_layout(names, line=line)
        self.key_name = names[self.key_index]
        self.width = len(names)
        named = [i for i, name in enumerate(names) if field_name(name) or i == self.key_index]
        self._width_min = named[-1] + 1
        # Unnamed columns at the start are the index of pandas or R. Any others must be empty.
        self._unnamed = sorted(set(range(named[0], self.width)) - set(named))
        self._surplus: int | None = None
        self.is_plain = False
        """Whether a row of the header's width that has a key needs no further look."""

    def admit(self, row: list[str], *, line: int) -> bool:
        """Bring a row to the header's width; or return False if it is blank."""
        if not "".join(row).strip():
            return False
        # Separators may trail every row alike. After some rows only, they may as well come from
        # a separator in an unquoted cell, which has moved the later cells along.
        surplus = max(len(row) - self.width, 0)
        if len(row) < self._width_min or "".join(row[self.width :]).strip():
            raise self._ragged(f"the row has {len(row)} cells and the header {self.width}", line)
        if self._surplus not in (None, surplus):
            before = self.width + (self._surplus or 0)
            raise self._ragged(f"the row has {len(row)} cells and those above it {before}", line)
        self._surplus = surplus
        self.is_plain = not surplus and not self._unnamed
        row[self.width :] = [""] * (self.width - len(row))
        for i in self._unnamed:
            if row[i].strip():
                raise self._request.error(
                    f"column {i + 1} has the value {quoted(row[i])} but no name",
                    f"name it in the header, or quote cells that hold {self._separator!r}",
                    line=line,
                )
        if self.key_index >= 0 and not row[self.key_index].strip():
            raise self._request.error("the key is empty", "add it or remove the row", line=line)
        if row == self._names and self.width > 1:
            raise self._request.error(
                "the header comes again, as if files had been appended",
                "remove this line",
                line=line,
            )
        return True

    def piece(self, cells: list[str], lines: list[int]) -> TablePiece:
        column_of = _column_without_blanks if self._request.skips_blanks else column_of_texts
        columns = [column_of(cells[i :: self.width]) for i in self._field_indexes.values()]
        keys = column_of_texts(
            cells[self.key_index :: self.width] if self.key_index >= 0 else [""] * len(lines)
        )
        return TablePiece(list(self._field_indexes), keys, columns, lines)

    def _ragged(self, cause: str, line: int) -> TableError:
        return self._request.error(
            cause,
            f"give every row one cell for each column, and put quotes directly around "
            f"cells that hold {self._separator!r} or a line break",
            line=line,
        )


def _column_without_blanks(cells: Sequence[str]) -> Column:
    return Column.of([cell.encode() if cell.strip() else None for cell in cells])


def _choose_separator(head: list[str], candidates: str, request: TableRequest, *, line: int) -> str:
    """Return the separator under which the first row has the key column."""
    headers = {separator: _first_row(head, separator) for separator in candidates}
    fitting = [separator for separator, names in headers.items() if request.has_key(names)]
    splitting = [separator for separator in fitting if len(headers[separator]) > 1]
    if len(splitting) > 1:
        raise request.error(
            f"the header can be split at any of {listed(splitting)}",
            "choose with separator=",
            line=line,
        )
    if fitting:
        return (splitting or fitting)[0]

    if "\0" in head[0]:
        raise request.error(
            "the file has zero bytes where its header should be",
            "save it as CSV in UTF-8, or name its encoding with encoding=",
        )
    for i, text in enumerate(head[1:], 1):
        if any(request.has_key(_first_row([text], separator)) for separator in candidates):
            raise request.error(
                f"{quoted(head[0].rstrip())} has no key column {request.on!r}, but line {line + i} "
                "has",
                "if that is the header, remove the lines above it",
                line=line,
            )
    likeliest = max(candidates, key=lambda separator: len(headers[separator]))
    if len(headers[likeliest]) == 1:
        raise request.error(
            f"there is no key column {request.on!r}; the only column is "
            f"{quoted(headers[likeliest][0])}",
            f"name the key column with {request.on_option}, or the character between the columns "
            "with separator=",
            line=line,
        )
    return likeliest


def _is_spaced(header: str, separator: str) -> bool:
    """Tell whether a space follows every separator, and so belongs to it and not to the cell."""
    bare = re.sub(r'"[^"]*"', "_", header).rstrip(f"{separator} \r\n")
    return separator != " " and 0 < bare.count(separator) == bare.count(f"{separator} ")


def _first_row(lines: list[str], separator: str) -> list[str]:
    is_spaced = _is_spaced(lines[0], separator)
    try:
        return list(next(_csv().reader(lines, delimiter=separator, skipinitialspace=is_spaced)))
    except _csv().Error:
        return []


def _quote_error(error: Exception, request: TableRequest, *, line: int) -> TableError:
    if "field limit" in str(error):
        cause = f"a quote is never closed, or a cell has more than {CELL_CHARS_MAX} characters"
    elif "end of data" in str(error):
        cause = "a quote is never closed, or the file is cut short"
    else:
        cause = "a quote is not closed, or a cell goes on after its closing quote"
    return request.error(
        cause, "put quotes around the whole cell, and double those inside it", line=line
    )
