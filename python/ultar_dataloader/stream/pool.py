"""`Pool`: threads that process a feed's rows ahead of the consumer, who gets them in order."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from ultar_dataloader.stream.batch import Batch, next_batches
from ultar_dataloader.stream.failures import Fault
from ultar_dataloader.stream.feed import Feed
from ultar_dataloader.stream.processor import Processor, Unfinished
from ultar_dataloader.util.footprint import bytes_in

_AHEAD_STEPS = 2
_AHEAD_ROWS_PER_THREAD = 16
"""So that one slow row does not stop the other threads, however small the steps are."""

_TURN_ROWS, _TURN_BYTES = 16, 2**22
"""A thread begins up to so many small pictures before it decodes any.

Decoding drives the interpreter out of the processor's caches. So Python holds its lock for much
less time if it does its part of several rows at once.
"""

_WAKE_SECONDS = 0.2

_JOIN_SECONDS = 0.2
"""A thread cannot be stopped within a row. If that takes longer, it is left to end by itself."""


@dataclass
class _Work:
    batches: list[Batch]
    row_count: int
    left_count: int
    held_bytes: int = 0


_Row = tuple[int, Any, int]
"""Its index in the batch, the sample, and the bytes that this holds."""

_Turn = tuple[_Work, Batch, list[_Row]]


class _Signal:
    """Wakes one waiter, who then looks again.

    A `Condition` takes its lock in Python, so Ctrl-C can leave that locked. These calls are in C.
    """

    def __init__(self) -> None:
        self._news: SimpleQueue[None] = SimpleQueue()
        self.wait = self._news.get

    def notify(self) -> None:
        if self._news.empty():
            self._news.put(None)


class Pool:
    """The threads take their rows from the feed themselves, so they work while the model does.

    They always work on the next step, and on later ones as long as all fits in `budget_bytes`.
    """

    def __init__(
        self,
        feed: Feed,
        processor: Processor,
        *,
        thread_count: int,
        budget_bytes: int,
    ) -> None:
        self._feed, self._processor = feed, processor
        self._budget_bytes = budget_bytes
        share_bytes = budget_bytes // (_AHEAD_STEPS * thread_count)
        self._turn_bytes = min(_TURN_BYTES, share_bytes) if processor.can_split else 0
        turn_rows = _TURN_ROWS if processor.can_split else 0
        self._ahead_row_count = (_AHEAD_ROWS_PER_THREAD + turn_rows) * thread_count
        self._turns = self._walk()
        self._feed_lock = threading.Lock()
        self._has_room, self._has_step = _Signal(), _Signal()
        self._lock = threading.Lock()
        """For all that follows."""
        self._steps: deque[_Work] = deque()
        self._row_count = self._held_bytes = 0
        self._end: BaseException | None = None
        """Why there are no further rows."""
        self._is_closed = False
        self._process_id = os.getpid()
        self._threads = [
            threading.Thread(target=self._work, name="ultar-decode", daemon=True)
            for _ in range(thread_count)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def next_step(self) -> list[Batch]:
        """Wait for it. There are no batches after the last."""
        while not self._is_closed:
            with self._lock:
                if self._steps and not self._steps[0].left_count:
                    step = self._steps.popleft()
                    self._row_count -= step.row_count
                    self._held_bytes -= step.held_bytes
                    self._has_room.notify()
                    return step.batches
                if self._end and not self._steps:
                    if isinstance(self._end, StopIteration):
                        return []
                    raise self._end
            # A signal that comes just as a wait begins does not end it.
            with contextlib.suppress(Empty):
                self._has_step.wait(timeout=_WAKE_SECONDS)
        raise ValueError("the stream was closed while it was being read")

    def close(self) -> None:
        """Close the feed's loader first, in which a thread may wait."""
        if self._is_closed or os.getpid() != self._process_id:
            return
        self._is_closed = True
        self._has_step.notify()
        self._has_room.notify()
        # A collection may call this on one of the threads, while it holds the lock.
        if threading.current_thread() in self._threads:
            return
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while turn := self._next_turn():
            self._process(*turn)
            # The consumer's batch must be freed when it lets go of it.
            del turn

    def _process(self, step: _Work, batch: Batch, rows: list[_Row]) -> None:
        processor, outcomes, held_bytes = self._processor, batch.outcomes, 0
        begun: list[tuple[int, Any, Unfinished]] = []
        for index, sample, read_bytes in rows:
            rest: Unfinished | None = [] if processor.can_split else None
            try:
                outcome = processor(sample, batch.slots[index], batch, index, unfinished=rest)
            except BaseException as error:
                outcome = Fault(error)
            outcomes[index] = outcome
            held_bytes += max(read_bytes, bytes_in(outcome))
            if rest:
                begun.append((index, sample, rest))
            if self._is_closed:
                return
        for index, sample, rest in begun:
            try:
                if fault := processor.finish(sample, rest):
                    outcomes[index] = fault
            except BaseException as error:
                outcomes[index] = Fault(error)
            if self._is_closed:
                return
        with self._lock:
            step.held_bytes += held_bytes
            self._held_bytes += held_bytes
            step.left_count -= len(rows)
            if not step.left_count:
                self._has_step.notify()

    def _next_turn(self) -> _Turn | None:
        with self._feed_lock:
            try:
                return next(self._turns, None)
            except BaseException as error:
                self._finish(error)
                return None

    def _walk(self) -> Iterator[_Turn]:
        """One thread at a time runs it, with the feed's lock."""
        feed, shapes = self._feed, self._processor.shapes
        while self._wait_for_room(None):
            if not (batches := next_batches(feed, shapes)):
                return self._finish(StopIteration())
            row_count = sum(batch.row_count for batch in batches)
            step = _Work(batches, row_count, row_count)
            with self._lock:
                self._steps.append(step)
                self._row_count += row_count
            try:
                for batch in batches:
                    indexes = deque(range(batch.row_count))
                    while indexes:
                        if not self._wait_for_room(step):
                            return None
                        yield step, batch, self._take_rows(indexes)
            except Exception:
                with self._lock:
                    self._steps.pop()
                raise
        return None

    def _take_rows(self, indexes: deque[int]) -> list[_Row]:
        """Those of one turn, for the first of these places in a batch."""
        rows: list[_Row] = []
        room_bytes = self._turn_bytes
        while indexes and room_bytes >= 0 and len(rows) < _TURN_ROWS:
            read_bytes = bytes_in(sample := self._feed.next_row())
            rows.append((indexes.popleft(), sample, read_bytes))
            room_bytes -= 1 + read_bytes + self._processor.array_row_bytes
        return rows

    def _wait_for_room(self, step: _Work | None) -> bool:
        """For a row of this step, or for a new step. False once the pool is closed."""
        while not self._is_closed:
            with self._lock:
                if not self._steps or self._steps[0] is step:
                    return True
                has_few_rows = self._row_count < self._ahead_row_count
                is_near = step or has_few_rows or len(self._steps) < _AHEAD_STEPS
                if is_near and self._held_bytes < self._budget_bytes:
                    return True
            self._has_room.wait()
        return False

    def _finish(self, end: BaseException) -> None:
        with self._lock:
            self._end = end
            self._has_step.notify()
