"""`GroupSchedule`: which groups of a plan a rank takes at each step.

An epoch's positions are cut into windows, and each window's rows into groups. Rank r of W takes
every Wth group from r. A window has no more groups than rows, so a cursor's position can stand for
a group: it is the window's first position plus the group's number.
"""

import functools
import itertools
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from ultar_dataloader._core import cut_groups
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.plans import Plan
from ultar_dataloader.stream.schedule import Cursor, Schedule, Worker
from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.views.view import Numbers

_KEY_STRIDE = 0x9E3779B97F4A7C15

Place = tuple[range, int]
"""A window, and the number of one of its groups."""


class Group(NamedTuple):
    positions: Numbers
    """From the start of `window`."""
    rows: Numbers
    window: range


class _Window(NamedTuple):
    places: Numbers
    rows: Numbers
    bounds: "array[int]"


class _Planner:
    """Remembers the latest windows, as one step may span several, and the counts of many more."""

    def __init__(self, plan: Plan, ordering: Ordering) -> None:
        self._plan, self._seed = plan, ordering.seed
        self._blend = ordering.blend()
        self.window = functools.lru_cache(8)(self._cut)
        self.count = functools.lru_cache(2**14)(lambda x: len(self.window(x).bounds) // 2)

    def _cut(self, window: range) -> _Window:
        import numpy as np

        plan, rows = self._plan, np.frombuffer(self._blend.rows(window), np.int64)
        key = (self._seed + window.start * _KEY_STRIDE) % 2**64
        order, bounds = cut_groups(plan._kind, plan._values_at(rows), plan._limits, key)
        places = np.frombuffer(order, np.uint32)
        return _Window(places, rows[places], bounds)


@dataclass(frozen=True, kw_only=True)
class GroupSchedule(Schedule):
    """Here a step has `batch_size` groups on every rank."""

    plan: Plan
    ordering: Ordering

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def step_count(self, position: int) -> int:
        return sum(map(self._steps_in, self._group_counts(position)))

    def row_count(self, position: int) -> int:
        return sum(len(x.rows) for step in self.steps(Cursor(position), Worker(), 0) for x in step)

    def pads(self) -> bool:
        is_odd = any(count % self.world_size for count in self._group_counts(self.begin))
        return self.uneven == "pad" and not self.drop_last and is_odd

    def after(self, cursor: Cursor, step_count: int, worker: Worker) -> Cursor:
        # A state may be asked for at each step, so the walk goes on from the last.
        done_count, position = self._walks.get(cursor, (0, cursor.position))
        if done_count > step_count:
            done_count, position = 0, cursor.position
        for _, reached in itertools.islice(self._steps(position), step_count - done_count):
            position = reached
        self._walks.clear()
        self._walks[cursor] = step_count, position
        return Cursor(position)

    def steps(self, cursor: Cursor, worker: Worker, skipped_steps: int) -> Iterator[list[Group]]:
        """The worker's steps from the cursor on, less its first few."""
        first = worker.number + skipped_steps * worker.of
        for places, _ in itertools.islice(self._steps(cursor.position), first, None, worker.of):
            yield list(itertools.starmap(self._group, places))

    def share_plans_with(self, other: "GroupSchedule") -> None:
        """The schedules of two ranks have the same groups."""
        vars(self)["_planner"] = other._planner

    def window_at(self, position: int) -> range:
        rows = self.epoch_rows or POSITION_MAX
        epoch_start = position - position % rows
        start = position - (position - epoch_start) % self.plan._window_rows
        stop = min(start + self.plan._window_rows, epoch_start + rows, self.end or POSITION_MAX)
        if position < (cut := self.ordering.cut):
            return range(max(start, self.begin), min(stop, cut))
        return range(max(start, cut or self.begin), stop)

    def delivered(self, position: int) -> tuple[int, Numbers]:
        """All positions before the first number have been delivered, and after it these."""
        import numpy as np

        window = self.window_at(position)
        if position >= window.stop or position == window.start:
            return position, np.empty(0, "i8")
        places, _, bounds = self._planner.window(window)
        starts, stops = np.frombuffer(bounds, "u4").reshape(-1, 2)[: position - window.start].T
        edges = np.bincount(starts, minlength=len(places) + 1)
        edges -= np.bincount(stops, minlength=len(places) + 1)
        return window.start, window.start + places[edges.cumsum()[:-1] > 0].astype("i8")

    @functools.cached_property
    def _planner(self) -> _Planner:
        return _Planner(self.plan, self.ordering)

    @functools.cached_property
    def _walks(self) -> dict[Cursor, tuple[int, int]]:
        return {}

    @functools.cached_property
    def _known_counts(self) -> dict[int, list[int]]:
        return {}

    def _group(self, window: range, number: int) -> Group:
        places, rows, bounds = self._planner.window(window)
        own = slice(bounds[2 * number], bounds[2 * number + 1])
        return Group(places[own], rows[own], window)

    def _windows(self, position: int, stop: int) -> Iterator[tuple[range, range]]:
        """Each with the numbers of its groups that are left."""
        while position < stop:
            window = self.window_at(position)
            yield window, range(position - window.start, self._planner.count(window))
            position = window.stop

    def _group_counts(self, position: int) -> list[int]:
        """Those of each segment up to the end. This plans every window, so it is kept."""
        if position not in self._known_counts:
            counts, start = [], position
            while (stop := self._stop_of(start)) > start:
                counts.append(sum(len(numbers) for _, numbers in self._windows(start, stop)))
                start = stop
            self._known_counts[position] = counts
        return self._known_counts[position]

    def _steps(self, position: int) -> Iterator[tuple[list[Place], int]]:
        """This rank's groups in each step, and where all ranks stand after it."""
        world_size, step_size = self.world_size, self._step_rows
        while (stop := self._stop_of(position)) > position:
            own: list[Place] = []
            seen_count = step_count = 0
            for window, numbers in self._windows(position, stop):
                while numbers:
                    taken, numbers = (
                        numbers[: step_size - seen_count],
                        numbers[step_size - seen_count :],
                    )
                    own += [
                        (window, x)
                        for x in taken[(self.rank - seen_count) % world_size :: world_size]
                    ]
                    seen_count += len(taken)
                    if seen_count == step_size:
                        yield own, window.start + numbers.start if numbers else window.stop
                        own, seen_count, step_count = [], 0, step_count + 1
            if count := self._rows_in(seen_count):
                own += [self._padding(position, stop, seen_count)] if count > len(own) else []
                yield own[:count], stop
            elif not step_count and self.end is None and stop - position == self.epoch_rows:
                raise ValueError(
                    f"an epoch's {seen_count} groups do not fill one step of {world_size} ranks, "
                    'so the endless stream would give nothing; use uneven="pad" without drop_last'
                )
            position = stop

    def _padding(self, position: int, stop: int, seen_count: int) -> Place:
        """The segment's first groups come again, one for each rank that is short."""
        first = max(self.begin, position - position % (self.epoch_rows or POSITION_MAX))
        places = ((window, x) for window, numbers in self._windows(first, stop) for x in numbers)
        number = self.rank - seen_count % self.world_size
        return next(itertools.islice(itertools.cycle(places), number, None))
