"""`Carry`: the rest of an epoch that began before its dataset changed, in the order of then.

A source's rows count on through its epochs, and the count is called its place. What is left of an
old epoch takes the last places of the new one. So ranks, batches and later epochs need not know.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ultar_dataloader._core import Order, map_order
from ultar_dataloader.stream import blocks
from ultar_dataloader.stream.states import StateReader, packed_bits, unpacked_bits
from ultar_dataloader.views.earlier import Moves
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Numbers


class Carry:
    """`stored` is its part of a state: the `edition` and order of then, and what was delivered.

    That is all places before `first`, and after it those that are `taken`.
    """

    def __init__(
        self, stored: Mapping[str, Any], order: Order, moves: Moves, *, stop: int | None
    ) -> None:
        self.stored, self._moves = dict(stored), moves
        reader, count = StateReader.of_part(stored, "carried"), stored["edition"]["rows"]
        self.order = order._replace(row_count=count)
        if "lanes" in stored:
            shape = {x: reader.number(x, least=1, most=2**31) for x in ("lanes", "run_rows")}
            self.order = blocks.shaped(self.order, **shape)
        self._first, self._taken = reader.number("first"), unpacked_bits(stored.get("taken"))
        after = self._first + int(self._taken.max(initial=-1)) + 1
        epochs = range(self._first // count, -(-after // count))
        holes = (np.array(epochs, "i8")[:, None] * count + moves.deleted).ravel()
        map_order(self.order, holes, is_inverse=True)
        skipped = np.union1d(self._taken, holes[holes >= self._first] - self._first)
        self._left = Runs.without(skipped, epochs.stop * count - self._first)
        self.stop = epochs.stop * order.row_count if stop is None else stop
        self.start = self.stop - len(self._left)
        """From here to `stop` are its places among those of now."""

    def rows(self, places: Numbers) -> Numbers:
        numbers = self._first + self._offsets(places)
        map_order(self.order, numbers, is_inverse=False)
        return self._moves[numbers]

    def progress(self, first: int, taken: Numbers) -> dict[str, Any]:
        """For a second change: which places of then are delivered, if these of now are."""
        offset = int(self._offsets(np.array([max(first, self.start)]))[0])
        own = self._offsets(taken[(taken >= self.start) & (taken < self.stop)])
        ahead = np.union1d(self._taken[self._taken >= offset], own) - offset
        return {"stop": self.stop, "at": self._first + offset, "ahead": packed_bits(ahead)}

    def _offsets(self, places: Numbers) -> Numbers:
        offsets: Numbers = self._left[places - self.start].astype("i8")
        return offsets
