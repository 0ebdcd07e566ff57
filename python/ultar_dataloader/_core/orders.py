"""`ultar_order_map`, `ultar_blend_*` and `ultar_plan_cut`."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import check
from ultar_dataloader._native import ffi, lib


class Permutation(NamedTuple):
    """`ultar_order`."""

    row_count: int
    seed: int
    shuffle: int = lib.ULTAR_SHUFFLE_NONE
    run_rows: int = 1
    lane_count: int = 1
    lane_runs: int = 1


SHUFFLES = {
    False: lib.ULTAR_SHUFFLE_NONE,
    True: lib.ULTAR_SHUFFLE_ROWS,
    "blocks": lib.ULTAR_SHUFFLE_BLOCKS,
}


def permute(order: Permutation, numbers: Any, *, is_inverse: bool) -> None:
    """Change a buffer of 64-bit numbers in place."""
    with ffi.from_buffer("uint64_t[]", numbers) as view:
        check(lib.ultar_order_map(ffi.new("ultar_order *", order), is_inverse, view, len(view)))


class CycleSource(NamedTuple):
    """`ultar_source`."""

    order: Permutation
    first_row: int = 0
    place: int = 0
    weight: int = 1


class Cycle:
    """Maps positions to the rows of one source, or of several in proportion."""

    def __init__(self, sources: Sequence[CycleSource], seed: int) -> None:
        self._arguments = (ffi.new("ultar_source[]", list(sources)), len(sources), seed)

    def rows(self, positions: range) -> "array[int]":
        rows = array("Q", bytes(8 * len(positions)))
        view = ffi.from_buffer("uint64_t[]", rows)
        first, step = positions.start, positions.step
        check(lib.ultar_blend_rows(*self._arguments, first, step, view, len(rows)))
        ffi.release(view)
        return rows

    def places(self, position: int) -> list[int]:
        places = ffi.new("uint64_t[]", self._arguments[1])
        check(lib.ultar_blend_places(*self._arguments, position, places))
        return list(places)


_PLANS = {
    "bins": lib.ULTAR_PLAN_BINS,
    "padded": lib.ULTAR_PLAN_PADDED,
    "buckets": lib.ULTAR_PLAN_BUCKETS,
}


def cut_groups(plan: str, values: Any, limits: Any, key: int) -> tuple["array[int]", "array[int]"]:
    """From two buffers of doubles: the rows' places, and each group's start and stop in those."""
    order, bounds = array("I", bytes(4 * len(values))), array("I", bytes(8 * len(values)))
    given = [x for each in (values, limits) for x in (ffi.from_buffer("double[]", each), len(each))]
    results = [ffi.from_buffer("uint32_t[]", each) for each in (order, bounds)]
    count = ffi.new("size_t *")
    check(lib.ultar_plan_cut(_PLANS[plan], *given, key, *results, count))
    return order, bounds[: 2 * count[0]]
