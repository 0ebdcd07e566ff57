"""`Remainder`: what a closed segment has left of a source's epoch, and then today's order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ultar_dataloader._core import Permutation
from ultar_dataloader.order.order import WholeOrder
from ultar_dataloader.recipes.earlier import Moves
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Numbers


class Places(NamedTuple):
    """Some single places, and then a range that lies in one epoch."""

    listed: Numbers
    tail: range


class Leftover:
    """Places of an earlier order, less those whose rows have gone. They end at today's `stop`.

    `first_row` is added to the rows that `moves` gives.
    """

    def __init__(
        self,
        edition: Edition,
        order: WholeOrder,
        moves: Moves,
        places: Places,
        *,
        stop: int,
        first_row: int,
    ) -> None:
        self.edition, self.order, self.places, self.stop = edition, order, places, stop
        self._moves, self._first_row = moves, first_row
        listed, tail = places
        self._listed = listed[moves.rows[order.rows(listed)] >= 0]
        holes = order.places_of(moves.gone, tail.start // order.permutation.row_count) - tail.start
        self._tail = Runs.without(np.sort(holes[(holes >= 0) & (holes < len(tail))]), len(tail))
        self.start = stop - len(self._listed) - len(self._tail)

    def rows(self, places: Numbers) -> Numbers:
        rows = self._moves.rows[self.order.rows(self._then(places))]
        return np.add(rows, self._first_row, dtype="i8")

    def rows_at_turns(self, turns: Numbers) -> Numbers:
        return self.rows(self.start + turns)

    def left(self, pending: Numbers, frontier: int) -> Places:
        """Its places of then that are among today's `pending`, or from `frontier` on."""
        own = self._then(pending[(pending >= self.start) & (pending < self.stop)])
        done, tail = max(0, frontier - self.start), self.places.tail
        if (tail_done := done - len(self._listed)) > 0:
            tail = tail[int(self._tail[tail_done]) :] if frontier < self.stop else range(0)
        return Places(np.append(own, self._listed[done:]), tail)

    def _then(self, places: Numbers) -> Numbers:
        numbers = places - self.start
        is_listed = numbers < len(self._listed)
        numbers[is_listed] = self._listed[numbers[is_listed]]
        in_tail = self._tail[numbers[~is_listed] - len(self._listed)]
        numbers[~is_listed] = in_tail.astype("i8") + self.places.tail.start
        return numbers


class Remainder(NamedTuple):
    """The leftovers take the places just before today's order goes on, even places below 0."""

    order: WholeOrder
    leftovers: Sequence[Leftover]
    is_native: bool = False

    @property
    def permutation(self) -> Permutation:
        return self.order.permutation

    def rows(self, places: Numbers) -> Numbers:
        rows, is_today = np.empty(len(places), "i8"), np.ones(len(places), bool)
        for leftover in self.leftovers:
            is_own = (places >= leftover.start) & (places < leftover.stop)
            rows[is_own] = leftover.rows(places[is_own])
            is_today &= ~is_own
        # Only padding can ask for a place below 0 that no leftover has.
        rows[is_today] = self.order.rows(abs(places[is_today]))
        return rows

    def row_in(self, slot: int) -> int:
        return self.order.row_in(slot)
