"""`Lanes`: which of a source's positions each worker of each rank takes, and which are left.

Rank r of W takes every Wth of the positions that are due, from r. Its workers take turns at those,
a block each. A *lane* is one worker's part, and one count tells how far it has come.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ultar_dataloader.order.steps import Cursor
from ultar_dataloader.views.view import Numbers


@dataclasses.dataclass(frozen=True)
class Lanes:
    cursor: Cursor
    loop: range | None
    """All positions of the loop, if it has an end."""
    world_size: int
    worker_count: int
    block: int

    def length(self, rank: int, worker: int) -> int | None:
        """It is the same on all ranks, as the loop's first positions even them out."""
        if (count := self._due_count) is None:
            return None
        return self._count_below(count + -count % self.world_size, rank, worker)

    def count_before(self, position: int, rank: int, worker: int) -> int:
        _, frontier, pending = self.cursor
        index = int(np.searchsorted(pending, position)) + max(0, position - frontier)
        return self._count_below(index, rank, worker)

    def positions(self, start: int, stop: int, rank: int, worker: int) -> Numbers:
        indexes = self._indexes(np.arange(start, stop), rank, worker)
        positions = self._at(indexes)
        if self.loop and (count := self._due_count) is not None:
            is_padding = indexes >= count
            positions[is_padding] = self.loop.start + (indexes[is_padding] - count) % len(self.loop)
        return positions

    def after(self, counts: Sequence[Sequence[int]]) -> Cursor:
        """What is due once each worker of each rank has come that far."""
        lanes = [(x, r, w) for r, own in enumerate(counts) for w, x in enumerate(own)]
        reach = max((self._indexes(x - 1, r, w) + 1 for x, r, w in lanes if x), default=0)
        reach = max(reach, len(self.cursor.pending))
        reach = reach if self._due_count is None else min(reach, self._due_count)
        left = [
            self._indexes(np.arange(x, self._count_below(reach, r, w)), r, w) for x, r, w in lanes
        ]
        pending = self._at(np.sort(np.concatenate(left)))
        frontier = self.cursor.frontier + reach - len(self.cursor.pending)
        return Cursor(frontier - len(pending), frontier, pending)

    @property
    def _due_count(self) -> int | None:
        return None if self.loop is None else self.loop.stop - self.cursor.position

    def _indexes(self, counts: Any, rank: int, worker: int) -> Any:
        """The places among those that are due of a lane's items."""
        turns, within = divmod(counts, self.block)
        return rank + self.world_size * ((turns * self.worker_count + worker) * self.block + within)

    def _count_below(self, index: int, rank: int, worker: int) -> int:
        own_count = (index - rank + self.world_size - 1) // self.world_size
        turns, rest = divmod(own_count, self.worker_count * self.block)
        return turns * self.block + min(self.block, max(0, rest - worker * self.block))

    def _at(self, indexes: Numbers) -> Numbers:
        pending = np.asarray(self.cursor.pending, "i8")
        positions: Numbers = indexes + self.cursor.position
        is_pending = indexes < len(pending)
        positions[is_pending] = pending[indexes[is_pending]]
        return positions
