"""`Runs`: row numbers that mostly count up, in memory that grows with the breaks alone."""

import bisect
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CHUNK_ROWS = 2**18


class Runs:
    """Stands in for an array of row numbers. A run counts up from its value, or is all -1."""

    def __init__(self, starts: Any, values: Any, length: int, dtype: DTypeLike) -> None:
        """`starts` ascend from 0. Of equal ones, the last holds. `dtype` is that of the array."""
        starts, values = np.asarray(starts, np.int64), np.asarray(values, np.int64)
        has_rows = np.diff(starts, append=length) > 0
        starts, values = starts[has_rows], values[has_rows]
        is_new = np.ones(len(starts), bool)
        is_new[1:] = values[1:] != np.where(values[:-1] < 0, -1, values[:-1] + np.diff(starts))
        self.starts: NDArray[Any] = starts[is_new].astype("i4" if length < 2**31 else "i8")
        self.values: NDArray[Any] = values[is_new].astype(dtype)
        self._length = length

    @classmethod
    def of(cls, rows: Any, length: int) -> "Runs":
        """From what a `Part` has."""
        if rows is None:
            return cls([0], [0], length, "i8")
        return rows if isinstance(rows, Runs) else cls(np.arange(length), rows, length, rows.dtype)

    @classmethod
    def without(cls, gaps: NDArray[Any], row_count: int) -> "Runs":
        """The numbers below `row_count`, less `gaps`, which ascend."""
        starts = np.append(0, gaps - np.arange(len(gaps)))
        dtype = "i4" if row_count < 2**31 else "i8"
        return cls(starts, np.append(0, gaps + 1), row_count - len(gaps), dtype)

    @classmethod
    def sparse(cls, places: Any, values: Any, length: int, dtype: DTypeLike) -> "Runs":
        """-1 everywhere but at `places`, which ascend."""
        starts = np.append(0, np.stack([places, places + 1], axis=1))
        values = np.append(-1, np.stack([values, np.full(len(values), -1)], axis=1))
        return cls(starts, values, length, dtype)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, places: Any) -> Any:
        if type(places) is int:
            run = bisect.bisect_right(self.starts.data, places) - 1
            value = self.values[run]
            return value if value < 0 else value + (places - self.starts.item(run))
        # With two types, numpy would convert all the starts for each call.
        places = np.asarray(places, self.starts.dtype)
        runs = self.starts.searchsorted(places, "right") - 1
        values = self.values[runs]
        return np.where(values < 0, -1, values + (places - self.starts[runs])).astype(values.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.concatenate([self.values[:0], *self.chunks()], dtype=dtype)

    def chunks(self) -> Iterator[NDArray[Any]]:
        """The array, piece by piece."""
        for start in range(0, self._length, _CHUNK_ROWS):
            stop = min(start + _CHUNK_ROWS, self._length)
            ends = np.array([start, stop - 1], self.starts.dtype)
            first, last = self.starts.searchsorted(ends, "right")
            starts, values = self.starts[first - 1 : last], self.values[first - 1 : last]
            counts = np.diff(np.maximum(starts, start), append=stop)
            chunk = np.repeat(values - starts, counts) + np.arange(start, stop, dtype=starts.dtype)
            chunk[np.repeat(values < 0, counts)] = -1
            yield chunk.astype(values.dtype, copy=False)

    def gaps(self, row_count: int) -> NDArray[Any]:
        """The inverse of `without`."""
        stops = np.append(0, self.values + np.diff(self.starts, append=self._length))
        lengths = np.append(self.values, row_count) - stops
        return spread(stops, lengths)

    def absent(self) -> NDArray[Any]:
        """The places that have -1."""
        return spread(self.starts, np.diff(self.starts, append=self._length) * (self.values < 0))

    def crossings(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """The places that have any of these, which ascend. The runs may be in any order."""
        lengths = np.diff(self.starts, append=self._length) * (self.values >= 0)
        firsts = numbers.searchsorted(self.values)
        counts = numbers.searchsorted(self.values + lengths) - firsts
        places: NDArray[Any] = numbers[spread(firsts, counts)]
        places += np.repeat(self.starts - self.values, counts)
        return places

    def count_below(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """How many are below each of those. The runs must ascend."""
        if not self._length:
            return np.zeros(len(numbers), np.int64)
        run = np.maximum(self.values.searchsorted(numbers, "right") - 1, 0)
        ends = np.append(self.starts[1:], self._length)
        counts: NDArray[Any] = self.starts[run] + (numbers - self.values[run])
        return counts.clip(self.starts[run], ends[run])

    def at(self, places: "Runs") -> "Runs":
        """What `self[places]` would give. The runs of `places` must ascend."""
        starts = np.union1d(places.starts, places.count_below(self.starts))
        starts = starts[starts < len(places)]
        return Runs(starts, self[places[starts]], len(places), self.values.dtype)

    def places_of(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Where each number stands, or -1. The runs must ascend, as those of `without` do."""
        if not self._length:
            return np.full(len(numbers), -1)
        run = self.values.searchsorted(numbers.astype(self.values.dtype), "right") - 1
        places = self.starts[run] + (numbers - self.values[run])
        is_there = (run >= 0) & (places < self._length)
        is_there[is_there] = self[places[is_there]] == numbers[is_there]
        return np.where(is_there, places, -1)


def spread(starts: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]:
    """The ranges of that many numbers from each start, one after the other."""
    numbers: NDArray[Any] = np.repeat(starts - counts.cumsum() + counts, counts)
    numbers += np.arange(len(numbers))
    return numbers
