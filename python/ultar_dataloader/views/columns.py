"""Batches as columns: one buffer for each field, instead of one `bytes` for each member."""

import itertools
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any, Self, SupportsIndex

from ultar_dataloader._core import Rows

BOUNDS = "cu_seqlens"
"""Where a window's documents start, and its end. A batch has one such array for all its windows."""


def joined_bounds(bounds: Sequence[Any]) -> Any:
    import numpy as np

    return np.append(0, np.concatenate([np.diff(x) for x in bounds]).cumsum()).astype("i4")


class Column:
    """One field of a batch. Row i's bytes are `data[offsets[i]:offsets[i + 1]]`.

    `data`, `offsets` (int64) and `present` (a byte a row; 0 where the row lacks the field) are
    writable buffers that belong to this column. numpy, torch and Arrow take them without a copy.
    """

    __slots__ = ("data", "offsets", "present")

    def __init__(self, data: bytearray, offsets: "array[int]", present: bytearray) -> None:
        self.data = data
        self.offsets = offsets
        self.present = present

    @classmethod
    def of(cls, payloads: Sequence[bytes | None]) -> Self:
        """Return a column with a copy of these, where None is an absent row."""
        offsets = array("q", itertools.accumulate((len(x or b"") for x in payloads), initial=0))
        present = bytearray(x is not None for x in payloads)
        return cls(bytearray().join(filter(None, payloads)), offsets, present)

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, row: SupportsIndex) -> bytes | None:
        i = range(len(self))[operator.index(row)]
        if not self.present[i]:
            return None
        return bytes(memoryview(self.data)[self.offsets[i] : self.offsets[i + 1]])

    def __repr__(self) -> str:
        return f"<Column of {len(self)} rows, {len(self.data)} bytes>"

    def to_arrow(self) -> Any:
        """Return a `pyarrow.LargeBinaryArray` on the same memory, with nulls for absent rows."""
        import pyarrow

        validity = None
        if 0 in self.present:
            validity = pyarrow.array(map(bool, self.present), pyarrow.bool_()).buffers()[1]
        buffers = [validity, pyarrow.py_buffer(self.offsets), pyarrow.py_buffer(self.data)]
        return pyarrow.Array.from_buffers(pyarrow.large_binary(), len(self), buffers)


class ColumnBuilder:
    """Gathers one batch from as many of the engine's batches as it takes."""

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        self._columns: dict[str, tuple[bytearray, bytearray, bytearray]] = {}
        self._keys: list[str] = []
        self._shard_indexes: list[int] = []

    def __len__(self) -> int:
        return len(self._keys)

    def gather(self, rows: Rows) -> None:
        rows.gather(self._columns, self._keys, self._shard_indexes, self._row_count)

    def finish(self, describe: Callable[[int], dict[str, Any]]) -> dict[str, Any]:
        """Return lists for `__key__` and the items that `describe` gives, and the columns."""
        shared = list(map(describe, self._shard_indexes))
        batch: dict[str, Any] = {"__key__": self._keys}
        for name in shared[0]:
            if name not in batch:
                batch[name] = list(map(operator.itemgetter(name), shared))
        for field, (data, ends, present) in self._columns.items():
            offsets = array("q", ends)
            if 0 in present:
                offsets = array("q", itertools.accumulate(offsets, max))
            del data[offsets[-1] :]
            batch[field] = Column(data, offsets, present)
        return batch
