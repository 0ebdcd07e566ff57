"""`Route`: leads from the line on which an epoch's windows lay before a change to today's."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ultar_dataloader.views.runs import spread
from ultar_dataloader.views.tokens.line import Overlaps
from ultar_dataloader.views.tokens.tokens import Intervals
from ultar_dataloader.views.view import Numbers


class Route(Protocol):
    @property
    def token_count(self) -> int: ...

    def lead(self, intervals: Intervals) -> Intervals: ...


class Relaid(NamedTuple):
    """Stretches of today's line in another order, with gaps where documents have gone."""

    bounds: Numbers
    """Where each started, and then the end of the last."""
    starts: Numbers
    """Where each starts today."""

    @property
    def token_count(self) -> int:
        return int(self.bounds[-1])

    def lead(self, intervals: Intervals) -> Intervals:
        found = Overlaps.of(self.bounds, intervals.starts, intervals.stops)
        starts = self.starts[found.places] + found.skips
        is_seam = intervals.is_seam[found.owners]
        return Intervals(intervals.owners[found.owners], starts, starts + found.counts, is_seam)


class Unseen:
    """The tokens that an epoch still had to give, end to end, to be cut at another length.

    First come `parts`, each a start and a stop on the inner line, and then whole windows. `windows`
    gives the number of the one that was due at each turn, and `unit` is the tokens that it does not
    share with the next.
    """

    def __init__(
        self,
        parts: Numbers,
        windows: Callable[[Numbers], Numbers],
        window_count: int,
        *,
        stride: int,
        unit: int,
        inner: Route,
    ) -> None:
        self.parts, self._windows, self._inner = parts, windows, inner
        self._stride, self._unit = stride, unit
        self._bounds = np.append(0, np.diff(parts).cumsum())
        self.token_count = self.whole_start(window_count)

    def whole_start(self, turn: int) -> int:
        return int(self._bounds[-1]) + turn * self._unit

    def whole_from(self, position: int) -> int:
        """The turn of the first whole window that starts there or later."""
        return max(0, -((self.whole_start(0) - position) // self._unit))

    def parts_of(self, starts: Numbers, stops: Numbers) -> Numbers:
        """Where some of its tokens lie on the inner line."""
        has_tokens = stops > starts
        return np.stack(self._pieces(starts[has_tokens], stops[has_tokens])[1:], axis=1)

    def lead(self, intervals: Intervals) -> Intervals:
        owners, starts, stops = self._pieces(intervals.starts, intervals.stops)
        is_seam = np.zeros(len(owners), bool)
        is_seam[1:] = (owners[1:] == owners[:-1]) & (starts[1:] != stops[:-1])
        return self._inner.lead(Intervals(intervals.owners[owners], starts, stops, is_seam))

    def _pieces(self, starts: Numbers, stops: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """For each part or window that an interval meets: that interval, and its tokens there."""
        firsts = self._indexes(starts)
        counts = self._indexes(stops - 1) + 1 - firsts
        owners, indexes = np.repeat(np.arange(len(counts)), counts), spread(firsts, counts)
        is_part, shifts = indexes < len(self.parts), -self._starts(indexes)
        low = np.maximum(starts[owners], -shifts)
        high = np.minimum(stops[owners], self._starts(indexes + 1))
        shifts[is_part] += self.parts[indexes[is_part], 0]
        shifts[~is_part] += self._windows(indexes[~is_part] - len(self.parts)) * self._stride
        return owners, low + shifts, high + shifts

    def _indexes(self, positions: Numbers) -> Numbers:
        """Parts and windows are numbered through."""
        turns = np.maximum(0, positions - self._bounds[-1]) // self._unit
        indexes: Numbers = self._bounds.searchsorted(positions, "right") - 1 + turns
        return indexes

    def _starts(self, indexes: Numbers) -> Numbers:
        turns = np.maximum(0, indexes - len(self.parts))
        starts: Numbers = self._bounds[indexes - turns] + turns * self._unit
        return starts
