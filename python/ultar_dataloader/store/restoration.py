"""`Restoration`: fills local files from chunk maps, pack by pack, fetching no chunk twice."""

import contextlib
import hashlib
import os
from array import array
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from ultar_dataloader.errors import DamagedStoreError
from ultar_dataloader.store.chunk_map import ChunkMap, ChunkRange
from ultar_dataloader.store.chunker import TRACKS, Chunker
from ultar_dataloader.store.packs import KnownChunks, Packs
from ultar_dataloader.store.tracks import Descriptors, Track, TrackWriter, tracks_of
from ultar_dataloader.versions.folder import sha256_of

_WORKER_COUNT = 3
"""Each holds up to one pack in memory."""

_LARGE_BYTES = 4 << 20
"""Such a file is worth a thread, so that the disk writes it while it is hashed."""

_Want = tuple[ChunkRange, Track, int, bool]
"""Some chunks, where it goes, and whether it may be there already."""


class Restoration:
    """First `want` files, then `offer` local ones that may have their chunks, and then `run`.

    A wanted file that exists is the work of a killed run. Its chunks count if they have their
    hashes, so resuming needs no journal.
    """

    def __init__(self, packs: Packs) -> None:
        self._packs = packs
        self._wants: list[dict[int, list[_Want]]] = [defaultdict(list) for _ in TRACKS]
        """For each track, by pack."""
        self._pack_ids: set[int] = set()
        self._files: list[tuple[bytes, str, str]] = []
        self._offers: dict[bytes, tuple[Track, int]] = {}
        self._known: KnownChunks | None = None

    def want(self, path: bytes, chunk_map: ChunkMap, name: str) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            is_begun = os.fstat(descriptor).st_size > 0
            os.ftruncate(descriptor, chunk_map.size)
        finally:
            os.close(descriptor)
        self._files.append((path, chunk_map.sha256, name))
        self._pack_ids |= chunk_map.pack_ids
        tracks = tracks_of(path, chunk_map.size, chunk_map.edges)
        for track, ranges, wants in zip(tracks, chunk_map.tracks, self._wants, strict=True):
            for span, offset in ranges.with_offsets():
                wants[span.pack_id].append((span, track, offset, is_begun))

    def offer_known(self, path: bytes, chunk_map: ChunkMap) -> None:
        """A file that follows a chunk map need not be read to know its chunks."""
        if self._pack_ids.isdisjoint(chunk_map.pack_ids):
            return
        self._tables()
        for track, ranges in zip(
            tracks_of(path, chunk_map.size, chunk_map.edges), chunk_map.tracks, strict=True
        ):
            for span, start in ranges.with_offsets():
                if span.pack_id in self._pack_ids:
                    for _, digest, offset, _ in span.chunks(self._packs, start):
                        self._offers[digest] = track, offset

    def offer(self, path: bytes, size: int, edges: "array[int]") -> None:
        known, tracks = self._tables(), tracks_of(path, size, edges)
        offsets = [0 for _ in TRACKS]
        with open(path, "rb") as file:
            for batch in Chunker(file, size, edges, is_hashed=False).batches():
                for track, digest, data in batch:
                    if known.find(digest):
                        self._offers[digest] = tracks[track], offsets[track]
                    offsets[track] += len(data)

    def run(self, advance: Callable[[int], object] = lambda count: None) -> int:
        """Fill, verify and sync the files. Return the bytes of the chunks that were fetched."""
        fetched_bytes = 0
        with ThreadPoolExecutor(_WORKER_COUNT) as pool:
            try:
                # Payloads come first, since they write over the headers between them.
                for wants in self._wants:
                    counts = pool.map(self._fill, wants, wants.values())
                    for own, count in zip(wants.values(), counts, strict=True):
                        fetched_bytes += count
                        advance(sum(want[0].raw_bytes for want in own))
                shares = [self._files[i::_WORKER_COUNT] for i in range(_WORKER_COUNT)]
                list(pool.map(self._verify, shares))
            finally:
                pool.shutdown(cancel_futures=True)
        return fetched_bytes

    def _tables(self) -> KnownChunks:
        if self._known is None:
            self._packs.load(self._pack_ids)
            self._known = KnownChunks(self._packs[pack_id] for pack_id in self._pack_ids)
        return self._known

    def _fill(self, pack_id: int, wants: list[_Want]) -> int:
        pack, fetched_bytes = self._packs[pack_id], 0
        lacking: dict[int, list[tuple[Track, int]]] = defaultdict(list)
        with (
            contextlib.closing(TrackWriter()) as targets,
            contextlib.closing(Descriptors(os.O_RDONLY)) as sources,
        ):
            for span, track, start, is_begun in wants:
                for index, digest, offset, size in span.chunks(self._packs, start):
                    if is_begun and _find(targets.files, (track, offset), size, digest):
                        continue
                    if data := _find(sources, self._offers.get(digest), size, digest):
                        targets.write(track, offset, data)
                    else:
                        lacking[index].append((track, offset))
            for index, stored in self._packs.fetch(pack, lacking):
                # The whole file's hash follows.
                raw = self._packs.unpack(pack, index, stored, is_hashed=False)
                fetched_bytes += len(stored)
                for track, offset in lacking[index]:
                    targets.write(track, offset, raw)
            targets.flush()
        return fetched_bytes

    def _verify(self, files: list[tuple[bytes, str, str]]) -> None:
        for path, sha256, name in files:
            with open(path, "rb") as file:
                found = _synced_hash(file)
            if found != sha256:
                os.unlink(path)
                raise DamagedStoreError._about(
                    str(self._packs.store),
                    f"the chunks of {name!r} do not add up to its hash",
                    "try again, and if it stays so, push the version to a new store",
                )


def _synced_hash(file: BinaryIO) -> str:
    if os.fstat(file.fileno()).st_size < _LARGE_BYTES:
        os.fsync(file.fileno())
        return sha256_of(file)
    with ThreadPoolExecutor(1) as thread:
        syncing = thread.submit(os.fsync, file.fileno())
        found = sha256_of(file)
        syncing.result()
    return found


def _find(
    files: Descriptors, place: tuple[Track, int] | None, size: int, digest: bytes
) -> bytes | None:
    """A chunk, if it really is at that place."""
    try:
        data = place[0].read(files, place[1], size) if place else None
    except OSError:
        return None
    return data if data and hashlib.sha256(data).digest() == digest else None
