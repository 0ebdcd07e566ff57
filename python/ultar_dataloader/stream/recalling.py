"""Which rows each rank got at one step. It is arithmetic, so nothing is read or replayed."""

import dataclasses
import itertools
from collections.abc import Iterator

from ultar_dataloader.stream.groups import GroupSchedule
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.schedule import Cursor, Schedule, Worker


def rows_at(
    schedule: Schedule, ordering: Ordering, cursor: Cursor, step: int, worker: Worker
) -> list[list[int]]:
    """For each rank. `worker` is like those that share a rank's steps."""
    if step < 0:
        cursor, step = _counted_forwards(schedule, ordering, cursor, step)
    skipped_steps, number = divmod(step, worker.of)
    worker = worker._replace(number=number)
    rows, blend = [], ordering.blend()
    for rank in range(schedule.world_size):
        own = dataclasses.replace(schedule, rank=rank)
        if isinstance(own, GroupSchedule) and isinstance(schedule, GroupSchedule):
            own.share_plans_with(schedule)
            groups = next(own.steps(cursor, worker, skipped_steps), [])
            rows.append([row for group in groups for row in group.rows.tolist()])
        else:
            rows.append(
                [row for x in _batch(own, cursor, worker, skipped_steps) for row in blend.rows(x)]
            )
    if not any(rows):
        raise IndexError("the stream has ended before that step")
    return rows


def _batch(
    schedule: Schedule, cursor: Cursor, worker: Worker, skipped_steps: int
) -> Iterator[range]:
    room = schedule.batch_size
    for positions, ends_batch in schedule.spans(cursor, worker, skipped_steps):
        yield (own := positions[:room])
        room -= len(own)
        if not room or (ends_batch and room < schedule.batch_size):
            return


def _counted_forwards(
    schedule: Schedule, ordering: Ordering, cursor: Cursor, step: int
) -> tuple[Cursor, int]:
    """An earlier cursor, from which the same step is a count from 0."""
    position, step_rows = cursor.position, schedule.batch_size * schedule.world_size
    first = max(schedule.begin, ordering.origin, ordering.cut)
    is_within = position != schedule.end and position % (schedule.epoch_rows or position + 1)
    if is_within and not isinstance(schedule, GroupSchedule):
        # These ranks may have taken over in the middle of the epoch.
        own = max(first, position - position % (schedule.epoch_rows or position + 1))
        if (count := (position - own) // step_rows) >= -step:
            return Cursor(position - count * step_rows), count + step
    start = Cursor(first)
    if isinstance(schedule, GroupSchedule):
        reached = (schedule.after(start, count, Worker()).position for count in itertools.count())
        count = sum(
            1 for _ in itertools.takewhile(min(position, schedule.end or position).__gt__, reached)
        )
    else:
        count = dataclasses.replace(schedule, end=max(first, position)).step_count(first)
    if count < -step or schedule.after(start, count, Worker()).position != position:
        raise IndexError(
            "the state does not tell that earlier step: it was not reached from the start of its "
            "pass with this world size and batch size, or has fewer steps before it"
        )
    return start, count + step
