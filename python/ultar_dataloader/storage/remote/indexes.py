"""Reads Ultar's own files from a store: in chunks, since the engine asks for a few KB at a time.

They have checksums, and any rank may write them again, so they are not pinned as shards are.
"""

import os
import threading

from cachetools import LRUCache

from ultar_dataloader._core import is_ours
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.object_version import ObjectVersion, Span
from ultar_dataloader.storage.remote.objects import Objects

_CHUNK_BYTES = 64 << 10
"""Some 2,500 rows. It costs little more than the request."""

_CHUNK_COUNT_MAX = 512
_CHUNKED_BYTES_MAX = 4 * _CHUNK_BYTES
"""A longer read is worth a request of its own."""

_LISTS = ("/ultar.manifest", "/ultar.keys")


def is_index(url: str) -> bool:
    return is_ours(os.fsencode(url.rpartition("/")[2]))


class Indexes:
    def __init__(self, objects: Objects, versions: dict[str, ObjectVersion]) -> None:
        self.versions = versions
        """As last seen."""
        self._objects = objects
        self._chunks: LRUCache[tuple[str, ObjectVersion, int], bytes] = LRUCache(_CHUNK_COUNT_MAX)
        self._lock = threading.Lock()
        # Neighbouring blocks are asked for at once, and should share one request.
        self._loading = [threading.Lock() for _ in range(1024)]

    def look_up(self, url: str, errand: Errand) -> ObjectVersion:
        known = None if url.endswith(_LISTS) else self.versions.get(url)
        return known or self._fetch_chunk(url, 0, errand)[1]

    def read(self, url: str, span: Span, errand: Errand) -> bytes | memoryview:
        version = self.versions.get(url) or self.look_up(url, errand)
        offset, stop = span[0], min(sum(span), version.size)
        if stop - offset > _CHUNKED_BYTES_MAX:
            data, found = self._objects.fetch(url, (offset, stop - offset), errand, pinned=None)
            self._note(url, version, found)
            return data
        numbers = range(offset // _CHUNK_BYTES, -(-stop // _CHUNK_BYTES))
        data = memoryview(b"".join(self._chunk(url, number, errand) for number in numbers))
        return data[offset % _CHUNK_BYTES :][: max(0, stop - offset)]

    def _chunk(self, url: str, number: int, errand: Errand) -> bytes:
        cache = self._objects.cache
        with self._loading[hash((url, number)) % len(self._loading)]:
            version = self.versions.get(url) or self.look_up(url, errand)
            with self._lock:
                if (chunk := self._chunks.get((url, version, number))) is not None:
                    return chunk
            span = number * _CHUNK_BYTES, min(_CHUNK_BYTES, version.size - number * _CHUNK_BYTES)
            if cache and (data := cache.get(self._objects.cache_id(url, version), [span])[0]):
                return self._keep(url, version, number, bytes(data))
            return self._fetch_chunk(url, number, errand, expected=version)[0]

    def _fetch_chunk(
        self, url: str, number: int, errand: Errand, *, expected: ObjectVersion | None = None
    ) -> tuple[bytes, ObjectVersion]:
        offset = number * _CHUNK_BYTES
        data, version = self._objects.fetch(url, (offset, _CHUNK_BYTES), errand, pinned=None)
        self._note(url, expected, version)
        if self._objects.cache and data:
            self._objects.cache.put(self._objects.cache_id(url, version), [(offset, data)])
        return self._keep(url, version, number, bytes(data)), version

    def _note(self, url: str, expected: ObjectVersion | None, found: ObjectVersion) -> None:
        self.versions[url] = found
        if expected and found.size != expected.size:
            raise faults.error_of(faults.REPLACED, url)

    def _keep(self, url: str, version: ObjectVersion, number: int, chunk: bytes) -> bytes:
        with self._lock:
            self._chunks[url, version, number] = chunk
        return chunk
