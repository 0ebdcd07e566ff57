"""The unit in which every reader hands over its rows."""

import itertools
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from ultar_dataloader.views.columns import Column

ROW_COUNT_MAX = 500_000
PIECE_BYTES_MAX = 64 << 20
"""Only a piece of a single row is larger."""

PIECE_CHARS_MAX = 4 << 20
"""How much text makes a piece. Its cells are Python objects meanwhile, at many times the size."""


class TablePiece(NamedTuple):
    """Consecutive rows of a table. `fields` names `columns`, in lower case and without the key.

    If no key column was asked for, `keys` only has their number.
    """

    fields: list[str]
    keys: Column
    columns: list[Column]
    lines: Sequence[int] = ()
    """In a text file, the line on which each row starts."""


def column_of_texts(cells: Sequence[str]) -> Column:
    joined = "".join(cells)
    sizes = map(len, cells) if joined.isascii() else map(len, map(str.encode, cells))
    offsets = array("q", itertools.accumulate(sizes, initial=0))
    return Column(bytearray(joined, "utf-8"), offsets, bytearray(b"\1") * len(cells))
