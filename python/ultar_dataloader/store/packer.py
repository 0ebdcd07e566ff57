"""`Packer` gathers chunks into new packs, and `Deduplicator` gives it those that a store lacks."""

import contextlib
from collections import deque
from concurrent.futures import Future
from typing import Any, BinaryIO, NamedTuple, Self

import zstandard

from ultar_dataloader._core import chunk_check
from ultar_dataloader.store.chunk_map import ChunkRanges
from ultar_dataloader.store.chunker import TRACKS, Chunker
from ultar_dataloader.store.packs import ENTRY, KnownChunks, Pack, Packs, new_pack, pack_name
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.versions.folder import Advance

PACK_BYTES = 32 << 20
"""A gigabyte then costs 30 requests, and a killed push loses little."""

_CHUNK_COUNT_MAX = 1 << 18
"""Bounds the table of a pack of tiny chunks."""

_FINISHING_MAX = 2

_TINY_BYTES = 64
"""Such a chunk is not worth a read of its own, nor compressing."""

_REPEATS_MAX = 4
"""So many tiny chunks after a new one are stored again, which keeps a row's label beside it."""

_SAMPLE_BYTES = 2048

_DENSE_COUNT_MIN, _DENSE_STEP = 64, 7
"""After so many large chunks in a row that do not shrink, as in media, only a few are tried."""

_SHARE_MAX = 0.9
"""A chunk that shrinks less is not worth decompressing in every epoch."""


class _Open(NamedTuple):
    pack: Pack
    file: BinaryIO
    finish: contextlib.ExitStack


class Packer:
    """Each track fills packs of its own, so that payloads lie side by side without their headers.

    Open packs are files, not memory. All are in the store once the `with` block has ended.
    """

    def __init__(self, packs: Packs) -> None:
        self.written_bytes = 0
        self._packs = packs
        self._open: dict[int, _Open] = {}
        self._filled: dict[int, int] = {}
        self._pool = Threads(_FINISHING_MAX)
        self._finishing: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        with contextlib.ExitStack() as unfinished, self._pool:
            try:
                if failure[1] is not None:
                    raise failure[1]
                for track in list(self._open):
                    self._finish(track)
                for future in self._finishing:
                    future.result()
            finally:
                for each in self._open.values():
                    unfinished.push(each.finish)

    def add(
        self, track: int, digest: bytes, stored: bytes | memoryview, raw_size: int
    ) -> tuple[Pack, int]:
        """Return the chunk's pack, and its index there."""
        pack, file, _ = self._open.get(track) or self._start(track)
        index = len(pack)
        file.write(stored)
        pack.entries += ENTRY.pack(digest, len(stored), raw_size, chunk_check(stored))
        self._filled[track] += len(stored)
        if self._filled[track] >= PACK_BYTES or index + 1 == _CHUNK_COUNT_MAX:
            self._finish(track)
        return pack, index

    def _start(self, track: int) -> _Open:
        pack, finish = new_pack(), contextlib.ExitStack()
        file = finish.enter_context(self._packs.store.writing(pack_name(pack.id)))
        self._open[track], self._filled[track] = _Open(pack, file, finish), 0
        return self._open[track]

    def _finish(self, track: int) -> None:
        while len(self._finishing) >= _FINISHING_MAX:
            self._finishing.popleft().result()
        pack, file, finish = self._open[track]
        size = self._filled[track] + file.write(pack.tail())
        pack.entries = bytes(pack.entries)
        self._packs.loaded[pack.id], self._packs.sizes[pack.id] = pack, size
        self.written_bytes += size
        self._finishing.append(self._pool.submit(finish.close))
        del self._open[track]


class Deduplicator:
    """Puts a file's unknown chunks into packs, and says where all its chunks are."""

    def __init__(self, packer: Packer, known: KnownChunks, advance: Advance) -> None:
        self._packer = packer
        self._known = known
        self._advance = advance
        self._compress = zstandard.ZstdCompressor(level=3).compress
        self._try = zstandard.ZstdCompressor(level=1).compress
        self._last: list[tuple[Pack, int] | None] = [None for _ in TRACKS]
        self._repeat_count = 0
        self._dense_counts = [0 for _ in TRACKS]

    def send(self, chunker: Chunker) -> list[ChunkRanges]:
        """Return the ranges of each track."""
        tracks = [ChunkRanges() for _ in TRACKS]
        with contextlib.closing(chunker.batches()) as batches:
            for batch in batches:
                for track, digest, data in batch:
                    pack, index = self._last[track] = self._place(track, digest, data)
                    tracks[track].add(pack.id, index, len(data))
                self._advance(sum(len(chunk[2]) for chunk in batch))
        return tracks

    def _place(self, track: int, digest: bytes, data: memoryview) -> tuple[Pack, int]:
        # Of several copies, the one that continues the range is best.
        if (last := self._last[track]) and last[0].has(last[1] + 1, digest):
            self._repeat_count = 0
            return last[0], last[1] + 1
        if found := self._known.find(digest):
            if len(data) > _TINY_BYTES or not self._repeat_count:
                self._repeat_count = 0
                return found
            self._repeat_count -= 1
            return self._packer.add(track, digest, data, len(data))
        place = self._packer.add(track, digest, self._stored(track, data), len(data))
        self._known.add(digest, *place)
        self._repeat_count = _REPEATS_MAX
        return place

    def _stored(self, track: int, data: memoryview) -> bytes | memoryview:
        if len(data) <= _TINY_BYTES:
            return data
        if len(data) > 4 * _SAMPLE_BYTES:
            self._dense_counts[track] = count = self._dense_counts[track] + 1
            if count > _DENSE_COUNT_MIN and count % _DENSE_STEP:
                return data
            if len(self._try(data[len(data) // 2 :][:_SAMPLE_BYTES])) >= _SAMPLE_BYTES:
                return data
            self._dense_counts[track] = 0
        frame = self._compress(data)
        return frame if len(frame) <= _SHARE_MAX * len(data) else data
