"""`Restoration`: fills local files from recipes, pack by pack, fetching no chunk twice."""

import contextlib
import hashlib
import os
from array import array
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from ultar_dataloader.errors import DamagedStoreError
from ultar_dataloader.store.cutting import LANES, Cutting
from ultar_dataloader.store.known import KnownChunks
from ultar_dataloader.store.lanes import Descriptors, Lane, LaneWriter, lanes_of
from ultar_dataloader.store.packs import Packs
from ultar_dataloader.store.recipes import Recipe, Run
from ultar_dataloader.versions.folder import sha256_of

_WORKER_COUNT = 3
"""Each holds up to one pack in memory."""

_LARGE_BYTES = 4 << 20
"""Such a file is worth a thread, so that the disk writes it while it is hashed."""

_Want = tuple[Run, Lane, int, bool]
"""A run, where it goes, and whether it may be there already."""


class Restoration:
    """First `want` files, then `offer` local ones that may have their chunks, and then `run`.

    A wanted file that exists is the work of a killed run. Its chunks count if they have their
    hashes, so resuming needs no journal.
    """

    def __init__(self, packs: Packs) -> None:
        self._packs = packs
        self._wants: list[dict[int, list[_Want]]] = [defaultdict(list) for _ in LANES]
        """For each lane, by pack."""
        self._pack_ids: set[int] = set()
        self._files: list[tuple[bytes, str, str]] = []
        self._offers: dict[bytes, tuple[Lane, int]] = {}
        self._known: KnownChunks | None = None

    def want(self, path: bytes, recipe: Recipe, name: str) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            is_begun = os.fstat(descriptor).st_size > 0
            os.ftruncate(descriptor, recipe.size)
        finally:
            os.close(descriptor)
        self._files.append((path, recipe.sha256, name))
        self._pack_ids |= recipe.pack_ids
        lanes = lanes_of(path, recipe.size, recipe.edges)
        for lane, runs, wants in zip(lanes, recipe.lanes, self._wants, strict=True):
            for run, offset in runs.with_offsets():
                wants[run.pack_id].append((run, lane, offset, is_begun))

    def offer_known(self, path: bytes, recipe: Recipe) -> None:
        """A file that follows a recipe need not be read to know its chunks."""
        if self._pack_ids.isdisjoint(recipe.pack_ids):
            return
        self._tables()
        for lane, runs in zip(lanes_of(path, recipe.size, recipe.edges), recipe.lanes, strict=True):
            for run, start in runs.with_offsets():
                if run.pack_id in self._pack_ids:
                    for _, digest, offset, _ in run.chunks(self._packs, start):
                        self._offers[digest] = lane, offset

    def offer(self, path: bytes, size: int, edges: "array[int]") -> None:
        known, lanes = self._tables(), lanes_of(path, size, edges)
        offsets = [0 for _ in LANES]
        with open(path, "rb") as file:
            for batch in Cutting(file, size, edges, is_hashed=False).batches():
                for lane, digest, data in batch:
                    if known.find(digest):
                        self._offers[digest] = lanes[lane], offsets[lane]
                    offsets[lane] += len(data)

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
        lacking: dict[int, list[tuple[Lane, int]]] = defaultdict(list)
        with (
            contextlib.closing(LaneWriter()) as targets,
            contextlib.closing(Descriptors(os.O_RDONLY)) as sources,
        ):
            for run, lane, start, is_begun in wants:
                for index, digest, offset, size in run.chunks(self._packs, start):
                    if is_begun and _find(targets.files, (lane, offset), size, digest):
                        continue
                    if data := _find(sources, self._offers.get(digest), size, digest):
                        targets.write(lane, offset, data)
                    else:
                        lacking[index].append((lane, offset))
            for index, stored in self._packs.fetch(pack, lacking):
                # The whole file's hash follows.
                raw = self._packs.unpack(pack, index, stored, is_hashed=False)
                fetched_bytes += len(stored)
                for lane, offset in lacking[index]:
                    targets.write(lane, offset, raw)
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
    files: Descriptors, place: tuple[Lane, int] | None, size: int, digest: bytes
) -> bytes | None:
    """A chunk, if it really is at that place."""
    try:
        data = place[0].read(files, place[1], size) if place else None
    except OSError:
        return None
    return data if data and hashlib.sha256(data).digest() == digest else None
