"""`Feed`: keeps the read engine supplied with the rows of a worker's steps."""

import itertools
from collections import deque
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from ultar_dataloader._core import Loader
from ultar_dataloader.order.steps import CHUNK_ROWS, Chunk, Step
from ultar_dataloader.stream.failures import Fault
from ultar_dataloader.views.reader import RowReader

_AHEAD_ROWS = 8 * CHUNK_ROWS
"""A row number takes 8 bytes. It is the engine's budget that bounds what is read ahead."""

_AHEAD_GROWTH = 16
"""An engine that wants more gets this many for each row it has given, so the start is quick."""

Slot = tuple[int, int]
"""A row's global position, and its number."""


class Feed:
    """A loader with the rows of `chunks` in it. `loader.rows` gives them, batch by batch.

    It tells steps and slots only if it is to, and they must then all be taken.
    """

    def __init__(
        self,
        reader: RowReader,
        loader: Loader,
        chunks: Iterator[Chunk],
        *,
        has_runs: bool,
        has_steps: bool,
        has_slots: bool,
    ) -> None:
        self._reader, self.loader, self._chunks = reader, loader, chunks
        self._has_runs, self.has_slots = has_runs, has_slots
        self.wait_seconds = 0.0
        self._chunk_ends: deque[int] = deque()
        """The count of rows after each chunk that has not been delivered whole."""
        self._pushed_count = 0
        self._supplied_until = 0
        """Up to this count of delivered rows, the engine has enough."""
        self._told_steps: deque[Any] = deque(maxlen=None if has_steps else 0)
        self._steps = itertools.chain.from_iterable(iter(self._told_steps.popleft, None))
        self._told_slots: deque[Any] = deque(maxlen=None if has_slots else 0)
        self._slots = itertools.chain.from_iterable(iter(self._told_slots.popleft, None))

    def has_rows(self) -> bool:
        """Whether a row follows those that were delivered. It does not wait for it."""
        if self.loader.rows.delivered >= self._supplied_until:
            self._top_up()
        return self.loader.rows.delivered < self._pushed_count

    def wait(self) -> None:
        """Make sure that `loader.rows` stands at the next row, which must exist."""
        if self.loader.rows.index < self.loader.row_count:
            return
        began = perf_counter()
        if not (self.has_rows() and self.loader.advance()):
            raise ValueError("the stream was closed while it was being read")
        self.wait_seconds += perf_counter() - began

    def next_row(self) -> dict[str, Any] | Fault:
        """Wait for it, and take it. It must exist."""
        while True:
            self.wait()
            if row := next(self.loader.rows, None) or self.pass_fault():
                return row

    def pass_fault(self) -> Fault | None:
        """If the next row could not be read, move past it."""
        if not (failure := self.loader.failure()):
            return None
        self.loader.rows.index += 1
        self.loader.rows.delivered += 1
        return Fault(*failure)

    def next_step(self) -> Step | None:
        """All rows before it must have been taken."""
        if not self.has_rows():
            return None
        step: Step = next(self._steps)
        if self.loader.rows.delivered + (row_count := sum(step.row_counts)) > self._pushed_count:
            self._top_up(row_count)
        return step

    def take_slots(self, count: int) -> list[Slot]:
        """Those of the next rows, which `next_step` has counted."""
        return list(itertools.islice(self._slots, count))

    def _top_up(self, row_count: int = 0) -> None:
        delivered = self.loader.rows.delivered
        ends = self._chunk_ends
        while ends and ends[0] < delivered:
            ends.popleft()
        wanted = min(self.loader.wanted_ahead_count(), _AHEAD_GROWTH * delivered)
        while self._pushed_count - delivered < max(row_count, _AHEAD_ROWS, wanted) or len(ends) < 3:
            if not (chunk := next(self._chunks, None)):
                break
            positions, rows, steps = chunk
            self._reader.push(self.loader, rows, together=self._has_runs)
            self._told_steps.append(steps)
            self._told_slots.append(
                zip(itertools.chain.from_iterable(positions), rows, strict=True)
            )
            self._pushed_count += len(rows)
            ends.append(self._pushed_count)
        self._supplied_until = min(ends[0] if ends else 0, delivered + CHUNK_ROWS)
