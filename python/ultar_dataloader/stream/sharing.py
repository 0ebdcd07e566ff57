"""`SharedStream`: all that a loader needs to have several workers read one rank's stream."""

import copy
import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ultar_dataloader.stream.failures import Failure, Failures
from ultar_dataloader.stream.options import Options, Transform
from ultar_dataloader.stream.ranks import Authority
from ultar_dataloader.stream.schedule import Worker
from ultar_dataloader.stream.stream import Stream


class SharedStream:
    """A copy of a stream that reads nothing, and follows the steps that the workers deliver.

    It starts where the original would. `transform` is applied after the original's own, and
    `changes` replace other options for delivering rows.
    """

    def __init__(self, stream: Stream, transform: Transform | None = None, **changes: Any) -> None:
        stream._settle()
        own = stream._options.transform
        changes["transform"] = Chain(own, transform) if own and transform else own or transform
        self.stream = other = copy.copy(stream)
        other._options = dataclasses.replace(stream._options, **changes)
        other._totals, other._failures = Counter(), Failures()
        other._worker = Worker()
        other._schedule = other._schedule_for(stream.epoch)
        other._seek(stream._current_cursor())
        if stream._has_ended:
            other._rewind()

    @staticmethod
    def options_of(stream: Stream) -> Options:
        return stream._options

    @property
    def options(self) -> Options:
        return self.stream._options

    @property
    def is_endless(self) -> bool:
        return self.stream._schedule.end is None

    @property
    def is_padded(self) -> bool:
        return not self.is_endless and self.stream._schedule.pads()

    @property
    def has_more_ranks_than_its_state(self) -> bool:
        """Whether it stands within an epoch that fewer ranks have begun."""
        stream = self.stream
        is_within = stream._cursor.position > stream._schedule.begin
        return is_within and stream.world_size > (stream._resumed_world_size or stream.world_size)

    def row_count(self) -> int:
        """This rank's rows in a whole pass."""
        len(self.stream)  # It settles the rank, and raises if there is no end.
        return self.stream._schedule.row_count(self.stream._schedule.begin)

    @property
    def past_steps(self) -> int:
        return self.stream._past_steps

    def steps_left(self) -> int | None:
        position = self.stream._current_cursor().position
        return None if self.is_endless else self.stream._schedule.step_count(position)

    def check_ranks(self) -> None:
        """Call it in the rank's own process: a worker cannot reach the other ranks."""
        self.stream._check_ranks(is_shared=True)

    def check_workers(self, worker_count: int) -> None:
        if worker_count > 1:
            self.stream._check_blocks(self.stream.world_size * worker_count)

    def rewind(self) -> None:
        self.stream._rewind()

    def follow(self, worker_count: int) -> None:
        """Start a pass from here. Then call `count_step` for each step, and `end` after them."""
        self._become(0, worker_count, 0)

    def count_step(self) -> None:
        if self.stream._agreement:
            self.stream._agreement.recheck()
        self.stream._past_steps += 1

    def skip(self, step_count: int) -> None:
        left = self.steps_left()
        self.stream._past_steps += step_count if left is None else min(step_count, left)

    def end(self) -> None:
        self.stream._end()

    def pinned(self) -> "SharedStream":
        """A copy to send to workers, which keeps the rank that this process has now."""
        return SharedStream(self.stream, authority=Authority.ARGUMENTS)

    def read_as(self, *, number: int, of: int, past_steps: int = 0) -> Stream:
        """Return the stream, which from here on gives one worker's steps, less the first few."""
        self._become(number, of, past_steps)
        return self.stream

    def steps(self) -> Iterator[tuple[Any, ...]]:
        """Read the stream. Each step comes alone in a tuple, which is empty if all was skipped."""
        stretches = iter(self.stream._next_steps, None)
        if self.options.skips:
            return map(tuple, stretches)
        return zip(itertools.chain.from_iterable(stretches))

    def failures_after(self, count: int) -> list[Failure]:
        return self.stream._failures.listed[count:]

    def add_failures(self, failures: list[Failure]) -> None:
        self.stream._failures.add(*failures)

    def _become(self, number: int, of: int, past_steps: int) -> None:
        stream = self.stream
        stream._settle()
        cursor = stream._current_cursor()
        stream._worker = stream._worker_among(of, number)
        stream._seek(cursor, past_steps=past_steps)


class Chain:
    """Two transforms, one after the other. Unlike a closure, it can be pickled."""

    def __init__(self, first: Transform, second: Transform) -> None:
        self._first = first
        self._second = second

    def __call__(self, sample: dict[str, Any]) -> Any:
        return self._second(self._first(sample))
