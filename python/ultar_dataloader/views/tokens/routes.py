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


class Unseen(NamedTuple):
    """The windows that an epoch still had to give, end to end, to be cut at another length."""

    windows: Callable[[Numbers], Numbers]
    """Gives the number of the window that was due at each turn."""
    window_count: int
    stride: int
    unit: int
    """The tokens that a window does not share with the next."""
    inner: Route

    @property
    def token_count(self) -> int:
        return self.window_count * self.unit

    def lead(self, intervals: Intervals) -> Intervals:
        firsts = intervals.starts // self.unit
        counts = -(-intervals.stops // self.unit) - firsts
        owners, turns = np.repeat(np.arange(len(counts)), counts), spread(firsts, counts)
        low = np.maximum(intervals.starts[owners] - turns * self.unit, 0)
        high = np.minimum(intervals.stops[owners] - turns * self.unit, self.unit)
        starts = self.windows(turns) * self.stride + low
        stops, is_seam = starts + high - low, turns > firsts[owners]
        is_seam[1:] &= starts[1:] != stops[:-1]
        return self.inner.lead(Intervals(intervals.owners[owners], starts, stops, is_seam))
