"""The row numbers that `select` and `split` choose."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ultar_dataloader.util.arguments import seed_of
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Numbers, View
from ultar_dataloader.views.windows import Windows


def all_rows(row_count: int) -> Numbers:
    return np.ones(row_count, bool)


def row_numbers(given: Any, row_count: int) -> Numbers:
    """Return numbers, a slice or a mask as a new array of numbers from 0."""
    if isinstance(given, slice):
        return np.arange(*given.indices(row_count))
    if isinstance(given, range):
        given = np.arange(given.start, given.stop, given.step)
    elif isinstance(given, set | frozenset):
        given = sorted(given)
    rows = np.asarray(list(given) if isinstance(given, Iterator) else given)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise TypeError("select takes a list of row numbers or of booleans; for keys, pass keys=")
    if rows.dtype.kind == "b":
        if len(rows) != row_count:
            raise IndexError(f"the mask has {len(rows)} items for a dataset of {row_count} rows")
        return np.flatnonzero(rows)
    for number in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not -row_count <= number < row_count:
            raise IndexError(f"there is no row {number} in a dataset of {row_count} rows")
    return rows.astype(np.int64) % max(1, row_count)


def split(view: View, fractions: Sequence[float], *, seed: int) -> list[Numbers]:
    """Each part takes its share of the range of hashes, in order. Stored splits rely on that."""
    bounds = np.array([min(bound, 2**64 - 1) for bound in _bounds(list(fractions))], np.uint64)
    if isinstance(view, Windows):
        parts = np.searchsorted(bounds, view.hashes(seed_of(seed)), "right")
    else:
        rows = Distinct(view.parts[view.base_index])
        part_type = np.min_scalar_type(len(bounds))
        chunks = [
            np.searchsorted(bounds, np.frombuffer(x.hashes, np.uint64), "right").astype(part_type)
            for x in rows.listings(seeds=[seed_of(seed)])
        ]
        parts = rows.spread(np.concatenate([np.empty(0, part_type), *chunks]))
    return [np.flatnonzero(parts == i) for i in range(len(bounds) + 1)]


def _bounds(fractions: list[float]) -> list[int]:
    """The first hash of each part but the first."""
    if not all(math.isfinite(x) and x >= 0 for x in fractions) or not any(fractions):
        raise ValueError(f"fractions must be finite, not negative and not all 0, not {fractions}")
    if abs(sum(fractions) - 1) > 1e-6 and any(x != int(x) for x in fractions):
        raise ValueError(f"fractions must add up to 1, or be whole numbers, not {fractions}")
    # 0.1 means a tenth, so that [0.8, 0.1, 0.1] and [8, 1, 1] agree.
    exact = [Fraction(repr(float(x))) for x in fractions]
    return [2**64 * before // sum(exact) for before in itertools.accumulate(exact[:-1])]
