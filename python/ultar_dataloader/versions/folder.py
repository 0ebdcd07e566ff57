"""`Folder`: a dataset's folder, local or remote, and what versions keep under its `.ultar/`."""

import contextlib
import hashlib
import io
import os
import shutil
import stat
from typing import Any, BinaryIO

from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import HISTORY, OVERLAYS
from ultar_dataloader.storage.files import Files
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.atomic import replacing
from ultar_dataloader.util.cache import cache_folder, computed_before, computed_once
from ultar_dataloader.versions.history import History
from ultar_dataloader.versions.record import File, damaged

PURGING = ".ultar/purging/"
"""The notes of a purge that has not ended."""

_BLOCK_BYTES = 1 << 20
_HASHES = b"hashes"


class Folder:
    """`inputs` names the folder, unless only its history and overlays are needed."""

    def __init__(self, inputs: Inputs, path: bytes | None = None) -> None:
        self.inputs = inputs
        self.label = os.fsdecode(path or inputs.paths[0])
        self.top = os.path.join(path or inputs.paths[0], b"")
        self.is_remote = is_url(self.top)
        self.files = Files(inputs.storage)
        self.history = History(self.top + HISTORY, self.files)
        is_file = self.top.lower().endswith(b".tar/")
        is_folder = not is_file if self.is_remote else os.path.isdir(self.top)
        if not path and (len(inputs.paths) > 1 or not is_folder):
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
            path = fetched_overlay(name)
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

    def purging_notes(self) -> list[bytes]:
        try:
            return [x for x in self.files.names(self.path(PURGING)) if not x.startswith(b".")]
        except (FileNotFoundError, NotADirectoryError):
            return []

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


def look_at(files: Files, path: bytes) -> File:
    """A file as it is now, or an object as reads will get it. A local file's content is empty."""
    if is_url(path):
        version = files.pinned(path)
        return File(version.size, f"etag:{version.tag}")
    status = os.stat(path)
    return File(
        status.st_size if stat.S_ISREG(status.st_mode) else -1, "", mtime_ns=status.st_mtime_ns
    )


def sha256_of(file: Any) -> str:
    """Hash a whole file, and go back to its start."""
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    file.seek(0)
    return digest


def content_of(path: bytes) -> str:
    with open(path, "rb") as file:
        return f"sha256:{sha256_of(file)}"


def remembered_content(files: Files, path: bytes) -> str:
    """`content_of`, once for as long as the file keeps its ctime, which nobody can set."""
    return computed_once(
        _HASHES, files.stamp(path), lambda: content_of(path).encode(), bytes.decode
    )


def is_known_to_have(files: Files, path: bytes, content: str) -> bool:
    """Whether this machine has found that in a local file, which has not been touched since."""
    return computed_before(_HASHES, files.stamp(path)) == content.encode()


def fetched_overlay(name: str) -> bytes:
    """Where a remote overlay's file is kept. Names are hashes, so all datasets share one folder."""
    return os.path.join(cache_folder(b"overlays"), os.fsencode(os.path.basename(name)))
