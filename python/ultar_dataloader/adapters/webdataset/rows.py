"""`Order` and `LaneRows`: the row at each of a source's positions, and one lane's samples."""

import contextlib
import itertools
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from ultar_dataloader._core import Loader
from ultar_dataloader._core.orders import SHUFFLES, Permutation, permute
from ultar_dataloader.adapters.webdataset.lanes import Lanes
from ultar_dataloader.adapters.webdataset.source import Source
from ultar_dataloader.order.steps import CHUNK_ROWS, Chunk
from ultar_dataloader.stream import engine
from ultar_dataloader.stream.feed import Feed
from ultar_dataloader.stream.stream import lend
from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.views.view import Numbers

_WEIGHT_STEPS = 16
"""The lightest shard's rows come this often in a pass, so that other weights need not be whole."""


class Order:
    """Each pass is a permutation of its own. With a `share`, it has only every nth row.

    Shares are padded to one size. A `part` is every nth row of the share, and is not padded.
    """

    def __init__(
        self,
        source: Source,
        seed: int,
        share: tuple[int, int] = (0, 1),
        part: tuple[int, int] = (0, 1),
    ) -> None:
        stream = source.dataset.stream(shuffle=source.is_shuffled, world_size=1)
        self.description = lend(stream, None).description
        self._share = share[0] + share[1] * part[0], share[1] * part[1]
        self._slot_count = len(source.dataset)
        self._starts: Numbers | None = None
        if source.weights is not None and len(set(source.weights)) > 1:
            self._starts = starts = self.description.reader.views[0].shard_starts()
            weights = np.asarray(source.weights, "f8")
            weights = weights / weights[weights > 0].min()
            weights *= 1 if np.allclose(weights, weights.round()) else _WEIGHT_STEPS
            self._slot_starts = np.cumsum([0, *np.diff(starts) * weights.round().astype("i8")])
            self._slot_count = int(self._slot_starts[-1])
        self.size = len(range(part[0], -(-self._slot_count // share[1]), part[1]))
        self._permutation = Permutation(self.size, seed, SHUFFLES[source.is_shuffled])

    def rows(self, positions: Numbers) -> Numbers:
        permute(self._permutation, positions, is_inverse=False)
        slots: Numbers = (self._share[0] + self._share[1] * positions) % self._slot_count
        if self._starts is None:
            return slots
        shards = np.searchsorted(self._slot_starts, slots, "right") - 1
        counts = self._starts[shards + 1] - self._starts[shards]
        rows: Numbers = self._starts[shards] + (slots - self._slot_starts[shards]) % counts
        return rows


class LaneRows:
    """Reads a lane from its `count`th position on."""

    def __init__(
        self, source: Source, order: Order, lanes: Lanes, lane: tuple[int, int], count: int
    ) -> None:
        self._source, self._order, self._lanes, self._lane = source, order, lanes, lane
        self._start = count
        self._loader: Loader | None = None

    @property
    def count(self) -> int:
        """The lane's rows that have been taken."""
        return self._start + (self._loader.rows.delivered if self._loader else 0)

    def runs(self) -> Iterator[tuple[Iterator[Any], bool]]:
        """The samples of each run of the stages, and whether they are of a whole pass."""
        lanes, period, size = self._lanes, self._period(), self._order.size
        length = lanes.length(*self._lane) if size else 0
        length = POSITION_MAX if length is None else length
        is_whole = False
        while (start := self._start) < length:
            stop = length
            if period:
                position = int(lanes.positions(start, start + 1, *self._lane)[0])
                end = position - position % period + period
                count = lanes.count_before(end, *self._lane)
                if count > start and not (lanes.loop and end >= lanes.loop.stop):
                    stop = min(length, count)
            with contextlib.closing(self._start_loader()) as loader:
                samples = itertools.chain.from_iterable(self._read(loader, start, stop))
                try:
                    yield self._source.reading.finish(samples), is_whole
                finally:
                    self._start, self._loader = self.count, None
            self._start, is_whole = stop, True

    def _period(self) -> int | None:
        """Where passes need not show, a run is so long that each lane has only full batches."""
        source, lanes = self._source, self._lanes
        if source.is_resampled or source.passes == 1:
            return None
        lane_count = lanes.world_size * lanes.worker_count
        if lane_count == 1 or source.keeps_passes or not source.is_shuffled:
            return self._order.size
        return self._order.size * lane_count * lanes.block

    def _start_loader(self) -> Loader:
        description, count = self._order.description, self._lanes.worker_count
        self._loader = engine.start(
            description,
            description.reader,
            budget_bytes=engine.stage_bytes(description, self._lanes.world_size, count),
            worker_count=count,
            epoch=1,
        )
        return self._loader

    def _read(self, loader: Loader, start: int, stop: int) -> Iterator[Any]:
        """A row that cannot be read is an error for any handler, as its whole shard may be gone."""
        reader = self._order.description.reader
        chunks = (self._chunk(x, min(x + CHUNK_ROWS, stop)) for x in range(start, stop, CHUNK_ROWS))
        feed = Feed(reader, loader, chunks, has_runs=False, has_steps=False, has_slots=False)
        while feed.has_rows():
            feed.wait()
            if failure := loader.failure():
                raise failure[0]
            yield map(reader.finish, loader.rows) if reader.needs_finish else loader.rows

    def _chunk(self, start: int, stop: int) -> Chunk:
        rows = self._order.rows(self._lanes.positions(start, stop, *self._lane))
        return Chunk((), array("Q", rows.tobytes()), ())
