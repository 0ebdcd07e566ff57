"""Where the tokens of each document lie. It is found once, and mapped from the user's cache."""

import contextlib
import functools
import io
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.errors import DamagedShardError
from ultar_dataloader.util.atomic import replacing
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.locks import locked
from ultar_dataloader.views import metadata
from ultar_dataloader.views.members import shard_of
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.sizes import first_sizes
from ultar_dataloader.views.view import Numbers, SlicedView, Slices, View

NPY_MAGIC = b"\x93NUMPY"

_VERSION = 2
_CHUNK_ROWS = 2**14

_HEAD_BYTES = 256
"""The header of an array with few dimensions takes half of this."""


class Documents(NamedTuple):
    """The rows that have tokens, in order."""

    ends: Numbers
    """The count of all tokens up to each one's end."""
    rows: Numbers
    """As in `Slices`."""
    offsets: Numbers
    """Of its first token in its payload."""
    numbers: "Numbers | None" = None
    """Its row in the view, if some rows have no tokens."""

    def counts(self, row_count: int) -> Numbers:
        """The tokens of each of the view's rows."""
        counts = np.zeros(row_count, np.int64)
        counts[slice(None) if self.numbers is None else self.numbers] = np.diff(
            self.ends, prepend=0
        )
        return counts


def documents_of(view: View, field: str, dtype: "np.dtype[Any]") -> Documents:
    """`view` reads that field alone."""
    fields = [(x.fields, x.renames) for x, _ in view.parts]
    key = _VERSION, view.layout_identity, view.payload_identities, fields, dtype.str
    folder = cache_folder(b"windows")
    path = os.path.join(os.fsdecode(folder), f"{short_hash(repr(key).encode())}.npy")
    if documents := _kept(path):
        return documents
    with locked(folder):
        if documents := _kept(path):
            return documents
        table = _surveyed(view, field, dtype)
        # Where the cache cannot be written, each process has a table of its own.
        with contextlib.suppress(OSError), replacing(path) as file:
            np.save(file, table)
    return _kept(path) or Documents(*table)


def _kept(path: str) -> Documents | None:
    try:
        return Documents(*np.asarray(np.lib.format.open_memmap(path, "r")))
    except (OSError, ValueError):
        return None


def _surveyed(view: View, field: str, dtype: "np.dtype[Any]") -> Numbers:
    sizes, rows = np.full((2, view.row_count), -1, np.int64)
    shard_starts: list[int] = []
    start = 0
    for part in view.parts:
        found = first_sizes(part)
        places = np.flatnonzero((sizes < 0) & (found >= 0))
        sizes[places] = found[places]
        rows[places] = start + (places if part.rows is None else part.rows[places].astype(np.int64))
        shard_starts += (start + x for x in part.shard_set.row_starts)
        start += part.shard_set.row_count

    def refusal(number: int, cause: str, remedy: str) -> Exception:
        (key,) = metadata.keys(view.subset(np.array([number])))
        shard = shard_of(view, number)
        return DamagedShardError._about(view.base.label(shard), f"{key!r} {cause}", remedy)

    if len(lacking := np.flatnonzero(sizes < 0)):
        cause = f"has no {field!r}, like {len(lacking):,} rows in all"
        raise refusal(lacking[0], cause, f"leave them out with select(having={field!r})")

    # Reading the start of every payload is needed only where some are arrays.
    offsets, filled = np.zeros_like(sizes), np.flatnonzero(sizes)
    reader = RowReader([_Heads(view, rows, sizes)])
    firsts = np.unique(np.searchsorted(shard_starts, rows[filled], "right"), return_index=True)[1]
    if any(head.startswith(NPY_MAGIC) for _, head in _heads(reader, filled[firsts])):
        for number, head in _heads(reader, filled):
            if head.startswith(NPY_MAGIC):
                header = head[: head.find(b"\n", 10) + 1]
                offsets[number] = len(header)
                if _array_of(header) != (dtype, sizes[number] - len(header)):
                    raise refusal(
                        number, f"has no whole array of {dtype} as its {field!r}", "check dtype="
                    )
    counts, rests = np.divmod(sizes - offsets, dtype.itemsize)
    if len(odd := np.flatnonzero(rests)):
        raise refusal(
            odd[0], f"has {sizes[odd[0]]} bytes, which are no whole {dtype}", "check dtype="
        )
    numbers = [] if counts.all() else [np.arange(len(counts))]
    return np.stack([counts.cumsum(), rows, offsets, *numbers])[:, counts > 0].copy(order="C")


class _Heads(SlicedView):
    def __init__(self, source: View, rows: Numbers, sizes: Numbers) -> None:
        super().__init__(source, len(rows))
        self._rows, self._sizes = rows, sizes

    def slices(self, numbers: Numbers) -> Slices:
        sizes = np.minimum(self._sizes[numbers], _HEAD_BYTES)
        cuts = np.stack([np.zeros_like(sizes), sizes, numbers], axis=1)
        return Slices(np.ones_like(sizes), self._rows[numbers], cuts)


def _heads(reader: RowReader, numbers: Numbers) -> Iterator[tuple[int, bytes]]:
    for start in range(0, len(numbers), _CHUNK_ROWS):
        chunk = numbers[start : start + _CHUNK_ROWS].tolist()
        yield from zip(chunk, (sample["0"] for sample in reader.take(chunk)), strict=True)


@functools.lru_cache(2**16)
def _array_of(header: bytes) -> "tuple[np.dtype[Any], int] | None":
    """The type of an array's items and their bytes, if they lie in order."""
    npy, file = np.lib.format, io.BytesIO(header)
    try:
        is_first = npy.read_magic(file) == (1, 0)
        shape, is_fortran, dtype = (
            npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        )(file)
    except Exception:  # numpy parses it as Python, with all the errors of that.
        return None
    return None if is_fortran else (dtype, math.prod(shape) * dtype.itemsize)
