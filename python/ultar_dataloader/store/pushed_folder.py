"""`PushedFolder`: what a push knows of its folder's files without reading them."""

import errno
import functools
import os
from collections.abc import Mapping

from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.versions.folder import Folder, is_known_to_have
from ultar_dataloader.versions.record import File


class PushedFolder(Folder):
    def __init__(self, path: bytes, storage: Storage) -> None:
        super().__init__(Inputs([path], None, storage), path)
        self.hashes: dict[str, str] = {}
        """The SHA-256 of each file that has been read."""

    def has_key_index(self) -> bool:
        beside = self.root.absolute() / "ultar.keys"
        cached = os.path.normpath(self.inputs.storage.index_cache + b"/" + beside.path)
        try:
            return os.path.exists(cached) or beside.exists()
        except PermissionError:
            return False

    def may_hold(self, name: str, file: File) -> bool:
        """An object is then read as this has seen it, or not at all."""
        try:
            now = self.look_at(name)
        except OSError as error:
            # The version may have been made on a file system that takes longer names.
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                return False
            raise
        if now.size != file.size or not file.content.startswith("sha256:"):
            return bool(now.is_same(file))
        if name in self.hashes:
            return file.may_have_hash(self.hashes[name])
        known = self._latest.get(name)
        if known and not now.content and now.is_same(known):
            return known.content == file.content
        return True

    def surely_holds(self, name: str, file: File) -> bool:
        """Only the hashes of local files are remembered."""
        return not self.root.is_remote and is_known_to_have(self.root / name, file.content)

    @functools.cached_property
    def _latest(self) -> Mapping[str, File]:
        return self.history.version(self.history.latest).files
