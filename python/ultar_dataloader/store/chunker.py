"""`Chunker`: cuts a file in two tracks: each payload by itself, and all the rest as one stream."""

import hashlib
from array import array
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, TypeVar

from ultar_dataloader._core import cut

PAYLOAD, REST = TRACKS = range(2)

Chunk = tuple[int, bytes, memoryview]
"""Its track, its SHA-256 and its bytes."""

_BLOCK_BYTES = 4 << 20
_UNCUT_BYTES_MAX = 8 << 10
"""The least size of a chunk that is not a payload's last."""

_REST_BYTES = 1 << 20
_AHEAD_COUNT = 2

_Item = TypeVar("_Item")


def whole(size: int) -> "array[int]":
    """The edges of a file that is not a shard."""
    return array("Q", [0, size] if size else [])


class Chunker:
    """One pass over a file, in three threads if it is long.

    `edges` are where the payloads start and stop, in turn. Afterwards, `sha256` and `read_bytes`
    tell what the file really held; the first only if it `is_hashed`.
    """

    def __init__(self, file: BinaryIO, size: int, edges: "array[int]", *, is_hashed: bool) -> None:
        self.read_bytes = 0
        self._file = file
        self._size = size
        self._edges = edges
        self._is_hashed = is_hashed
        self._hash = hashlib.sha256()

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def batches(self) -> Generator[list[Chunk], None, None]:
        """Close it before the file."""
        if self._size <= _BLOCK_BYTES:
            yield from self._cut(self._read())
            return
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as cutter:
            yield from _ahead(cutter, self._cut(_ahead(reader, self._read())))

    def _read(self) -> Iterator[bytes]:
        # A byte more shows that the file has grown.
        while block := self._file.read(min(_BLOCK_BYTES, self._size + 1 - self.read_bytes)):
            if self._is_hashed:
                self._hash.update(block)
            self.read_bytes += len(block)
            yield block

    def _cut(self, blocks: Iterable[bytes]) -> Iterator[list[Chunk]]:
        edges = iter(self._edges)
        beyond = self._size + 2
        edge, is_payload = next(edges, beyond), False
        offset, carried, rest = 0, b"", bytearray()
        for block in blocks:
            view = memoryview(block)
            batch: list[Chunk] = []
            while view:
                part, view = view[: edge - offset], view[edge - offset :]
                offset += len(part)
                if is_payload:
                    data = memoryview(carried + part) if carried else part
                    carried = _take(batch, PAYLOAD, data, is_last=offset == edge)
                else:
                    rest += part
                if offset == edge:
                    edge, is_payload = next(edges, beyond), not is_payload
            if len(rest) >= _REST_BYTES:
                rest = bytearray(_take(batch, REST, memoryview(rest), is_last=False))
            yield batch
        batch = []
        _take(batch, REST, memoryview(rest), is_last=True)
        yield batch


def _take(batch: list[Chunk], track: int, data: memoryview, *, is_last: bool) -> bytes:
    """Add the chunks that end within the data, and return what is left."""
    if not data:
        return b""
    is_single = is_last and len(data) <= _UNCUT_BYTES_MAX
    start = 0
    for end in (len(data),) if is_single else cut(data, is_last=is_last):
        chunk = data[start:end]
        batch.append((track, hashlib.sha256(chunk).digest(), chunk))
        start = end
    return bytes(data[start:])


def _ahead(thread: ThreadPoolExecutor, items: Iterator[_Item]) -> Iterator[_Item]:
    def step() -> _Item | None:
        return next(items, None)

    coming = deque(thread.submit(step) for _ in range(_AHEAD_COUNT))
    while (item := coming.popleft().result()) is not None:
        coming.append(thread.submit(step))
        yield item
