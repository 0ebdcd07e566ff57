"""`RowValues`: an array that the user gives, with an item for each row. It may be huge."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK_ROWS = 2**18


class RowValues:
    """It is not copied. If it is a whole memory-mapped file, a pickle has only the file's name."""

    def __init__(self, name: str, given: Any) -> None:
        self.name = name
        self.array: NDArray[Any] = given if isinstance(given, np.memmap) else np.asarray(given)
        if self.array.ndim != 1:
            raise TypeError(f"{name} must be one array with an item for each row")

    def __reduce__(self) -> tuple[Any, ...]:
        array = self.array
        is_file = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)
        if isinstance(array, np.memmap) and is_file and array.filename and array.mode != "c":
            return _mapped, (self.name, array.filename, array.dtype, array.offset, len(array))
        return RowValues, (self.name, np.asarray(array))

    def chunks(self) -> Iterator[NDArray[Any]]:
        for start in range(0, len(self.array), _CHUNK_ROWS):
            yield np.asarray(self.array[start : start + _CHUNK_ROWS])

    def numbers(self) -> Iterator[NDArray[np.float64]]:
        """Give it in chunks. After the last, raise if any item is not a number from 0 up."""
        if self.array.dtype.kind not in "biuf":
            raise TypeError(f"{self.name} must be numbers, not of type {self.array.dtype}")
        bad_count = 0
        for chunk in self.chunks():
            numbers = chunk.astype(np.float64)
            bad_count += int((~(np.isfinite(numbers) & (numbers >= 0))).sum())
            if not bad_count:
                yield numbers
        if bad_count:
            raise ValueError(
                f"{bad_count:,} of the {self.name} are negative, NaN or infinite; leave their rows "
                f"out with keep = numpy.isfinite({self.name}) & ({self.name} >= 0), "
                f"dataset.select(keep) and {self.name}[keep]"
            )

    def require_count(self, row_count: int) -> None:
        if len(self.array) != row_count:
            raise ValueError(
                f"there are {len(self.array):,} {self.name} for {row_count:,} rows; take them from "
                "the dataset after any select, or for a mix, join those of its datasets in order"
            )


def _mapped(name: str, path: str, dtype: Any, offset: int, count: int) -> RowValues:
    return RowValues(name, np.memmap(path, dtype, "r", offset, (count,)))
