"""Keeps the read engine supplied with the row numbers of a worker's positions."""

from array import array
from collections import deque
from collections.abc import Iterator

from ultar_dataloader._core import Loader
from ultar_dataloader._rack import Rack
from ultar_dataloader.stream import blocks
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.schedule import Span

_CHUNK_ROWS = 4096
"""Enough to make the cost of a call vanish."""

_AHEAD_ROWS = 8 * _CHUNK_ROWS
"""A row number takes 8 bytes. It is the engine's budget that bounds what is read ahead."""

_TOGETHER_ROWS_MAX = 2**20


class Feed:
    """A loader with the rows of `spans` in it. `loader.rows` gives them, batch by batch."""

    def __init__(
        self, rack: Rack, loader: Loader, ordering: Ordering, spans: Iterator[Span]
    ) -> None:
        self._rack = rack
        self.loader = loader
        self._together = ordering.has_runs
        self._batch_ends: deque[int] = deque()
        self._chunks = self._chunked(spans, ordering, self._together, self._batch_ends)
        self._pushed: deque[array[int]] = deque()
        self._pushed_start = 0
        """The count of rows before the first chunk of `_pushed`."""
        self._pushed_count = 0
        self._supplied_until = 0
        """Up to this count of delivered rows, the engine has enough."""

    def has_rows(self) -> bool:
        """Whether a row follows those that were delivered. It does not wait for it."""
        if self.loader.rows.delivered >= self._supplied_until:
            self._top_up()
        return self.loader.rows.delivered < self._pushed_count

    def wait(self) -> None:
        """Make sure that `loader.rows` stands at the next row, which must exist."""
        if self.loader.rows.index < self.loader.row_count:
            return
        if not (self.has_rows() and self.loader.advance()):
            raise ValueError("the stream was closed while it was being read")

    def batch_rows(self, batch_size: int) -> int:
        """How many rows the next batch has: fewer at the end of an epoch, none after the last."""
        delivered = self.loader.rows.delivered
        if delivered + batch_size > self._supplied_until:
            self._top_up(batch_size)
        self._forget_past_batches()
        end = self._batch_ends[0] if self._batch_ends else self._pushed_count
        return min(batch_size, end - delivered)

    def row_number(self, count: int) -> int:
        """The number of the row that comes after `count` others: the next, or the latest."""
        offset = count - self._pushed_start
        for chunk in self._pushed:
            if offset < len(chunk):
                return chunk[offset]
            offset -= len(chunk)
        raise AssertionError("the loader has given more rows than were pushed")

    def _forget_past_batches(self) -> None:
        while self._batch_ends and self._batch_ends[0] <= self.loader.rows.delivered:
            self._batch_ends.popleft()

    def _top_up(self, row_count: int = 0) -> None:
        delivered = self.loader.rows.delivered
        self._forget_past_batches()
        while self._pushed and self._pushed_start + len(self._pushed[0]) < delivered:
            self._pushed_start += len(self._pushed.popleft())
        while self._pushed_count - delivered < max(row_count, _AHEAD_ROWS) or len(self._pushed) < 3:
            if not (chunk := next(self._chunks, None)):
                break
            self.loader.push(self._rack.requests(chunk), together=self._together)
            self._pushed.append(chunk)
            self._pushed_count += len(chunk)
        first_end = self._pushed_start + len(self._pushed[0]) if self._pushed else 0
        self._supplied_until = min(first_end, delivered + _CHUNK_ROWS)

    @staticmethod
    def _chunked(
        spans: Iterator[Span], ordering: Ordering, together: bool, batch_ends: deque[int]
    ) -> Iterator["array[int]"]:
        """Give the row numbers in chunks, and note the counts at which batches must end.

        For `"blocks"` a chunk is this worker's part of one window, whose rows the engine can then
        merge into runs.
        """
        blend, origin, order = ordering.blend(), ordering.origin, ordering.sources[0].order
        has_windows = together and len(ordering.sources) == 1
        window_rows = blocks.window_rows(order)
        chunk_rows = _TOGETHER_ROWS_MAX if has_windows else _AHEAD_ROWS if together else _CHUNK_ROWS
        chunk, count, window_stop = array("Q"), 0, 0
        for positions, ends_batch in spans:
            positions = range(positions.start - origin, positions.stop - origin, positions.step)
            while positions:
                if len(chunk) == chunk_rows or (has_windows and positions[0] >= window_stop):
                    if chunk:
                        yield chunk
                    chunk = array("Q")
                    place = positions[0] % order.row_count if has_windows else 0
                    left = min(window_rows - place % window_rows, order.row_count - place)
                    window_stop = positions[0] + left
                room = chunk_rows - len(chunk)
                if has_windows:
                    room = min(room, len(range(positions[0], window_stop, positions.step)))
                chunk += blend.rows(positions[:room])
                count += len(positions[:room])
                positions = positions[room:]
            if ends_batch:
                batch_ends.append(count)
        if chunk:
            yield chunk
