"""Which global positions a rank takes at each step, and where all ranks then stand.

It is arithmetic only. A step is one row or one batch on every rank. Positions count on through
the epochs, and rank r of W takes every Wth from r.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ultar_dataloader.stream.options import Uneven
from ultar_dataloader.util.arguments import POSITION_MAX


class Round(NamedTuple):
    """One step by each of a rank's workers, in which they deal out the rows one by one.

    With whole batches, every worker would read from every lane of `shuffle="blocks"`. Dealing rows
    gives each its own lanes, but then the rows delivered so far are no prefix of the positions.
    So a round is taken to reorder its positions, and a checkpoint within one records it.
    """

    start: int
    world_size: int
    worker_count: int
    batch_size: int

    @property
    def stop(self) -> int:
        return self.start + self.world_size * self.worker_count * self.batch_size

    def reorder(self, position: int) -> int:
        if not self.start <= position < self.stop:
            return position
        turn, rank = divmod(position - self.start, self.world_size)
        worker, row = divmod(turn, self.batch_size)
        return self.start + (row * self.worker_count + worker) * self.world_size + rank


class Cursor(NamedTuple):
    """Where all ranks stand."""

    position: int
    rounds: tuple[Round, ...] = ()
    """Unfinished rounds, the latest first."""


class Worker(NamedTuple):
    """One of the processes that share a rank's steps, taking turns from the first."""

    number: int = 0
    of: int = 1
    deals_rows: bool = False


class Span(NamedTuple):
    """Positions for one worker. If `ends_batch`, the batch that is open after them is complete."""

    positions: range
    ends_batch: bool = False


@dataclass(frozen=True, kw_only=True)
class Schedule:
    begin: int
    end: int | None
    epoch_rows: int | None
    """None for a mix, which has no epochs to even out or to pad from."""
    rank: int
    world_size: int
    uneven: Uneven
    batch_size: int
    drop_last: bool

    def step_count(self, position: int) -> int:
        """The steps from `position` to the end, which must exist."""
        return self._sum_over_segments(position, self._steps_in)

    def row_count(self, position: int) -> int:
        """The rows in those steps."""
        return self._sum_over_segments(position, self._rows_in)

    def pads(self) -> bool:
        """Whether a whole pass, which must have an end, repeats rows to even the ranks out."""
        odd_count = self._sum_over_segments(self.begin, lambda length: length % self.world_size)
        return self.uneven == "pad" and not self.drop_last and odd_count > 0

    def is_barren(self) -> bool:
        """Whether a whole epoch is too short for one step."""
        if self.epoch_rows == 0 or self._has_one_segment:
            return self.epoch_rows == 0
        return not self._steps_in(self.epoch_rows or 0)

    def after(self, cursor: Cursor, step_count: int, worker: Worker) -> Cursor:
        """Where all ranks stand after that many steps each, shared among workers like this one."""
        position, stop = cursor.position, self._stop_of(cursor.position)
        if step_count > (first_count := self._steps_in(stop - position)) and stop != self.end:
            assert self.epoch_rows
            epoch_count, step_count = divmod(
                step_count - first_count - 1, self._steps_in(self.epoch_rows) or step_count
            )
            position = stop + epoch_count * self.epoch_rows
            stop, step_count = self._stop_of(position), step_count + 1

        rounds = cursor.rounds
        round_count, turn = divmod(step_count, worker.of)
        if turn and round_count < self._round_count(stop - position, worker):
            start = position + round_count * worker.of * self._step_rows
            rounds = (Round(start, self.world_size, worker.of, self.batch_size), *rounds)
        position = min(stop, position + step_count * self._step_rows)
        return Cursor(position, _unfinished(rounds, position))

    def spans(self, cursor: Cursor, worker: Worker, skipped_steps: int) -> Iterator[Span]:
        """The positions of the worker's steps from the cursor on, less its first few."""
        position, turn = cursor.position, worker.number
        while (stop := self._stop_of(position)) > position:
            step_count = self._steps_in(stop - position)
            own_count = len(range(turn, step_count, worker.of))
            if skipped_steps < own_count:
                for positions in self._deal(
                    position, stop, worker, turn + skipped_steps * worker.of
                ):
                    for wrapped in self._wrap(positions, position, stop):
                        yield from map(Span, _reorder(wrapped, cursor.rounds))
                yield Span(range(0), ends_batch=True)
            elif not step_count and self.is_barren():
                return
            skipped_steps = max(0, skipped_steps - own_count)
            if skipped_steps and stop - position == self.epoch_rows and step_count:
                # In as many epochs as there are workers, each takes one epoch's count of steps.
                cycle_rows = worker.of * (stop - position)
                room = (POSITION_MAX if self.end is None else self.end) - stop
                cycle_count = min(skipped_steps // step_count, room // cycle_rows)
                stop += cycle_count * cycle_rows
                skipped_steps -= cycle_count * step_count
            position, turn = stop, (turn - step_count) % worker.of

    @property
    def _step_rows(self) -> int:
        return self.batch_size * self.world_size

    @property
    def _has_one_segment(self) -> bool:
        # If ranks with fewer rows went on into the next epoch, no one position would hold for all.
        return self.epoch_rows is None or self.uneven == "keep"

    def _stop_of(self, position: int) -> int:
        """The end of the segment at `position`: the stretch over which ranks are evened out."""
        end = POSITION_MAX if self.end is None else self.end
        if self.epoch_rows == 0 or position >= end:
            return position
        if self._has_one_segment or not self.epoch_rows:
            return end
        return min(end, position - position % self.epoch_rows + self.epoch_rows)

    def _sum_over_segments(self, position: int, count_in: Callable[[int], int]) -> int:
        assert self.end is not None
        stop = self._stop_of(position)
        count = count_in(stop - position)
        if stop < self.end:
            assert self.epoch_rows
            epoch_count, rest = divmod(self.end - stop, self.epoch_rows)
            count += epoch_count * count_in(self.epoch_rows) + count_in(rest)
        return count

    def _rows_in(self, length: int) -> int:
        extra = {"pad": self.world_size - 1, "drop": 0, "keep": self.world_size - 1 - self.rank}
        count = (length + extra[self.uneven]) // self.world_size
        return count - count % self.batch_size if self.drop_last else count

    def _steps_in(self, length: int) -> int:
        return -(-self._rows_in(length) // self.batch_size)

    def _round_count(self, length: int, worker: Worker) -> int:
        is_dealt = worker.deals_rows and self.batch_size > 1
        return length // (self._step_rows * worker.of) if is_dealt else 0

    def _deal(self, start: int, stop: int, worker: Worker, step: int) -> Iterator[range]:
        """The positions of a segment's steps `step`, `step + worker.of` and so on."""
        size = self.batch_size
        own = range(start + self.rank, stop + self.world_size, self.world_size)
        own = own[: self._rows_in(stop - start)]
        if worker.of == 1 or size == 1:
            yield own[step * size :: worker.of]
            return
        round_index, turn = divmod(step, worker.of)
        round_rows = size * worker.of
        round_count = max(round_index, self._round_count(stop - start, worker))
        yield own[round_index * round_rows + turn : round_count * round_rows : worker.of]
        for first in range(round_count * round_rows + turn * size, len(own), round_rows):
            yield own[first : first + size]

    def _wrap(self, positions: range, start: int, stop: int) -> Iterator[range]:
        """Padding repeats the segment's first positions, as torch's sampler does."""
        if not positions or positions[-1] < stop or self.epoch_rows is None:
            yield positions
            return
        first = start - start % self.epoch_rows
        first = self.begin if first < self.begin < stop else first
        padding = first + (positions[-1] - stop) % (stop - first)
        yield positions[:-1]
        yield range(padding, padding + 1)


def _unfinished(rounds: tuple[Round, ...], position: int) -> tuple[Round, ...]:
    """A later round may move a position back into an earlier one, which then still counts."""
    kept = []
    for each in rounds:
        if each.stop > position:
            kept.append(each)
            position = min(position, each.start)
    return tuple(kept)


def _reorder(positions: range, rounds: tuple[Round, ...]) -> Iterator[range]:
    stop = max((each.stop for each in rounds), default=0)
    moved_count = len(range(positions.start, min(stop, positions.stop), positions.step))
    for position in positions[:moved_count]:
        for each in rounds:
            position = each.reorder(position)
        yield range(position, position + 1)
    yield positions[moved_count:]
