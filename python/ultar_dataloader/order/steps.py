"""`Steps`: which positions a rank takes at each step, and where all ranks then stand.

A step is one batch on every rank. Its *units* are rows, or a plan's groups, and rank r of W takes
every Wth unit from r. A *stretch* is the positions over which the ranks are evened out.
"""

import copy
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, Self

from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.views.view import Numbers

Uneven = Literal["pad", "drop", "keep", "mask"]

CHUNK_ROWS = 4096
"""Enough to make the cost of a call vanish."""

RUNS_CHUNK_ROWS = 8 * CHUNK_ROWS
"""The engine can merge the neighbours that one chunk has."""


class Cursor(NamedTuple):
    """Where all ranks stand: they have had all positions before `frontier`, but for `pending`."""

    position: int
    frontier: int
    pending: Any = ()
    """An array, in the order in which they are due."""

    @classmethod
    def at(cls, position: int) -> Self:
        return cls(position, position)


class Extent(NamedTuple):
    """The positions of one loop."""

    begin: int
    end: int | None
    epoch_rows: int | None
    """None for a mix, which has no epochs to even out or to pad from."""
    offset: int = 0
    """A position at which an epoch begins, or would."""

    def epoch_at(self, position: int) -> range:
        if not self.epoch_rows:
            return range(POSITION_MAX)
        start = position - (position - self.offset) % self.epoch_rows
        return range(start, start + self.epoch_rows)


class Share(NamedTuple):
    """One rank's part of each step."""

    rank: int
    world_size: int
    batch_size: int | None
    uneven: Uneven
    drop_last: bool

    @property
    def drops_short(self) -> bool:
        """Without a batch size, a plan's groups are the batches that `drop_last` leaves out."""
        return self.drop_last and not self.batch_size


class Worker(NamedTuple):
    """One of the processes that share a rank's steps, taking turns from the first."""

    number: int = 0
    of: int = 1


class Step(NamedTuple):
    row_counts: tuple[int, ...]
    """Those of its lists of samples: one batch, or a plan's groups."""
    padding_count: int = 0
    """So many of its last rows only even the ranks out."""


class Chunk(NamedTuple):
    """Rows that are handed to the engine together."""

    positions: Iterable[Iterable[int]]
    rows: "array[int]"
    steps: Iterable[Step]
    """The next ones. No row comes before its step has been told."""


class Steps(ABC):
    def __init__(self, extent: Extent, share: Share) -> None:
        self.extent, self.share = extent, share
        self._end = POSITION_MAX if extent.end is None else extent.end
        self._batch_size = share.batch_size or 1
        self._step_units = self._batch_size * share.world_size
        # If ranks with fewer rows went on into the next epoch, no one position would hold for all.
        self._has_one_stretch = extent.epoch_rows is None or share.uneven == "keep"

    @abstractmethod
    def chunks(self, cursor: Cursor, worker: Worker, skipped_count: int) -> Iterator[Chunk]:
        """The worker's steps from the cursor on, less its first few."""

    @abstractmethod
    def after(self, cursor: Cursor, step_count: int, worker_count: int) -> Cursor:
        """Where all ranks stand after that many steps each."""

    @abstractmethod
    def own_positions(self, cursor: Cursor, stop: int) -> Numbers:
        """Those before `stop` that are this rank's from the cursor on, without padding."""

    @abstractmethod
    def row_count(self) -> int:
        """This rank's rows in the whole loop, which must have an end."""

    @abstractmethod
    def _unit_counts(self, position: int) -> Iterable[tuple[int, int]]:
        """For the stretches from `position` to the end: a count of units, and how many have it."""

    @abstractmethod
    def steps_to(self, position: int) -> int:
        """How many it takes from the beginning to reach it."""

    def for_rank(self, rank: int) -> "Steps":
        other = copy.copy(self)
        other.share = self.share._replace(rank=rank)
        return other

    def rows_of_step(self, cursor: Cursor, worker: Worker, skipped_count: int) -> list[int]:
        rows: list[int] = []
        row_count = 0
        for chunk in self.chunks(cursor, worker, skipped_count):
            row_count = row_count or sum(next(iter(chunk.steps)).row_counts)
            rows += chunk.rows[: row_count - len(rows)]
            if len(rows) == row_count:
                break
        return rows

    def step_count(self, position: int) -> int:
        """The steps from `position` to the end, which must exist."""
        return sum(self._steps_in(count) * times for count, times in self._unit_counts(position))

    def pads(self) -> bool:
        """Whether the whole loop repeats rows to even the ranks out."""
        share = self.share
        if self.extent.end is None or share.uneven not in ("pad", "mask") or share.drop_last:
            return False
        return any(x % share.world_size and n for x, n in self._unit_counts(self.extent.begin))

    def before(self, cursor: Cursor, step_count: int) -> tuple[Cursor, int]:
        """An earlier cursor, and the number from there of the step that many before this one."""
        start, made_count = Cursor.at(self.extent.begin), self.steps_to(cursor.position)
        if made_count < step_count or self.after(start, made_count, 1).position != cursor.position:
            raise IndexError(
                "the state does not tell that earlier step: it was not reached from the start of "
                "its loop with this world size and batch size, or has fewer steps before it"
            )
        return start, made_count - step_count

    def _stop_of(self, position: int) -> int:
        """The end of the stretch at `position`."""
        if self.extent.epoch_rows == 0 or position >= self._end:
            return position
        if self._has_one_stretch:
            return self._end
        return min(self._end, self.extent.epoch_at(position).stop)

    def _units_in(self, count: int) -> int:
        """This rank's, in a stretch of that many."""
        rank, world_size, _, uneven, drop_last = self.share
        extra = {"drop": 0, "keep": world_size - 1 - rank}.get(uneven, world_size - 1)
        own = (count + extra) // world_size
        return own - own % self._batch_size if drop_last else own

    def _steps_in(self, count: int) -> int:
        return -(-self._units_in(count) // self._batch_size)

    def _barren(self, units: str) -> ValueError:
        return ValueError(
            f"{units} do not fill one step of {self.share.world_size} ranks, so the endless stream "
            'would give nothing; use uneven="pad" without drop_last'
        )
