"""`Restoration`: fills local files from chunk maps, pack by pack, fetching no chunk twice."""

import contextlib
import functools
import hashlib
import os
from array import array
from collections import defaultdict

from ultar_dataloader.errors import DamagedStoreError
from ultar_dataloader.store.chunk_map import ChunkMap, ChunkRange
from ultar_dataloader.store.chunker import TRACKS, Chunker
from ultar_dataloader.store.packs import KnownChunks, Packs
from ultar_dataloader.store.tracks import Track, TrackFile, tracks_of
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.versions.folder import Advance, sha256_of

_WORKER_COUNT = 3
"""Each holds up to one pack in memory."""

_Target = tuple[bytes, str, str]
"""A file's path, its SHA-256, and its name in the version."""

_Want = tuple[ChunkRange, Track, int, bool]
"""Some chunks, where they go, and whether they may be there already."""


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
        self._files: list[_Target] = []
        self._offers: dict[bytes, tuple[Track, int]] = {}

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
        for track, span, offset in chunk_map.ranges():
            self._wants[track][span.pack_id].append((span, tracks[track], offset, is_begun))

    def offer_known(self, path: bytes, chunk_map: ChunkMap) -> None:
        """A file that follows a chunk map need not be read to know its chunks."""
        if self._pack_ids.isdisjoint(chunk_map.pack_ids):
            return
        self._packs.load(self._pack_ids)
        tracks = tracks_of(path, chunk_map.size, chunk_map.edges)
        for track, span, start in chunk_map.ranges():
            if span.pack_id in self._pack_ids:
                for _, digest, offset, _ in span.chunks(self._packs, start):
                    self._offers[digest] = tracks[track], offset

    def offer(self, path: bytes, size: int, edges: "array[int]") -> None:
        known, tracks = self._known, tracks_of(path, size, edges)
        offsets = [0 for _ in TRACKS]
        with open(path, "rb") as file:
            for batch in Chunker(file, size, edges, is_hashed=False).batches():
                for track, digest, data in batch:
                    if known.find(digest):
                        self._offers[digest] = tracks[track], offsets[track]
                    offsets[track] += len(data)

    def run(self, advance: Advance = int) -> int:
        """Fill, verify and sync the files. Return the bytes of the chunks that were fetched."""
        fetched_bytes = 0
        with Threads(_WORKER_COUNT) as pool:
            # Payloads come first, since they write over the headers between them.
            for wants in self._wants:
                counts = pool.map(self._fill, wants, wants.values())
                for own, count in zip(wants.values(), counts, strict=True):
                    fetched_bytes += count
                    advance(sum(want[0].raw_bytes for want in own))
            shares = [self._files[i::_WORKER_COUNT] for i in range(_WORKER_COUNT)]
            # The disk writes the files while they are hashed.
            with Threads(_WORKER_COUNT) as syncer:
                synced = syncer.map(_sync, shares)
                list(pool.map(self._verify, shares))
                list(synced)
        return fetched_bytes

    @functools.cached_property
    def _known(self) -> KnownChunks:
        self._packs.load(self._pack_ids)
        return KnownChunks(self._packs[pack_id] for pack_id in self._pack_ids)

    def _fill(self, pack_id: int, wants: list[_Want]) -> int:
        pack, fetched_bytes = self._packs[pack_id], 0
        lacking: dict[int, list[tuple[Track, int]]] = defaultdict(list)
        with (
            contextlib.closing(TrackFile(is_writable=True)) as targets,
            contextlib.closing(TrackFile(is_writable=False)) as sources,
        ):
            for span, track, start, is_begun in wants:
                for index, digest, offset, size in span.chunks(self._packs, start):
                    if is_begun and _find(targets, (track, offset), size, digest):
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
        return fetched_bytes

    def _verify(self, files: list[_Target]) -> None:
        for path, sha256, name in files:
            with open(path, "rb") as file:
                found = sha256_of(file)
            if found != sha256:
                os.unlink(path)
                raise DamagedStoreError._about(
                    str(self._packs.store),
                    f"the chunks of {name!r} do not add up to its hash",
                    "try again, and if it stays so, push the version to a new store",
                )


def _sync(files: list[_Target]) -> None:
    for path, _, _ in files:
        with open(path, "rb") as file:
            os.fsync(file.fileno())


def _find(
    file: TrackFile, place: tuple[Track, int] | None, size: int, digest: bytes
) -> bytes | None:
    """A chunk, if it really is at that place."""
    try:
        data = file.read(*place, size) if place else None
    except OSError:
        return None
    return data if data and hashlib.sha256(data).digest() == digest else None
