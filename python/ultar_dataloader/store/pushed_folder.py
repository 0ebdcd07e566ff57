"""`PushedFolder`: what a push knows of its folder's files without reading them."""

import errno
import os
from typing import BinaryIO

from ultar_dataloader.storage.files import Files
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.versions.folder import is_known_to_have, look_at
from ultar_dataloader.versions.history import File, Version


class PushedFolder:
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
            now = look_at(self._files, self.path(name))
        except OSError as error:
            # The version may have been made on a file system that takes longer names.
            is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
            if is_absent or error.errno == errno.ENAMETOOLONG:
                return False
            raise
        if now.size != file.size or not file.content.startswith("sha256:"):
            return bool(now.is_same(file))
        known = self._latest.files.get(name)
        if name not in self._hashed and known and not self.is_remote and now.is_same(known):
            return known.content == file.content
        return self._hashed.get(name, file.content) == file.content

    def surely_holds(self, name: str, file: File) -> bool:
        return not self.is_remote and is_known_to_have(self._files, self.path(name), file.content)

    def note_hash(self, name: str, sha256: str) -> None:
        self._hashed[name] = f"sha256:{sha256}"
