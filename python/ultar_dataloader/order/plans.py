"""`Bins`, `Padded` and `Buckets`: how a stream groups its rows, from one number for each.

The groups depend on how many rows are planned together, which is called a span.
"""

import functools
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from ultar_dataloader._core import cut_groups
from ultar_dataloader.decode.shapes import Shapes
from ultar_dataloader.util.arguments import choice, whole
from ultar_dataloader.util.hashing import hash_of_all
from ultar_dataloader.util.wording import listed

if TYPE_CHECKING:
    from ultar_dataloader.order.row_values import RowValues
    from ultar_dataloader.views.view import Numbers

PlanKind = Literal["bins", "padded", "buckets"]

_SPAN_ROWS_MIN, _SPAN_ROWS_MAX = 2**11, 2**20

_SPAN_GROUPS = 256
"""A span's last group is half empty, and then pads a fifth of a percent."""

_SPAN_BATCHES = 64
"""Each bucket leaves half a batch of a span, which then holds under a percent of the rows."""


class ByField(NamedTuple):
    """A plan whose lengths are those of a field's tokens, and so are known only in a stream."""

    make: "Callable[[Any, float], Plan]"
    fields: tuple[str, ...]
    capacity: int
    too_long: Literal["error", "split", "cut"]
    dtype: Any


class Plan:
    """What the three plans have in common. Rows are numbered through a stream's sources."""

    kind: PlanKind
    values: "RowValues"
    capacity: float | None = None
    by_field: ByField | None = None
    """If it is set, nothing else is."""
    digest: str
    span_rows: int
    _limits: Any

    def cut(self, rows: "Numbers", key: int) -> tuple["Numbers", "array[int]"]:
        """The rows' indexes group after group, and each group's start and stop in those."""
        import numpy as np

        indexes, bounds = cut_groups(self.kind, self._codes(rows).astype("f8"), self._limits, key)
        return np.frombuffer(indexes, np.uint32), bounds

    @functools.cached_property
    def keepsake(self) -> str | None:
        """The name by which `kept_plan` finds it in the user's cache."""
        import numpy as np

        from ultar_dataloader.recipes import keepsakes

        if (count := len(self.values.array)) > keepsakes.REPLAYED_ROWS_MAX:
            return None
        numbers = [[len(self._limits)], self._limits, self._codes(np.arange(count))]
        bits = np.concatenate(numbers, dtype="f8").view("i8")
        keepsakes.keep(bits, digest := keepsakes.digest_of(bits))
        return digest

    def is_full(self, first_rows: "Numbers", row_counts: "Numbers") -> "Numbers":
        """For each of some groups, whether `drop_last` keeps it."""
        return row_counts > 0

    def may_replace(self, row: int, other: int) -> bool:
        """Whether `other` fits wherever `row` does."""
        return bool(self.values.array[other] <= self.values.array[row])

    def _codes(self, rows: "Numbers") -> "Numbers":
        return self.values.array[rows]


class _ByLength(Plan):
    def __init__(
        self,
        lengths: Any,
        capacity: float,
        *,
        too_long: Literal["error", "split", "cut"] = "error",
        dtype: Any = None,
    ) -> None:
        too_long = choice("too_long", too_long, ("error", "split", "cut"))
        names = [lengths] if isinstance(lengths, str) else lengths
        if isinstance(names, list | tuple) and names and isinstance(names[0], str):
            fields = tuple(x.lower().removeprefix(".") for x in names)
            count = whole("capacity", capacity, least=1)
            self.by_field = ByField(type(self), fields, count, too_long, dtype)
        elif too_long != "error" or dtype is not None:
            raise ValueError("too_long and dtype need the name of a field, as in Bins('tok', 4096)")
        else:
            self._survey(lengths, capacity)

    def _survey(self, lengths: Any, capacity: float) -> None:
        import numpy as np

        from ultar_dataloader.order.row_values import RowValues

        if isinstance(capacity, bool | str) or not 0 < capacity < math.inf:
            raise ValueError(f"capacity must be a number above 0, not {capacity!r}")
        self.values, self._limits = RowValues("lengths", lengths), np.array([capacity], "f8")
        self.capacity = float(capacity)
        sums: list[float] = []
        long_counts: list[int] = []

        def surveyed() -> Iterator[memoryview]:
            for chunk in self.values.numbers():
                sums.append(float(chunk.sum()))
                long_counts.append(int((chunk > capacity).sum()))
                yield chunk.data

        self.digest = hash_of_all(surveyed())
        if long_count := sum(long_counts):
            raise ValueError(
                f"{long_count:,} of the rows are longer than the capacity of {capacity}, up to "
                f"{self.values.array.max()}; leave them out with keep = lengths <= {capacity}, "
                "dataset.select(keep) and lengths[keep], or raise the capacity"
            )
        group_rows = capacity * len(self.values.array) / sum(sums) if any(sums) else 1
        self.span_rows = _span_rows(_SPAN_GROUPS * group_rows)


class Bins(_ByLength):
    """Groups whose lengths add up to at most `capacity`, to pack documents into sequences.

    Args:
        lengths: A field of tokens, or a list of such fields; samples then have them as arrays. Or
            a number for each row, in any unit. A memory-mapped array is not copied.
        capacity: The most that a group holds.
        too_long: For a longer document: `"split"` makes several of it, and `"cut"` keeps its start.
        dtype: Of the tokens, if their files do not tell it.
    """

    kind = "bins"


class Padded(_ByLength):
    """Groups in which the rows times the longest are at most `capacity`, to batch by duration.

    Args:
        lengths, capacity, too_long, dtype: As for `Bins`.
    """

    kind = "padded"


class Buckets(Plan):
    """Groups of rows from one bucket, such as images of one aspect ratio.

    Args:
        ids: Each row's bucket, as a number or as text.
        rows: The rows of a group, or a dict with those of each bucket. A few groups are shorter.
    """

    kind = "buckets"

    def __init__(self, ids: Any, rows: int | Mapping[Any, int]) -> None:
        import numpy as np

        from ultar_dataloader.order.row_values import RowValues

        self.values = RowValues("ids", ids)
        if self.values.array.dtype == object:
            self.values = RowValues("ids", self.values.array.tolist())
        counts: Counter[Any] = Counter()
        for chunk in self.values.chunks():
            if chunk.dtype == object or (chunk != chunk).any():
                raise ValueError("some ids are None or NaN; leave their rows out with select")
            counts.update(dict(zip(*np.unique(chunk, return_counts=True), strict=True)))
        self._names = np.array(sorted(counts), self.values.array.dtype)
        names = self._names.tolist()
        sizes = rows if isinstance(rows, Mapping) else dict.fromkeys(names, rows)
        if missing := [str(name) for name in names if name not in sizes]:
            raise ValueError(f"rows= lacks the buckets {listed(missing)}")
        self._limits = np.array([whole("rows", sizes[x], least=1, most=2**31) for x in names], "f8")
        codes = (self._names.searchsorted(x).astype("i8").data for x in self.values.chunks())
        self.digest = hash_of_all([self._limits.data, hash_of_all(codes).encode()])
        self.span_rows = _span_rows(_SPAN_BATCHES * self._limits.sum())

    @classmethod
    def by_aspect(
        cls,
        widths: Any,
        heights: Any,
        shapes: Sequence[tuple[int, int]],
        rows: int | Mapping[tuple[int, int], int],
    ) -> Self:
        """Put each picture with the shape that `decode.Image(shapes=shapes)` crops it to.

        Args:
            widths, heights: One for each row, as from `Dataset.probe`.
            shapes: Each is `(height, width)`.
            rows: The rows of a group, or a dict with those of each shape.
        """
        import numpy as np

        own, widths, heights = Shapes(shapes), np.asarray(widths, float), np.asarray(heights, float)
        if unknown_count := np.count_nonzero(~((widths > 0) & (heights > 0))):
            raise ValueError(
                f"{unknown_count:,} of the rows have no width or height; leave them out with "
                'dataset.select(lambda ds: ds.probe("jpg")["width"] > 0), and probe the result'
            )
        ids = own.places(heights=heights, widths=widths)
        if not isinstance(rows, Mapping):
            return cls(ids, rows)
        if missing := [str(size) for size in own.sizes if size not in rows]:
            raise ValueError(f"rows= lacks the shapes {listed(missing)}")
        return cls(ids, dict(enumerate(rows[size] for size in own.sizes)))

    def is_full(self, first_rows: "Numbers", row_counts: "Numbers") -> "Numbers":
        is_full: Numbers = row_counts == self._limits[self._codes(first_rows)]
        return is_full

    def may_replace(self, row: int, other: int) -> bool:
        return bool(self.values.array[other] == self.values.array[row])

    def _codes(self, rows: "Numbers") -> "Numbers":
        return self._names.searchsorted(self.values.array[rows])


def kept_plan(kind: PlanKind, keepsake: str | None) -> Plan | None:
    import numpy as np

    from ultar_dataloader.recipes import keepsakes

    if (bits := keepsakes.kept(keepsake)) is None:
        return None
    numbers = bits.view("f8")
    limits, codes = np.split(numbers[1:], [int(numbers[0])])
    if kind == "buckets":
        return Buckets(codes, dict(enumerate(map(int, limits))))
    return (Bins if kind == "bins" else Padded)(codes, limits[0])


def _span_rows(wanted: float) -> int:
    bounded = int(min(max(wanted, _SPAN_ROWS_MIN), _SPAN_ROWS_MAX))
    return 1 << (bounded - 1).bit_length()
