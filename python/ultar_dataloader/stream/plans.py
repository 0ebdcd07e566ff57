"""`Bins`, `Padded` and `Buckets`: how a stream groups its rows, from one number for each.

Checkpoints rely on the groups, and so on the sizes of the windows: they must never change.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ultar_dataloader.util.arguments import whole
from ultar_dataloader.util.hashing import hash_of_all
from ultar_dataloader.util.wording import listed

if TYPE_CHECKING:
    from ultar_dataloader.stream.row_values import RowValues
    from ultar_dataloader.views.view import Numbers

_WINDOW_ROWS_MIN, _WINDOW_ROWS_MAX = 2**11, 2**20

_WINDOW_GROUPS = 256
"""A window's last group is half empty, and then pads a fifth of a percent."""

_WINDOW_BATCHES = 64
"""Each bucket leaves half a batch of a window, which then holds under a percent of the rows."""


class Plan:
    """What the three plans have in common."""

    _kind: str
    _values: "RowValues"
    _limits: Any
    _digest: str
    _window_rows: int

    def _values_at(self, rows: "Numbers") -> Any:
        """As the engine takes them."""
        return self._values.array[rows].astype("f8")

    def _may_replace(self, row: int, other: int) -> bool:
        """Whether `other` fits wherever `row` does."""
        return bool(self._values.array[other] <= self._values.array[row])

    def _terms(self) -> dict[str, Any]:
        capacity = None if self._kind == "buckets" else float(self._limits[0])
        terms = {"plan": self._kind, "capacity": capacity, "lengths": self._digest}
        return terms | {"window": self._window_rows}


class _ByLength(Plan):
    def __init__(self, lengths: Any, capacity: float) -> None:
        import numpy as np

        from ultar_dataloader.stream.row_values import RowValues

        if isinstance(capacity, bool | str) or not 0 < capacity < math.inf:
            raise ValueError(f"capacity must be a number above 0, not {capacity!r}")
        self._values, self._limits = RowValues("lengths", lengths), np.array([capacity], "f8")
        sums: list[float] = []
        long_counts: list[int] = []

        def surveyed() -> Iterator[memoryview]:
            for chunk in self._values.numbers():
                sums.append(float(chunk.sum()))
                long_counts.append(int((chunk > capacity).sum()))
                yield chunk.data

        self._digest = hash_of_all(surveyed())
        if long_count := sum(long_counts):
            raise ValueError(
                f"{long_count:,} of the rows are longer than the capacity of {capacity}, up to "
                f"{self._values.array.max()}; leave them out with keep = lengths <= {capacity}, "
                "dataset.select(keep) and lengths[keep], or raise the capacity"
            )
        group_rows = capacity * len(self._values.array) / sum(sums) if any(sums) else 1
        self._window_rows = _window_rows(_WINDOW_GROUPS * group_rows)


class Bins(_ByLength):
    """Groups whose lengths add up to at most `capacity`, to pack documents into sequences.

    Args:
        lengths: One for each row, in any unit. A memory-mapped array is not copied.
        capacity: No row may be longer.
    """

    _kind = "bins"


class Padded(_ByLength):
    """Groups in which the rows times the longest are at most `capacity`, to batch by duration.

    Args:
        lengths: One for each row, in any unit. A memory-mapped array is not copied.
        capacity: No row may be longer.
    """

    _kind = "padded"


class Buckets(Plan):
    """Groups of rows from one bucket, such as images of one aspect ratio.

    Args:
        ids: Each row's bucket, as a number or as text.
        rows: The rows of a group, or a dict with those of each bucket. A few groups are shorter.
    """

    _kind = "buckets"

    def __init__(self, ids: Any, rows: int | Mapping[Any, int]) -> None:
        import numpy as np

        from ultar_dataloader.stream.row_values import RowValues

        self._values = RowValues("ids", ids)
        if self._values.array.dtype == object:
            self._values = RowValues("ids", self._values.array.tolist())
        counts: Counter[Any] = Counter()
        for chunk in self._values.chunks():
            if chunk.dtype == object or (chunk != chunk).any():
                raise ValueError("some ids are None or NaN; leave their rows out with select")
            counts.update(dict(zip(*np.unique(chunk, return_counts=True), strict=True)))
        self._names = np.array(sorted(counts), self._values.array.dtype)
        names = self._names.tolist()
        sizes = rows if isinstance(rows, Mapping) else dict.fromkeys(names, rows)
        if missing := [str(name) for name in names if name not in sizes]:
            raise ValueError(f"rows= lacks the buckets {listed(missing)}")
        self._limits = np.array([whole("rows", sizes[x], least=1, most=2**31) for x in names], "f8")
        codes = (self._names.searchsorted(x).astype("i8").data for x in self._values.chunks())
        self._digest = hash_of_all([self._limits.data, hash_of_all(codes).encode()])
        self._window_rows = _window_rows(_WINDOW_BATCHES * self._limits.sum())

    def _values_at(self, rows: "Numbers") -> Any:
        return self._names.searchsorted(self._values.array[rows]).astype("f8")

    def _may_replace(self, row: int, other: int) -> bool:
        return bool(self._values.array[other] == self._values.array[row])


def _window_rows(wanted: float) -> int:
    bounded = int(min(max(wanted, _WINDOW_ROWS_MIN), _WINDOW_ROWS_MAX))
    return 1 << (bounded - 1).bit_length()
