"""`WindowView`: rows of a fixed length over the tokens of all documents, laid end to end."""

import copy
import functools
from typing import Any

import numpy as np

from ultar_dataloader.errors import DamagedShardError
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.views.documents import NPY_MAGIC, Documents, documents_of
from ultar_dataloader.views.fields import alternatives
from ultar_dataloader.views.runs import spread
from ultar_dataloader.views.view import Numbers, SlicedView, Slices, View

STARTS = "document_starts"

_JOIN, _BOOL = bytearray().join, np.dtype(bool)


class WindowView(SlicedView):
    def __init__(
        self, source: View, field: str, *, dtype: Any, length: int, stride: int | None
    ) -> None:
        self._field, *others = alternatives(field)
        self._dtype: np.dtype[Any] = np.dtype(dtype)
        if others or self._field == STARTS or self._dtype.kind not in "iuf":
            raise ValueError(
                f"windows are of one field of numbers, not of {field!r} as {self._dtype}"
            )
        self.length = whole("length", length, least=1, most=2**31)
        self.stride = self.length if stride is None else whole("stride", stride, least=1)
        self._source = source.narrowed((self._field,))
        self.numbers: Numbers | None = None
        """The windows of a subset."""
        self._is_cached = True
        super().__init__(self._source, self._count())

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "documents" or not self._is_cached}

    def of_source(self, source: View) -> "WindowView":
        return WindowView(
            source, self._field, dtype=self._dtype, length=self.length, stride=self.stride
        )

    def over(self, documents: Documents) -> "WindowView":
        """The windows of another series of its source's documents. It has no identity."""
        other = copy.copy(self)
        other.documents, other._is_cached = documents, False
        other.row_count = other._count()
        return other

    @property
    def row_bytes(self) -> int:
        return self.length * self._dtype.itemsize

    @functools.cached_property
    def identity(self) -> str:
        terms = self._source.identity, self._field, self._dtype.str, self.length, self.stride
        return short_hash(
            repr(terms).encode(), b"all" if self.numbers is None else self.numbers.data
        )

    @functools.cached_property
    def layout_identity(self) -> str:
        return self.identity

    def subset(self, numbers: Numbers) -> "WindowView":
        other = copy.copy(self)
        for name in ("identity", "layout_identity"):
            vars(other).pop(name, None)
        other.numbers = numbers.astype(np.int64) if self.numbers is None else self.numbers[numbers]
        other.row_count = len(numbers)
        return other

    def hashes(self, seed: int) -> Numbers:
        """It is SplitMix64."""
        numbers = np.arange(self.row_count) if self.numbers is None else self.numbers
        x = numbers.astype(np.uint64) + np.uint64(int(short_hash(str(seed).encode())[:16], 16))
        for shift, factor in (
            (0, 0x9E3779B97F4A7C15),
            (30, 0xBF58476D1CE4E5B9),
            (27, 0x94D049BB133111EB),
        ):
            x = (x ^ (x >> np.uint64(shift)) if shift else x) * np.uint64(factor)
        hashes: Numbers = x ^ (x >> np.uint64(31))
        return hashes

    def slices(self, numbers: Numbers) -> Slices:
        ends, rows, offsets, _ = self.documents
        numbers = numbers if self.numbers is None else self.numbers[numbers]
        starts = numbers * self.stride
        firsts = ends.searchsorted(starts, "right")
        counts = ends.searchsorted(starts + self.length) - firsts + 1
        heads = counts.cumsum() - counts
        documents = spread(firsts, counts)
        begins, starts = np.where(documents > 0, ends[documents - 1], 0), np.repeat(starts, counts)
        low, high = np.maximum(begins, starts), np.minimum(ends[documents], starts + self.length)
        # The lowest bit says whether the window starts where a document does.
        keys = np.repeat(2 * numbers + (low == begins)[heads], counts)
        size = self._dtype.itemsize
        cuts = np.stack(
            [offsets[documents] + (low - begins) * size, (high - low) * size, keys], axis=1
        )
        return Slices(counts, rows[documents], cuts)

    def finish(self, sample: dict[str, Any]) -> dict[str, Any]:
        key, url, *pieces = sample.values()
        number, size = int(key), self._dtype.itemsize
        window = {"__key__": str(number >> 1).zfill(12), "__url__": url}
        if "__source__" in sample:
            window["__source__"] = pieces.pop(0)
        marks, place = bytearray(self.length), 0
        for piece in pieces:
            if place or number & 1:
                marks[place] = True
                if piece[:6] == NPY_MAGIC:
                    cause = f"in window {number >> 1}, an array lies among raw tokens"
                    raise DamagedShardError._about(url, cause, "write them all in one way")
            place += len(piece) // size
        window[self._field] = np.frombuffer(_JOIN(pieces), self._dtype)
        window[STARTS] = np.frombuffer(marks, _BOOL)
        return window

    @functools.cached_property
    def documents(self) -> Documents:
        return documents_of(self._source, self._field, self._dtype)

    def _count(self) -> int:
        ends = self.documents.ends
        return max(0, ((int(ends[-1]) if len(ends) else 0) - self.length) // self.stride + 1)
