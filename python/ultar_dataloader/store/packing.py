"""`Packer`: gathers chunks into new packs, and finishes those in the background."""

import contextlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple, Self

from ultar_dataloader._core import chunk_check
from ultar_dataloader.store.packs import ENTRY, Pack, Packs, new_pack, pack_name

PACK_BYTES = 32 << 20
"""A gigabyte then costs 30 requests, and a killed push loses little."""

_CHUNK_COUNT_MAX = 1 << 18
"""Bounds the table of a pack of tiny chunks."""

_FINISHING_MAX = 2


class _Open(NamedTuple):
    pack: Pack
    file: BinaryIO
    finish: contextlib.ExitStack


class Packer:
    """Each lane fills packs of its own, so that payloads lie side by side without their headers.

    Open packs are files, not memory. All are in the store once the `with` block has ended.
    """

    def __init__(self, packs: Packs) -> None:
        self.written_bytes = 0
        self._packs = packs
        self._open: dict[int, _Open] = {}
        self._filled: dict[int, int] = {}
        self._pool = ThreadPoolExecutor(_FINISHING_MAX)
        self._finishing: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        with contextlib.ExitStack() as unfinished, self._pool:
            try:
                if failure[1] is not None:
                    raise failure[1]
                for lane in list(self._open):
                    self._finish(lane)
                for future in self._finishing:
                    future.result()
            finally:
                for each in self._open.values():
                    unfinished.push(each.finish)

    def add(
        self, lane: int, digest: bytes, stored: bytes | memoryview, raw_size: int
    ) -> tuple[Pack, int]:
        """Return the chunk's pack, and its index there."""
        pack, file, _ = self._open.get(lane) or self._start(lane)
        index = len(pack)
        file.write(stored)
        pack.entries += ENTRY.pack(digest, len(stored), raw_size, chunk_check(stored))
        self._filled[lane] += len(stored)
        if self._filled[lane] >= PACK_BYTES or index + 1 == _CHUNK_COUNT_MAX:
            self._finish(lane)
        return pack, index

    def _start(self, lane: int) -> _Open:
        pack, finish = new_pack(), contextlib.ExitStack()
        file = finish.enter_context(self._packs.store.writing(pack_name(pack.id)))
        self._open[lane], self._filled[lane] = _Open(pack, file, finish), 0
        return self._open[lane]

    def _finish(self, lane: int) -> None:
        while len(self._finishing) >= _FINISHING_MAX:
            self._finishing.popleft().result()
        pack, file, finish = self._open[lane]
        size = self._filled[lane] + file.write(pack.tail())
        pack.entries = bytes(pack.entries)
        self._packs.loaded[pack.id], self._packs.sizes[pack.id] = pack, size
        self.written_bytes += size
        self._finishing.append(self._pool.submit(finish.close))
        del self._open[lane]
