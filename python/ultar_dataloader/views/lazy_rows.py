"""`LazyRows`: row numbers that are worked out when asked for, so that many parts share an array."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CHUNK_ROWS = 2**18


class LazyRows:
    """Stands in for an array of row numbers."""

    def __len__(self) -> int:
        raise NotImplementedError

    def _at(self, places: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def __getitem__(self, places: Any) -> Any:
        return self._at(np.atleast_1d(places)).astype("i8").reshape(np.shape(places))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.concatenate([np.empty(0, "i8"), *self.chunks()], dtype=dtype)

    def chunks(self) -> Iterator[NDArray[Any]]:
        for start in range(0, len(self), _CHUNK_ROWS):
            yield self[np.arange(start, min(start + _CHUNK_ROWS, len(self)))]

    def taken(self, numbers: NDArray[Any]) -> "LazyRows":
        return Composed(self, numbers)


class Composed(LazyRows):
    """`rows[numbers]`, where -1 stays -1. Both are what a `Part` has."""

    def __init__(self, rows: Any, numbers: Any) -> None:
        self._rows, self._numbers = rows, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def _at(self, places: NDArray[Any]) -> NDArray[Any]:
        found: NDArray[Any] = self._numbers[places].astype("i8")
        if self._rows is not None:
            has_row = found >= 0
            found[has_row] = self._rows[found[has_row]]
        return found


class Marked(LazyRows):
    """Each row's own number where a mask is true."""

    def __init__(self, mask: NDArray[Any]) -> None:
        self._mask = mask

    def __len__(self) -> int:
        return len(self._mask)

    def _at(self, places: NDArray[Any]) -> NDArray[Any]:
        return np.where(self._mask[places], places, -1)
