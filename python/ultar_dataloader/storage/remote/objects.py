"""Operations on objects. Every read of a shard is pinned to the version that was seen first."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

from cachetools import LRUCache

from ultar_dataloader.storage.disk_cache import DiskCache
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.object_version import ObjectVersion, Span
from ultar_dataloader.storage.remote.servers.server import Context, Fetched, Server
from ultar_dataloader.storage.remote.servers.web import Web
from ultar_dataloader.storage.urls import FAMILIES, UrlParts

if TYPE_CHECKING:
    from ultar_dataloader.storage.remote.servers.bucket import Bucket

_DOWNLOAD_BYTES = 16 << 20


class Objects:
    """It belongs to one process, but `pins` outlive a fork or a pickle. Failures are `OSError`s.

    `opening_id` is the same wherever the same `pins` are, and differs for others.
    """

    def __init__(self, context: Context, pins: dict[str, ObjectVersion], opening_id: str) -> None:
        self.settings, self._secrets, self.client = context[:3]
        self._context = context
        # Each signed URL of Azure needs one of its own.
        self._servers: LRUCache[tuple[str, str, str], Server] = LRUCache(256)
        self._lock = threading.Lock()
        self.pins = pins
        self.cache = None
        if self.settings.cache_dir is not None:
            self.cache = DiskCache(self.settings.cache_dir, self.settings.cache_bytes)
        self._server_id = self.settings.server_id
        self._opening_id = opening_id

    def server_of(self, url: str) -> Server:
        """Wrong options raise `ValueError`."""
        scheme, host, _ = UrlParts.of(url)
        family = FAMILIES[scheme]
        key = family, host, self._secrets.of(url).query if family == "az" else ""
        with self._lock:
            if key not in self._servers:
                self._servers[key] = _new_server(family, self._context, url)
            return self._servers[key]

    def stamp(self, url: str, version: ObjectVersion) -> int:
        """Takes the place of an mtime. It stays the same when a bucket is reached another way."""
        identity = self._secrets.of(url).identity
        return int.from_bytes(version.digest(identity)[:8], "little")

    def cache_id(self, url: str, version: ObjectVersion) -> bytes:
        """If a replacement would not show, what is cached serves this opening alone."""
        own = [] if version.is_told_apart else [self._opening_id]
        return version.digest(self._server_id, url, self._secrets.of(url).identity, *own)

    def pin(self, url: str, errand: Errand) -> ObjectVersion:
        return self.pins.get(url) or self.pins.setdefault(url, self.look_up(url, errand))

    def look_up(self, url: str, errand: Errand) -> ObjectVersion:
        if not UrlParts.of(url).path:
            raise faults.error_of(faults.ABSENT, url)
        return self.server_of(url).look_up(url, errand)

    def fetch(
        self, url: str, span: Span, errand: Errand, *, pinned: ObjectVersion | None
    ) -> Fetched:
        """One ranged request. It gives fewer bytes only where the object ends."""
        return self.server_of(url).fetch(url, span, errand, pinned=pinned)

    def grant(self, url: str) -> None:
        """Let the engine make the next reads of a shard, unless they need a turn."""
        if self.client.is_unhindered(url):
            self.server_of(url).grant(url, self.pins[url])

    def read(self, url: str, span: Span, parts: Sequence[Span], errand: Errand) -> Any:
        """Return a span of a shard. With a cache, only its `parts` are sure to be filled."""
        version = self.pin(url, errand)
        offset, size = span[0], min(span[1], version.size - span[0])
        if size <= 0:
            return b""
        if not (self.cache and parts):
            return self.fetch(url, (offset, size), errand, pinned=version)[0]

        parts = sorted({x for x in parts if offset <= x[0] < sum(x) <= offset + size})
        cached = self.cache.get(self.cache_id(url, version), parts)
        missing = [part for part, data in zip(parts, cached, strict=True) if data is None]
        errand.answer.hit_count += len(parts) - len(missing)
        pieces = [(x[0], data) for x, data in zip(parts, cached, strict=True) if data is not None]
        if missing:
            start, stop = missing[0][0], max(map(sum, missing))
            fetched, _ = self.fetch(url, (start, stop - start), errand, pinned=version)
            self.keep(url, [(at, fetched[at - start :][:n]) for at, n in missing])
            pieces.append((start, fetched))
        if pieces and len(pieces[-1][1]) == size:
            return pieces[-1][1]
        whole = bytearray(size)
        for start, data in pieces:
            whole[start - offset : start - offset + len(data)] = data
        return whole

    def keep(self, url: str, members: Sequence[tuple[int, memoryview]]) -> None:
        """Put members of a pinned shard into the cache, each by its offset."""
        assert self.cache
        self.cache.put(self.cache_id(url, self.pins[url]), members)

    def download(self, url: str, file: BinaryIO, errand: Errand) -> None:
        """Copy an object as it is now."""
        first, version = self.fetch(url, (0, _DOWNLOAD_BYTES), errand, pinned=None)
        file.write(first)
        for offset in range(_DOWNLOAD_BYTES, version.size, _DOWNLOAD_BYTES):
            file.write(self.fetch(url, (offset, _DOWNLOAD_BYTES), errand, pinned=version)[0])

    def list(self, folder: str, errand: Errand) -> dict[str, ObjectVersion]:
        """Everything below a folder, by relative name."""
        return self.server_of(folder).list(folder, errand)

    def put(
        self, url: str, content: bytes | str, errand: Errand, *, is_new: bool = False
    ) -> ObjectVersion:
        """Write bytes, or the file at a path. With `is_new`, raise if the object exists."""
        return self.server_of(url).put(url, content, errand, is_new=is_new)

    def remove(self, url: str, errand: Errand) -> None:
        self.server_of(url).remove(url, errand)


def _new_server(family: str, context: Context, url: str) -> Server:
    """A cloud's libraries are imported when it is first named."""
    if family not in ("http", "hf"):
        return _buckets()[family](context, url)
    # Beside these, the same options may serve a bucket.
    for name in context.settings.config:
        if not any(bucket.has_option(name) for bucket in _buckets().values()):
            raise ValueError(
                f"storage_options= has no option {name!r}; check its spelling, or if it is a "
                'header, put it into {"headers": {...}}'
            )
    if family == "http":
        return Web(context)
    from ultar_dataloader.storage.remote.servers.hub import Hub

    return Hub(context)


def _buckets() -> dict[str, type["Bucket"]]:
    from ultar_dataloader.storage.remote.servers import azure, gcs, s3

    return {"s3": s3.S3, "gs": gcs.Gcs, "az": azure.Azure}
