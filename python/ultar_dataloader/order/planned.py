"""`Planned`: steps whose units are the groups of a plan.

An epoch's positions are cut into *spans*, and each span's rows into groups. A span has no more
groups than rows, so a cursor's position can stand for a group: it is the span's first position plus
the group's number.
"""

import bisect
import functools
import itertools
import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ultar_dataloader.order.blend import Blend
from ultar_dataloader.order.plans import Plan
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

_KEY_STRIDE = 0x9E3779B97F4A7C15

_Group = tuple[range, int]
"""A span, and the number of one of its groups."""


class _Cut(NamedTuple):
    """A span's rows, group after group."""

    offsets: Numbers
    """From the span's first position."""
    rows: "array[int]"
    bounds: "array[int]"
    """Each group's start and stop in those two."""
    numbers: Sequence[int]
    """Of the groups that are given."""


class Groups:
    """The groups of all ranks. It remembers the latest spans, as one step may have several.

    Args:
        today: Gives the row of today whose value holds for each row.
        drops_short: Whether to leave out the groups that the plan finds short.
        added_count: So many more are made over the loop, by halving large ones. If short ones are
            left out, it is negative, and so many more are left out.
    """

    def __init__(
        self,
        plan: Plan,
        blend: Blend,
        extent: Extent,
        today: Callable[[Numbers], Numbers],
        *,
        drops_short: bool,
        added_count: int,
    ) -> None:
        self._plan, self._blend, self._extent, self._today = plan, blend, extent, today
        self.drops_short, self._added_count = drops_short, added_count
        self.has_runs = blend.has_runs
        self.cut = functools.lru_cache(8)(self._cut)
        self.numbers = functools.lru_cache(2**14)(lambda span: self.cut(span).numbers)

    def span_at(self, position: int) -> range:
        extent, rows = self._extent, self._plan.span_rows
        epoch = extent.epoch_at(position)
        start = position - (position - epoch.start) % rows
        return range(
            max(start, extent.begin), min(start + rows, extent.end or epoch.stop, epoch.stop)
        )

    def _cut(self, span: range) -> _Cut:
        rows = np.frombuffer(self._blend.rows(span), "i8")
        key = (self._blend.seed + span.start * _KEY_STRIDE) % 2**64
        offsets, bounds = self._plan.cut(self._today(rows), key)
        rows, added_count = rows[offsets], self._added_to(span.stop) - self._added_to(span.start)
        listed = array("Q", rows.tobytes())
        if self.drops_short:
            starts, stops = np.frombuffer(bounds, "u4").reshape(-1, 2).T
            is_full = self._plan.is_full(self._today(rows[starts]), stops - starts)
            numbers = np.flatnonzero(is_full).tolist()
            return _Cut(offsets, listed, bounds, numbers[: max(0, len(numbers) + added_count)])
        for _ in range(min(added_count, len(span) - len(bounds) // 2)):
            i = 2 * int(np.diff(bounds)[::2].astype("u4").argmax())
            middle = (bounds[i] + bounds[i + 1]) // 2
            bounds[i + 1 : i + 1] = array("I", [middle, middle])
        return _Cut(offsets, listed, bounds, range(len(bounds) // 2))

    def _added_to(self, position: int) -> int:
        begin, end = self._extent[:2]
        return self._added_count * (position - begin) // (end - begin) if end else 0


class Planned(Steps):
    def __init__(self, extent: Extent, share: Share, groups: Groups) -> None:
        super().__init__(extent, share)
        self._groups = groups
        self._counts: dict[int, list[tuple[int, int]]] = {}
        self._walked = (-1, 0, 0)
        """The latest `after`: from which position, how many steps, and to which position."""

    def chunks(self, cursor: Cursor, worker: Worker, skipped_count: int) -> Iterator[Chunk]:
        """Each has whole steps."""
        most = RUNS_CHUNK_ROWS if self._groups.has_runs else CHUNK_ROWS
        first = worker.number + skipped_count * worker.of
        offsets: list[tuple[int, Numbers, slice]] = []
        rows, steps = array("Q"), []
        walk = itertools.islice(self._walk(cursor.position), first, None, worker.of)
        for groups, is_padded, _ in walk:
            counts = []
            for span, number in groups:
                cut = self._groups.cut(span)
                own = slice(cut.bounds[2 * number], cut.bounds[2 * number + 1])
                offsets.append((span.start, cut.offsets, own))
                rows += cut.rows[own]
                counts.append(own.stop - own.start)
            steps.append(Step(tuple(counts), counts[-1] * is_padded))
            if len(rows) >= most:
                yield Chunk(_positions(offsets), rows, steps)
                offsets, rows, steps = [], array("Q"), []
        if rows:
            yield Chunk(_positions(offsets), rows, steps)

    def after(self, cursor: Cursor, step_count: int, worker_count: int) -> Cursor:
        # A state may be asked for at each step, so the walk goes on from the last.
        start, made_count, position = self._walked
        if start != cursor.position or made_count > step_count:
            made_count, position = 0, cursor.position
        for _, _, reached in itertools.islice(self._walk(position), step_count - made_count):
            position = reached
        self._walked = cursor.position, step_count, position
        span = self._groups.span_at(position)
        if not span.start < position < span.stop:
            return Cursor.at(position)
        offsets, _, bounds, _ = self._groups.cut(span)
        starts, stops = np.frombuffer(bounds, "u4").reshape(-1, 2)[position - span.start :].T
        edges = np.bincount(starts, minlength=len(span) + 1)
        edges -= np.bincount(stops, minlength=len(span) + 1)
        pending = np.sort(offsets[edges.cumsum()[:-1] > 0]).astype("i8")
        return Cursor(position, span.stop, span.start + pending)

    def for_rank(self, rank: int) -> "Planned":
        return Planned(self.extent, self.share._replace(rank=rank), self._groups)

    def own_positions(self, cursor: Cursor, stop: int) -> Numbers:
        pieces = [np.empty(0, "i8")]
        for groups, is_padded, reached in self._walk(cursor.position):
            for span, number in groups[: len(groups) - is_padded]:
                offsets, _, bounds, _ = self._groups.cut(span)
                own = offsets[bounds[2 * number] : bounds[2 * number + 1]]
                pieces.append(span.start + own.astype("i8"))
            if reached >= stop:
                break
        positions = np.concatenate(pieces)
        return positions[positions < stop]

    def row_count(self) -> int:
        return sum(len(x.rows) for x in self.chunks(Cursor.at(self.extent.begin), Worker(), 0))

    def steady_count(self) -> int:
        """A number of steps that any epoch like this one can be made to have."""
        count, rows = self._group_count(), self._end - self.extent.begin
        # The count of groups differs by less than its root, unless epochs differ in their rows.
        is_whole = (self.extent.begin - self.extent.offset, rows) == (0, self.extent.epoch_rows)
        slack = math.isqrt(count) * (1 if is_whole else 4)
        if self._groups.drops_short:
            return max(1, (count - slack) // self._step_units)
        return -(-min(rows, count + slack) // self._step_units)

    def groups_to_add(self, step_count: int) -> int:
        """How many more groups make that many steps."""
        added_count = step_count * self._step_units - self._group_count()
        if added_count < 0 and not self._groups.drops_short:
            raise ValueError(
                f"this epoch has {-added_count} groups more than the {step_count} steps that the "
                "framework has counted on; give the stream epochs= and train for one loop"
            )
        return min(0, added_count) if self._groups.drops_short else added_count

    def _group_count(self) -> int:
        return sum(count for count, _ in self._unit_counts(self.extent.begin))

    def _unit_counts(self, position: int) -> Iterable[tuple[int, int]]:
        """This plans every span, so it is kept."""
        if position not in self._counts:
            counts, start = [], position
            while (stop := self._stop_of(start)) > start:
                counts.append((sum(len(numbers) for _, numbers in self._spans(start, stop)), 1))
                start = stop
            self._counts[position] = counts
        return self._counts[position]

    def steps_to(self, position: int) -> int:
        reached = itertools.chain(
            [self.extent.begin], (x for *_, x in self._walk(self.extent.begin))
        )
        return sum(1 for _ in itertools.takewhile(position.__gt__, reached))

    def _spans(self, position: int, stop: int) -> Iterator[tuple[range, Sequence[int]]]:
        """Each with the numbers of its groups that are left."""
        while position < stop:
            span = self._groups.span_at(position)
            numbers = self._groups.numbers(span)
            yield span, numbers[bisect.bisect_left(numbers, position - span.start) :]
            position = span.stop

    def _walk(self, position: int) -> Iterator[tuple[list[_Group], bool, int]]:
        """Each step: this rank's groups, whether the last is padding, and the position after it."""
        (rank, world_size, *_), epoch_rows = self.share, self.extent.epoch_rows
        while (stop := self._stop_of(position)) > position:
            own: list[_Group] = []
            seen_count = step_count = 0
            for span, numbers in self._spans(position, stop):
                while numbers:
                    room = self._step_units - seen_count
                    taken, numbers = numbers[:room], numbers[room:]
                    own += [
                        (span, x) for x in taken[(rank - seen_count) % world_size :: world_size]
                    ]
                    seen_count += len(taken)
                    if seen_count == self._step_units:
                        yield own, False, span.start + numbers[0] if numbers else span.stop
                        own, seen_count, step_count = [], 0, step_count + 1
            if count := self._units_in(seen_count):
                padding = [self._padding(position, stop, seen_count)] if count > len(own) else []
                yield own[:count] + padding, bool(padding), stop
            elif not step_count and self.extent.end is None and stop - position == epoch_rows:
                raise self._barren(f"an epoch's {seen_count} groups")
            position = stop

    def _padding(self, position: int, stop: int, seen_count: int) -> _Group:
        """The stretch's first groups come again, one for each rank that is short."""
        first = max(self.extent.begin, self.extent.epoch_at(position).start)
        groups = ((span, x) for span, numbers in self._spans(first, stop) for x in numbers)
        number = self.share.rank - seen_count % self.share.world_size
        return next(itertools.islice(itertools.cycle(groups), number, None))


def _positions(offsets: list[tuple[int, Numbers, slice]]) -> Iterator[Iterator[int]]:
    return (map(start.__add__, numbers[own].tolist()) for start, numbers, own in offsets)
