"""`Folder`: a dataset's folder, local or remote, and what versions keep under its `.ultar/`."""

import contextlib
import hashlib
import io
import os
import shutil
from typing import BinaryIO

from ultar_dataloader._atomic import replacing
from ultar_dataloader._cache import cache_folder
from ultar_dataloader._markers import HISTORY
from ultar_dataloader._origin import Origin
from ultar_dataloader.errors import VersionError
from ultar_dataloader.remote.files import Files
from ultar_dataloader.remote.urls import is_url
from ultar_dataloader.versions.history import History
from ultar_dataloader.versions.record import OVERLAYS, File, damaged

_BLOCK_BYTES = 1 << 20


class Folder:
    """`origin` names the folder, unless only its history and overlays are needed."""

    def __init__(self, origin: Origin, path: bytes | None = None) -> None:
        self.origin = origin
        self.label = os.fsdecode(path or origin.inputs[0])
        self.top = os.path.join(path or origin.inputs[0], b"")
        self.is_remote = is_url(self.top)
        self.files = Files(origin.storage)
        self.history = History(self.top + HISTORY, self.files)
        is_file = self.top.lower().endswith(b".tar/")
        is_folder = not is_file if self.is_remote else os.path.isdir(self.top)
        if not path and (len(origin.inputs) > 1 or not is_folder):
            raise VersionError(f"{self.label!r}: it is not one folder; name the dataset's folder")

    def path(self, name: str) -> bytes:
        return self.top + os.fsencode(name)

    def name(self, path: bytes) -> str:
        return os.fsdecode(path.removeprefix(self.top))

    def fetch(self, name: str) -> bytes:
        """Return a local path of one of our own files. A remote one is downloaded once."""
        source = self.path(name)
        try:
            if not self.is_remote:
                os.stat(source)
                return source
            path = os.path.join(cache_folder(b"overlays"), os.path.basename(source))
            if not os.path.exists(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with self.files.open(source) as file, replacing(os.fsdecode(path)) as copy:
                    if not name.startswith(OVERLAYS + sha256_of(file)[:32]):
                        raise damaged(os.fsdecode(source), "it fails its checksum")
                    shutil.copyfileobj(file, copy, _BLOCK_BYTES)
        except OSError as error:
            cause = f"this deletion or overlay cannot be read: {error.strerror}"
            raise damaged(os.fsdecode(source), cause) from None
        return path

    def keep(self, source: BinaryIO | bytes, suffix: str) -> tuple[str, File]:
        """Store a file of our own under the hash of its content."""
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        digest = sha256_of(file)
        name = f"{OVERLAYS}{digest[:32]}.{suffix}"
        with self.files.replacing(self.path(name)) as copy:
            shutil.copyfileobj(file, copy, _BLOCK_BYTES)
        return name, File(file.tell(), f"sha256:{digest}")

    def kept_index(self, facts: tuple[int, int]) -> bytes:
        return self.path(f".ultar/indexes/{facts[0]}-{facts[1]:016x}.utix")

    def keep_index(self, index_path: bytes, facts: tuple[int, int]) -> None:
        """Only `diff` needs it, once the shard is gone. Until then a link takes no room."""
        path = self.kept_index(facts)
        if not self.is_remote:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with contextlib.suppress(OSError):
                os.link(index_path, path)
            if os.path.exists(path):
                return
        with self.files.open(index_path) as file, self.files.replacing(path) as copy:
            shutil.copyfileobj(file, copy, _BLOCK_BYTES)


def sha256_of(file: BinaryIO) -> str:
    """Hash a whole file, and go back to its start."""
    hasher = hashlib.sha256()
    while block := file.read(_BLOCK_BYTES):
        hasher.update(block)
    file.seek(0)
    return hasher.hexdigest()
