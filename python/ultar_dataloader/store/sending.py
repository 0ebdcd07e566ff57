"""`Sender`: puts a file's unknown chunks into packs, and says where all its chunks are."""

import contextlib
from collections.abc import Callable

import zstandard

from ultar_dataloader.store.cutting import LANES, Cutting
from ultar_dataloader.store.known import KnownChunks
from ultar_dataloader.store.packing import Packer
from ultar_dataloader.store.packs import Pack
from ultar_dataloader.store.recipes import Runs

_TINY_BYTES = 64
"""Such a chunk is not worth a read of its own, nor compressing."""

_REPEATS_MAX = 4
"""So many tiny chunks after a new one are stored again, which keeps a row's label beside it."""

_SAMPLE_BYTES = 2048

_DENSE_COUNT_MIN, _DENSE_STEP = 64, 7
"""After so many large chunks in a row that do not shrink, as in media, only a few are tried."""

_SHARE_MAX = 0.9
"""A chunk that shrinks less is not worth decompressing in every epoch."""


class Sender:
    def __init__(
        self, packer: Packer, known: KnownChunks, advance: Callable[[int], object]
    ) -> None:
        self._packer = packer
        self._known = known
        self._advance = advance
        self._compress = zstandard.ZstdCompressor(level=3).compress
        self._try = zstandard.ZstdCompressor(level=1).compress
        self._last: list[tuple[Pack, int] | None] = [None for _ in LANES]
        self._repeat_count = 0
        self._dense_counts = [0 for _ in LANES]

    def send(self, cutting: Cutting) -> list[Runs]:
        """Return the runs of each lane."""
        lanes = [Runs() for _ in LANES]
        with contextlib.closing(cutting.batches()) as batches:
            for batch in batches:
                for lane, digest, data in batch:
                    pack, index = self._last[lane] = self._place(lane, digest, data)
                    lanes[lane].add(pack.id, index, len(data))
                self._advance(sum(len(chunk[2]) for chunk in batch))
        return lanes

    def _place(self, lane: int, digest: bytes, data: memoryview) -> tuple[Pack, int]:
        # Of several copies, the one that continues the run is best.
        if (last := self._last[lane]) and last[0].has(last[1] + 1, digest):
            self._repeat_count = 0
            return last[0], last[1] + 1
        if found := self._known.find(digest):
            if len(data) > _TINY_BYTES or not self._repeat_count:
                self._repeat_count = 0
                return found
            self._repeat_count -= 1
            return self._packer.add(lane, digest, data, len(data))
        place = self._packer.add(lane, digest, self._stored(lane, data), len(data))
        self._known.add(digest, *place)
        self._repeat_count = _REPEATS_MAX
        return place

    def _stored(self, lane: int, data: memoryview) -> bytes | memoryview:
        if len(data) <= _TINY_BYTES:
            return data
        if len(data) > 4 * _SAMPLE_BYTES:
            self._dense_counts[lane] = count = self._dense_counts[lane] + 1
            if count > _DENSE_COUNT_MIN and count % _DENSE_STEP:
                return data
            if len(self._try(data[len(data) // 2 :][:_SAMPLE_BYTES])) >= _SAMPLE_BYTES:
                return data
            self._dense_counts[lane] = 0
        frame = self._compress(data)
        return frame if len(frame) <= _SHARE_MAX * len(data) else data
