"""Keeps the read engine supplied with the row numbers of a worker's positions."""

import itertools
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any

from ultar_dataloader._core import Loader
from ultar_dataloader.stream import blocks
from ultar_dataloader.stream.failures import Fault
from ultar_dataloader.stream.groups import Group
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.schedule import Span
from ultar_dataloader.views.reader import RowReader

_CHUNK_ROWS = 4096
"""Enough to make the cost of a call vanish."""

_AHEAD_ROWS = 8 * _CHUNK_ROWS
"""A row number takes 8 bytes. It is the engine's budget that bounds what is read ahead."""

_AHEAD_GROWTH = 16
"""An engine that wants more gets this many for each row it has given, so the start is quick."""

_TOGETHER_ROWS_MAX = 2**20

Slot = tuple[int, int]
"""A row's global position, and its number."""

Chunk = tuple[Iterable[Iterable[int]], "array[int]"]
"""Some stretches of positions, and all their rows."""


class Feed:
    """A loader with the rows of `chunks` in it. `loader.rows` gives them, batch by batch."""

    def __init__(
        self,
        reader: RowReader,
        loader: Loader,
        ordering: Ordering,
        chunks: Iterator[Chunk],
        *,
        has_slots: bool,
    ) -> None:
        self._reader = reader
        self.loader = loader
        self.has_slots = has_slots
        self.wait_seconds = 0.0
        self._together = ordering.has_runs
        self._chunks = chunks
        self._chunk_ends: deque[int] = deque()
        """The count of rows after each chunk that has not been delivered whole."""
        self._pushed_count = 0
        self._supplied_until = 0
        """Up to this count of delivered rows, the engine has enough."""
        self._untaken: deque[Iterator[Slot]] = deque(maxlen=None if has_slots else 0)
        self._slots = itertools.chain.from_iterable(iter(self._untaken.popleft, None))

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

    def next_step(self, batch_size: int) -> list[int]:
        """The rows in each list of samples that the next step has; none after the last."""
        raise NotImplementedError

    def take_slots(self, count: int) -> list[Slot]:
        """Those of the next rows, which `next_step` has counted. Take all or none."""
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
            positions, row_numbers = chunk
            self._reader.push(self.loader, row_numbers, together=self._together)
            self._untaken.append(
                zip(itertools.chain.from_iterable(positions), row_numbers, strict=True)
            )
            self._pushed_count += len(row_numbers)
            ends.append(self._pushed_count)
        self._supplied_until = min(ends[0] if ends else 0, delivered + _CHUNK_ROWS)


class RowFeed(Feed):
    def __init__(
        self,
        reader: RowReader,
        loader: Loader,
        ordering: Ordering,
        spans: Iterator[Span],
        *,
        has_slots: bool,
    ) -> None:
        self._batch_ends: deque[int] = deque()
        chunks = self._chunked(spans, ordering, ordering.has_runs, self._batch_ends)
        super().__init__(reader, loader, ordering, chunks, has_slots=has_slots)

    def next_step(self, batch_size: int) -> list[int]:
        """One batch, which is shorter at the end of an epoch."""
        delivered = self.loader.rows.delivered
        if delivered + batch_size > self._supplied_until:
            self._top_up(batch_size)
        self._forget_past_batches()
        end = self._batch_ends[0] if self._batch_ends else self._pushed_count
        return [min(batch_size, end - delivered)] if end > delivered else []

    def _top_up(self, row_count: int = 0) -> None:
        self._forget_past_batches()
        super()._top_up(row_count)

    def _forget_past_batches(self) -> None:
        while self._batch_ends and self._batch_ends[0] <= self.loader.rows.delivered:
            self._batch_ends.popleft()

    @staticmethod
    def _chunked(
        spans: Iterator[Span], ordering: Ordering, together: bool, batch_ends: deque[int]
    ) -> Iterator[Chunk]:
        """Give positions and their rows in chunks, and note the counts at which batches must end.

        For `"blocks"` a chunk is this worker's part of one window, whose rows the engine can then
        merge into runs.
        """
        blend, order = ordering.blend(), ordering.sources[0].order
        has_windows = together and len(ordering.sources) == 1
        window_rows = blocks.window_rows(order)
        chunk_rows = _TOGETHER_ROWS_MAX if has_windows else _AHEAD_ROWS if together else _CHUNK_ROWS
        chunk, count, window_stop = array("Q"), 0, 0
        stretches: list[range] = []
        for positions, ends_batch in spans:
            while positions:
                if len(chunk) == chunk_rows or (has_windows and positions[0] >= window_stop):
                    if chunk:
                        yield stretches, chunk
                    stretches, chunk = [], array("Q")
                    place = (positions[0] - ordering.origin) % order.row_count if has_windows else 0
                    left = min(window_rows - place % window_rows, order.row_count - place)
                    window_stop = positions[0] + left
                room = chunk_rows - len(chunk)
                if has_windows:
                    room = min(room, len(range(positions[0], window_stop, positions.step)))
                own, positions = positions[:room], positions[room:]
                chunk += blend.rows(own)
                stretches.append(own)
                count += len(own)
            if ends_batch:
                batch_ends.append(count)
        if chunk:
            yield stretches, chunk


class GroupFeed(Feed):
    def __init__(
        self,
        reader: RowReader,
        loader: Loader,
        ordering: Ordering,
        steps: Iterator[list[Group]],
        *,
        has_slots: bool,
    ) -> None:
        self._sizes: deque[list[int]] = deque()
        chunks = self._chunked(
            steps, _AHEAD_ROWS if ordering.has_runs else _CHUNK_ROWS, self._sizes
        )
        super().__init__(reader, loader, ordering, chunks, has_slots=has_slots)

    def next_step(self, batch_size: int) -> list[int]:
        return self._sizes.popleft() if self.has_rows() else []

    @staticmethod
    def _chunked(
        steps: Iterator[list[Group]], chunk_rows: int, sizes: deque[list[int]]
    ) -> Iterator[Chunk]:
        """Each chunk has whole steps."""
        groups: list[Group] = []
        chunk = array("Q")
        for step in itertools.chain(steps, [[]]):
            groups += step
            for group in step:
                chunk.frombytes(group.rows.tobytes())
            sizes.append([len(group.rows) for group in step])
            if chunk and (len(chunk) >= chunk_rows or not step):
                yield (map(x.window.start.__add__, x.positions.tolist()) for x in groups), chunk
                groups, chunk = [], array("Q")
