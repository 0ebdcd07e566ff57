"""`Blend`: which source has each position, and so which row stands there."""

import bisect
import functools
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ultar_dataloader._core import Cycle, CycleSource, Permutation
from ultar_dataloader.order.order import Order
from ultar_dataloader.order.steps import Cursor
from ultar_dataloader.views.view import Numbers, View

Phase = tuple[int, tuple[int, ...]]
"""A position, and the weights of the sources from there on."""

_MARKED = 2**61
"""From here on, a number from the engine is no row, but tells a source and its count of rows."""


class Turns:
    """Whose turn each position is. That depends on the weights alone, and not on any rows."""

    def __init__(self, phases: Sequence[Phase], seed: int) -> None:
        self._phases, self._seed = phases, seed
        self._starts = [start for start, _ in phases]
        self._count = len(phases[0][1])
        self._span = _MARKED // self._count
        self._counts = [[0] * self._count]
        self._cycles = [self._cycle(0, self.marked)]
        for i, start in enumerate(self._starts[1:]):
            self._counts.append(self._cycles[i].places(start - self._starts[i]))
            self._cycles.append(self._cycle(i + 1, self.marked))

    def counts(self, position: int) -> list[int]:
        """How many rows each source has from the first phase up to `position`."""
        i = self._phase_at(position)
        return self._cycles[i].places(max(0, position - self._starts[i]))

    def counts_at(self, cursor: Cursor) -> list[tuple[Numbers, int]]:
        """For each source: its counts at its pending positions, and at the frontier."""
        import numpy as np

        pending = np.asarray(cursor.pending, "i8")
        first = int(pending.min(initial=cursor.frontier))
        marks = np.frombuffer(self.numbers(range(first, cursor.frontier), self._cycles), "i8")
        sources, counts = self.unmarked(marks[pending - first])
        return [(counts[sources == i], x) for i, x in enumerate(self.counts(cursor.frontier))]

    def marked(self, source_index: int, count: int) -> CycleSource:
        first_row = _MARKED + source_index * self._span
        return CycleSource(Permutation(self._span, seed=0), first_row, place=count)

    def unmarked(self, marks: Numbers) -> tuple[Numbers, Numbers]:
        return divmod(marks - _MARKED, self._span)

    def cycles(self, source_of: Callable[[int, int], CycleSource]) -> list[Cycle]:
        """One for each phase. `source_of` takes what `marked` takes."""
        return [self._cycle(i, source_of) for i in range(len(self._phases))]

    def numbers(self, positions: range, cycles: Sequence[Cycle]) -> "array[int]":
        numbers = array("Q")
        while positions:
            i = self._phase_at(positions[0])
            start, stop = self._starts[i], min([positions.stop, *self._starts[i + 1 : i + 2]])
            own = range(positions.start - start, stop - start, positions.step)
            numbers += cycles[i].rows(own)
            positions = positions[len(own) :]
        return numbers

    def _cycle(self, phase_index: int, source_of: Callable[[int, int], CycleSource]) -> Cycle:
        pairs = enumerate(zip(self._counts[phase_index], self._phases[phase_index][1], strict=True))
        sources = [source_of(i, count)._replace(weight=weight) for i, (count, weight) in pairs]
        return Cycle(sources, self._seed)

    def _phase_at(self, position: int) -> int:
        return max(0, bisect.bisect_right(self._starts, position) - 1)


class Strand(NamedTuple):
    """One source in a blend."""

    order: Order
    first_row: int
    """Rows are numbered through the sources."""
    number: int
    """Where it stood in the mix that first had it, which gives it its seed."""
    place: int = 0
    """At the blend's origin."""
    given_count: int = 0
    """The rows that it has given before the origin."""


class EarlierView(NamedTuple):
    """Rows that only an earlier edition of a source has."""

    source_index: int
    view: View
    nearest: "Numbers | None"
    """Only with a plan: for each, the source's row of today whose length holds for it."""


@dataclass(frozen=True, eq=False)
class Blend:
    """A dataset's stream is a blend of one source."""

    strands: tuple[Strand, ...]
    phases: tuple[Phase, ...]
    seed: int
    earlier_views: tuple[EarlierView, ...] = ()
    """Their rows are numbered on after those of the sources."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Blend, (self.strands, self.phases, self.seed, self.earlier_views)

    @property
    def origin(self) -> int:
        """Its first position."""
        return self.phases[0][0]

    @property
    def has_runs(self) -> bool:
        """Whether neighbouring rows are meant to be read together."""
        return any(strand.order.permutation.run_rows > 1 for strand in self.strands)

    @functools.cached_property
    def turns(self) -> Turns:
        return Turns(self.phases, self.seed)

    def rows(self, positions: range) -> "array[int]":
        rows = self.turns.numbers(positions, self._cycles)
        if not self._is_native:
            self._unmark(rows)
        return rows

    def _unmark(self, rows: "array[int]") -> None:
        import numpy as np

        numbers = np.frombuffer(rows, "i8")
        marked = np.flatnonzero(numbers >= _MARKED)
        sources, counts = self.turns.unmarked(numbers[marked])
        for i in np.flatnonzero(np.bincount(sources)):
            strand, is_own = self.strands[i], sources == i
            own = strand.order.rows(strand.place + counts[is_own])
            numbers[marked[is_own]] = strand.first_row + own

    @functools.cached_property
    def _is_native(self) -> bool:
        return all(strand.order.is_native for strand in self.strands)

    @functools.cached_property
    def _cycles(self) -> list[Cycle]:
        def source_of(source_index: int, count: int) -> CycleSource:
            order, first_row, _, place, _ = self.strands[source_index]
            if order.is_native:
                return CycleSource(order.permutation, first_row, place + count)
            return self.turns.marked(source_index, count)

        return self.turns.cycles(source_of)
