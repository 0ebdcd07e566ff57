"""Operations on objects. Every read of a shard is pinned to the version that was seen first."""

import errno
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

from ultar_dataloader.storage.disk_cache import DiskCache
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Client, Errand, TransientError
from ultar_dataloader.storage.remote.versions import Version
from ultar_dataloader.storage.settings import Settings
from ultar_dataloader.storage.urls import WEB, Place

Span = tuple[int, int]
"""An offset and a size."""

_DOWNLOAD_BYTES = 16 << 20
_UPLOAD_BYTES = 16 << 20


class Objects:
    """It belongs to one process, but `pins` outlive a fork or a pickle. Failures are `OSError`s."""

    def __init__(self, settings: Settings, client: Client, pins: dict[str, Version]) -> None:
        self.client = client
        self.pins = pins
        self.cache = None
        if settings.cache_dir is not None:
            self.cache = DiskCache(settings.cache_dir, settings.cache_bytes)
        self._place = settings.place

    def stamp(self, url: str, version: Version) -> int:
        """Takes the place of an mtime. It stays the same when a bucket is reached another way."""
        identity = self.client.stores.secrets.of(url).identity
        return int.from_bytes(version.digest(identity)[:8], "little")

    def cache_id(self, url: str, version: Version) -> bytes:
        return version.digest(self._place, url, self.client.stores.secrets.of(url).identity)

    def pin(self, url: str, errand: Errand) -> Version:
        return self.pins.get(url) or self.pins.setdefault(url, self.look_up(url, errand))

    def look_up(self, url: str, errand: Errand) -> Version:
        scheme, _, path = Place.of(url)
        if not path:
            raise faults.error_of(faults.ABSENT, url)
        # A signature holds for one method, and a web server's HEAD may lack the size.
        if scheme in WEB and self.client.stores.secrets.of(url).query:
            return self.fetch(url, (0, 1), errand, pinned=None)[1]
        try:
            return Version.of(self.client.request(url, errand, lambda x, *at: x.head(*at)))
        except OSError as error:
            if error.errno != errno.EIO:
                raise
        return self.fetch(url, (0, 1), errand, pinned=None)[1]

    def fetch(
        self, url: str, span: Span, errand: Errand, *, pinned: Version | None
    ) -> tuple[memoryview, Version]:
        """One ranged request. It gives fewer bytes only where the object ends."""
        offset, size = span
        options: dict[str, Any] = {"range": (offset, offset + size)}
        if pinned and pinned.is_strong:
            options["if_match"] = f'"{pinned.tag}"'

        def attempt(library: Any, store: Any, path: str) -> tuple[memoryview, Version]:
            result = library.get(store, path, options=options)
            version = Version.of(result.meta)
            # Not every server heeds If-Match.
            if pinned and not version.is_same(pinned):
                raise faults.error_of(faults.REPLACED, url)
            data = memoryview(result.bytes())
            errand.answer.fetched_bytes += len(data)
            if len(data) != min(size, version.size - offset):
                raise TransientError
            return data, version

        try:
            return self.client.request(url, errand, attempt)
        except OSError as error:
            if error.errno not in (errno.ERANGE, errno.ESPIPE):
                raise
            # No range of an empty object exists, and some servers send it whole.
            version = Version.of(self.client.request(url, errand, lambda x, *at: x.head(*at)))
            if pinned and not version.is_same(pinned):
                raise faults.error_of(faults.REPLACED, url) from None
            if offset < version.size:
                raise
            return memoryview(b""), version

    def read(self, url: str, span: Span, parts: Sequence[Span], errand: Errand) -> Any:
        """Return a span of a shard. With a cache, only its `parts` are sure to be filled."""
        version = self.pin(url, errand)
        offset, size = span[0], min(span[1], version.size - span[0])
        if size <= 0:
            return b""
        if not (self.cache and parts):
            return self.fetch(url, (offset, size), errand, pinned=version)[0]

        parts = sorted({x for x in parts if offset <= x[0] < sum(x) <= offset + size})
        cache_id = self.cache_id(url, version)
        cached = self.cache.get(cache_id, parts)
        missing = [part for part, data in zip(parts, cached, strict=True) if data is None]
        errand.answer.hit_count += len(parts) - len(missing)
        pieces = [(x[0], data) for x, data in zip(parts, cached, strict=True) if data is not None]
        if missing:
            start, stop = missing[0][0], max(map(sum, missing))
            fetched, _ = self.fetch(url, (start, stop - start), errand, pinned=version)
            self.cache.put(cache_id, [(at, fetched[at - start :][:n]) for at, n in missing])
            pieces.append((start, fetched))
        if pieces and len(pieces[-1][1]) == size:
            return pieces[-1][1]
        whole = bytearray(size)
        for start, data in pieces:
            whole[start - offset : start - offset + len(data)] = data
        return whole

    def download(self, url: str, file: BinaryIO, errand: Errand) -> None:
        """Copy an object as it is now."""
        first, version = self.fetch(url, (0, _DOWNLOAD_BYTES), errand, pinned=None)
        file.write(first)
        for offset in range(_DOWNLOAD_BYTES, version.size, _DOWNLOAD_BYTES):
            file.write(self.fetch(url, (offset, _DOWNLOAD_BYTES), errand, pinned=version)[0])

    def list(self, folder: str, errand: Errand) -> dict[str, Version]:
        """Everything below a folder, by relative name."""
        scheme, _, prefix = Place.of(folder)
        if scheme in WEB:
            raise OSError(
                errno.EOPNOTSUPP,
                "a web server cannot list a folder, and this one has no ultar.manifest; give a "
                "pattern such as train-{000..127}.tar or a list, or upload the manifest",
                folder,
            )

        def attempt(library: Any, store: Any, path: str) -> dict[str, Version]:
            pages = library.list(store, path or None, chunk_size=1000)
            return {x["path"][len(prefix) :]: Version.of(x) for page in pages for x in page}

        listed = self.client.request(folder, errand, attempt)
        listed.pop("", None)
        return listed

    def put(
        self, url: str, content: bytes | str, errand: Errand, *, is_new: bool = False
    ) -> Version:
        """Write bytes, or the file at a path. With `is_new`, raise if the object exists."""
        self._check_writable(url)
        size = len(content) if isinstance(content, bytes) else os.path.getsize(content)
        options: dict[str, Any] = {"use_multipart": False, "mode": "create" if is_new else None}
        if size > 4 * _UPLOAD_BYTES and not is_new:
            part_bytes = max(_UPLOAD_BYTES, size // 9000)
            options = {"use_multipart": True, "chunk_size": part_bytes, "max_concurrency": 4}

        def attempt(library: Any, store: Any, path: str) -> Any:
            if isinstance(content, bytes):
                return library.put(store, path, content, **options)
            with open(content, "rb") as file:
                return library.put(store, path, file, **options)

        tag = self.client.request(url, errand, attempt)["e_tag"] or os.urandom(8).hex()
        return Version.of({"size": size, "e_tag": tag})

    def remove(self, url: str, errand: Errand) -> None:
        self._check_writable(url)
        self.client.request(url, errand, lambda library, *at: library.delete(*at))

    def _check_writable(self, url: str) -> None:
        if Place.of(url).scheme in WEB:
            problem = "a web server cannot be written to; choose another folder with --out-dir"
            raise OSError(errno.EACCES, problem, url)
