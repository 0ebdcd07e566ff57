"""Keeps the read engine supplied with the row numbers of a worker's positions."""

import itertools
from array import array
from collections import deque
from collections.abc import Iterator

from ultar_dataloader._core import Loader
from ultar_dataloader.stream import blocks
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


class Feed:
    """A loader with the rows of `spans` in it. `loader.rows` gives them, batch by batch."""

    def __init__(
        self,
        reader: RowReader,
        loader: Loader,
        ordering: Ordering,
        spans: Iterator[Span],
        *,
        has_slots: bool,
    ) -> None:
        self._reader = reader
        self.loader = loader
        self.has_slots = has_slots
        self._together = ordering.has_runs
        self._batch_ends: deque[int] = deque()
        self._chunks = self._chunked(spans, ordering, self._together, self._batch_ends)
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

    def take_slots(self, count: int) -> list[Slot]:
        """Those of the next rows, which `batch_rows` has counted. Take all or none."""
        return list(itertools.islice(self._slots, count))

    def _forget_past_batches(self) -> None:
        while self._batch_ends and self._batch_ends[0] <= self.loader.rows.delivered:
            self._batch_ends.popleft()

    def _top_up(self, row_count: int = 0) -> None:
        delivered = self.loader.rows.delivered
        self._forget_past_batches()
        ends = self._chunk_ends
        while ends and ends[0] < delivered:
            ends.popleft()
        wanted = min(self.loader.wanted_ahead_count(), _AHEAD_GROWTH * delivered)
        while self._pushed_count - delivered < max(row_count, _AHEAD_ROWS, wanted) or len(ends) < 3:
            if not (chunk := next(self._chunks, None)):
                break
            positions, row_numbers = chunk
            self.loader.push(self._reader.requests(row_numbers), together=self._together)
            self._untaken.append(zip(itertools.chain(*positions), row_numbers, strict=True))
            self._pushed_count += len(row_numbers)
            ends.append(self._pushed_count)
        self._supplied_until = min(ends[0] if ends else 0, delivered + _CHUNK_ROWS)

    @staticmethod
    def _chunked(
        spans: Iterator[Span], ordering: Ordering, together: bool, batch_ends: deque[int]
    ) -> Iterator[tuple[list[range], "array[int]"]]:
        """Give positions and their rows in chunks, and note the counts at which batches must end.

        For `"blocks"` a chunk is this worker's part of one window, whose rows the engine can then
        merge into runs.
        """
        blend, origin, order = ordering.blend(), ordering.origin, ordering.sources[0].order
        has_windows = together and len(ordering.sources) == 1
        window_rows = blocks.window_rows(order)
        chunk_rows = _TOGETHER_ROWS_MAX if has_windows else _AHEAD_ROWS if together else _CHUNK_ROWS
        chunk, count, window_stop = array("Q"), 0, 0
        stretches: list[range] = []
        for positions, ends_batch in spans:
            positions = range(positions.start - origin, positions.stop - origin, positions.step)
            while positions:
                if len(chunk) == chunk_rows or (has_windows and positions[0] >= window_stop):
                    if chunk:
                        yield stretches, chunk
                    stretches, chunk = [], array("Q")
                    place = positions[0] % order.row_count if has_windows else 0
                    left = min(window_rows - place % window_rows, order.row_count - place)
                    window_stop = positions[0] + left
                room = chunk_rows - len(chunk)
                if has_windows:
                    room = min(room, len(range(positions[0], window_stop, positions.step)))
                own, positions = positions[:room], positions[room:]
                chunk += blend.rows(own)
                stretches.append(range(own.start + origin, own.stop + origin, own.step))
                count += len(own)
            if ends_batch:
                batch_ends.append(count)
        if chunk:
            yield stretches, chunk
