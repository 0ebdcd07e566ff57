"""`Source`: the folder that is pushed, and what is known of its files without reading them."""

import errno
import os
import stat
from typing import BinaryIO

from ultar_dataloader.remote.files import Files
from ultar_dataloader.remote.storage import Storage
from ultar_dataloader.remote.urls import is_url
from ultar_dataloader.versions.history import File, Version


class Source:
    def __init__(self, folder: bytes, storage: Storage, latest: Version) -> None:
        self.folder = folder
        self.is_remote = is_url(folder)
        self._storage = storage
        self._files = Files(storage)
        self._latest = latest
        self._hashed: dict[str, str] = {}

    def path(self, name: str) -> bytes:
        return os.path.join(self.folder, os.fsencode(name))

    def open(self, name: str) -> BinaryIO:
        """An object is read as `may_hold` saw it, or not at all."""
        return self._files.open_in_place(self.path(name))

    def has_key_index(self) -> bool:
        path = self.path("ultar.keys")
        if self.is_remote:
            cached = os.path.normpath(self._storage.index_cache + b"/" + path)
            try:
                return os.path.exists(cached) or self._files.exists(path)
            except PermissionError:
                return False
        return os.path.exists(path)

    def may_hold(self, name: str, file: File) -> bool:
        try:
            size, mtime_ns, etag = self._look_at(name)
        except OSError as error:
            # The version may have been made on a file system that takes longer names.
            is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
            if is_absent or error.errno == errno.ENAMETOOLONG:
                return False
            raise
        if size != file.size:
            return False
        if not file.content.startswith("sha256:"):
            return file.content == etag
        known = self._latest.files.get(name)
        if name not in self._hashed and known and (known.size, known.mtime_ns) == (size, mtime_ns):
            return known.content == file.content
        return self._hashed.get(name, file.content) == file.content

    def note_hash(self, name: str, sha256: str) -> None:
        self._hashed[name] = f"sha256:{sha256}"

    def _look_at(self, name: str) -> tuple[int, int | None, str | None]:
        path = self.path(name)
        if not self.is_remote:
            found = os.stat(path)
            return found.st_size if stat.S_ISREG(found.st_mode) else -1, found.st_mtime_ns, None
        version = self._files.pinned(path)
        return version.size, None, f"etag:{version.tag}"
