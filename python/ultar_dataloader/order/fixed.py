"""`Fixed`: steps with the same number of rows, which is the trivial plan."""

import itertools
from array import array
from collections.abc import Iterable, Iterator

from ultar_dataloader.order import blocks
from ultar_dataloader.order.blend import Blend
from ultar_dataloader.order.steps import (
    CHUNK_ROWS,
    RUNS_CHUNK_ROWS,
    Chunk,
    Cursor,
    Extent,
    Share,
    Step,
    Steps,
    Worker,
)
from ultar_dataloader.views.view import Numbers

_LAP_CHUNK_ROWS = 2**20


class Fixed(Steps):
    """With whole batches, every worker would read from every lane of `shuffle="blocks"`.

    So there, in each *round* of one step by each worker, they deal out the rows one by one. Within
    a round, the cursor has the rows of the other workers as pending.
    """

    def __init__(self, extent: Extent, share: Share, blend: Blend) -> None:
        super().__init__(extent, share)
        self._blend = blend
        self._has_runs = blend.has_runs
        self._has_lanes = self._has_runs and len(blend.strands) == 1
        rows = extent.epoch_rows
        is_barren = rows == 0 or not (self._has_one_stretch or self._steps_in(rows or 0))
        if is_barren and extent.end is None:
            raise self._barren(f"{rows} rows")

    def chunks(self, cursor: Cursor, worker: Worker, skipped_count: int) -> Iterator[Chunk]:
        """With lanes, a chunk is this worker's part of one lap."""
        most = RUNS_CHUNK_ROWS if self._has_runs else CHUNK_ROWS
        most = _LAP_CHUNK_ROWS if self._has_lanes else most
        pieces: list[range] = []
        steps: list[Iterable[Step]] = []
        rows, lap_stop = array("Q"), 0
        for start, stop, step in self._stretches(cursor, worker, skipped_count):
            steps.append(self._own_steps(stop - start, step, worker.of))
            for rest in self._positions(cursor, range(start, stop), step, worker.of):
                while rest:
                    if len(rows) == most or rest[0] >= lap_stop:
                        if rows:
                            yield Chunk(pieces, rows, itertools.chain.from_iterable(steps))
                            pieces, rows, steps = [], array("Q"), []
                        lap_stop = self._lap_stop(rest[0])
                    room = min(most - len(rows), len(range(rest[0], lap_stop, rest.step)))
                    pieces.append(rest[:room])
                    rows += self._blend.rows(rest[:room])
                    rest = rest[room:]
        if rows:
            yield Chunk(pieces, rows, itertools.chain.from_iterable(steps))

    def after(self, cursor: Cursor, step_count: int, worker_count: int) -> Cursor:
        if not step_count:
            return cursor
        start, last = self._locate(cursor.position, step_count - 1)
        stop, made_count = self._stop_of(start), last + 1
        position = min(stop, start + made_count * self._step_units)
        dealt = self._dealt(cursor, range(start, stop), worker_count)
        if made_count in dealt and (turn := (made_count - dealt.start) % worker_count):
            import numpy as np

            frontier = position + (worker_count - turn) * self._step_units
            positions = np.arange(position - turn * self._step_units, frontier)
            grid = positions.reshape(self._batch_size, worker_count, -1)
            return Cursor(position, frontier, grid[:, turn:].transpose(1, 0, 2).ravel())
        pending = cursor.pending[position - cursor.position :]
        return Cursor(position, max(position, cursor.frontier), pending)

    def own_positions(self, cursor: Cursor, stop: int) -> Numbers:
        import numpy as np

        rank, world_size = self.share[:2]
        pieces, start = [np.empty(0, "i8")], cursor.position
        while (end := min(stop, self._stop_of(start))) > start:
            pieces.append(np.arange(start + rank, end, world_size))
            start = end
        positions = np.concatenate(pieces)
        if len(moved := positions[positions < cursor.frontier]):
            positions[: len(moved)] = cursor.pending[moved - cursor.position]
        return positions

    def row_count(self) -> int:
        counts = self._unit_counts(self.extent.begin)
        return sum(self._units_in(count) * times for count, times in counts)

    def before(self, cursor: Cursor, step_count: int) -> tuple[Cursor, int]:
        # These ranks may have taken over in the middle of the epoch.
        position = cursor.position
        first = max(self.extent.begin, self.extent.epoch_at(position).start)
        made_count = (position - first) // self._step_units
        if position != self._end and made_count >= step_count:
            return Cursor.at(position - made_count * self._step_units), made_count - step_count
        return super().before(cursor, step_count)

    def _unit_counts(self, position: int) -> Iterable[tuple[int, int]]:
        stop = self._stop_of(position)
        yield stop - position, 1
        if stop < self._end and (rows := self.extent.epoch_rows):
            epoch_count, rest = divmod(self._end - stop, rows)
            yield from [(rows, epoch_count), (rest, 1)]

    def steps_to(self, position: int) -> int:
        extent = self.extent._replace(end=max(self.extent.begin, position))
        return Fixed(extent, self.share, self._blend).step_count(extent.begin)

    def _locate(self, position: int, step: int) -> tuple[int, int]:
        """Where the stretch starts that has this step from `position`, and its number there."""
        stop, rows = self._stop_of(position), self.extent.epoch_rows
        first_count = self._steps_in(stop - position)
        if step < first_count or stop >= self._end or not rows:
            return position, step
        if not (epoch_steps := self._steps_in(rows)):
            return self._end, 0
        epoch_count, step = divmod(step - first_count, epoch_steps)
        return min(self._end, stop + epoch_count * rows), step

    def _stretches(
        self, cursor: Cursor, worker: Worker, skipped_count: int
    ) -> Iterator[tuple[int, int, int]]:
        """Those in which the worker has a step, each with the number of its first."""
        start, step = self._locate(cursor.position, worker.number + skipped_count * worker.of)
        while step < (count := self._steps_in((stop := self._stop_of(start)) - start)):
            yield start, stop, step
            start, step = self._locate(stop, (step - count) % worker.of)

    def _own_steps(self, length: int, first: int, worker_count: int) -> Iterator[Step]:
        rank, world_size = self.share[:2]
        row_count, last = self._units_in(length), self._steps_in(length) - 1
        yield from itertools.repeat(
            Step((self._batch_size,)), len(range(first, last, worker_count))
        )
        if (last - first) % worker_count == 0:
            is_padded = rank + (row_count - 1) * world_size >= length
            yield Step((row_count - last * self._batch_size,), int(is_padded))

    def _dealt(self, cursor: Cursor, stretch: range, worker_count: int) -> range:
        """The steps of a stretch that are made in rounds."""
        if not (self._has_lanes and self._batch_size > 1 and worker_count > 1):
            return range(0)
        first = max(0, -((stretch.start - cursor.frontier) // self._step_units))
        round_count = max(0, len(stretch) // self._step_units - first) // worker_count
        return range(first, first + round_count * worker_count)

    def _positions(self, cursor: Cursor, stretch: range, step: int, of: int) -> Iterator[range]:
        """Those of a stretch's steps `step`, `step + of` and so on."""
        for positions in self._turns(cursor, stretch, step, of):
            is_padded = bool(positions) and positions[-1] >= stretch.stop
            own = positions[:-1] if is_padded else positions
            moved = range(own.start, min(own.stop, cursor.frontier), own.step)
            for position in moved:
                first = int(cursor.pending[position - cursor.position])
                yield range(first, first + 1)
            yield own[len(moved) :]
            if is_padded:
                first = self._padding(positions[-1], stretch)
                yield range(first, first + 1)

    def _turns(self, cursor: Cursor, stretch: range, step: int, of: int) -> Iterator[range]:
        rank, world_size, size = *self.share[:2], self._batch_size
        own = range(stretch.start + rank, stretch.stop + world_size, world_size)
        own = own[: self._units_in(len(stretch))]
        if of == 1 or size == 1:
            yield own[step * size :: of]
            return
        dealt = self._dealt(cursor, stretch, of)
        while step * size < len(own):
            if step in dealt:
                turn = (step - dealt.start) % of
                yield own[(step - turn) * size + turn : dealt.stop * size : of]
                step = dealt.stop + turn
            else:
                yield own[step * size : (step + 1) * size]
                step += of

    def _padding(self, position: int, stretch: range) -> int:
        """An epoch's first positions come again, as in torch's sampler. A mix just goes on."""
        if self.extent.epoch_rows is None:
            return position
        first = max(
            self.extent.epoch_at(stretch.start).start, min(self.extent.begin, stretch.start)
        )
        return first + (position - stretch.stop) % (stretch.stop - first)

    def _lap_stop(self, position: int) -> int:
        if not self._has_lanes:
            return self._end + self.share.world_size
        strand = self._blend.strands[0]
        place = strand.place + position - self._blend.origin
        return position + blocks.lap_rows_left(strand.order.permutation, place)
