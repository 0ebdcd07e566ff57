"""`Folder`: a dataset's folder, local or remote, and what versions keep under its `.ultar/`."""

import contextlib
import hashlib
import io
import os
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

from ultar_dataloader._core import Shard, Shards
from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import OVERLAYS
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import LocalLocation, Location, locate
from ultar_dataloader.util.cache import cache_folder, computed_before, computed_once
from ultar_dataloader.util.shard_names import is_archive, may_name_shard
from ultar_dataloader.versions.history import History
from ultar_dataloader.versions.record import File, damaged

Advance = Callable[[int], object]
"""It is told how many more bytes are done."""

PULLING = ".ultar/pulling/"
"""Where a pull puts files together."""

_HASHES = b"hashes"


class Folder:
    """`inputs` names the folder, unless only its history and overlays are needed."""

    def __init__(self, inputs: Inputs, path: bytes | None = None) -> None:
        self.inputs = inputs
        self.label = os.fsdecode(path or inputs.paths[0])
        self.top = os.path.join(path or inputs.paths[0], b"")
        self.root = self.locate(self.top)
        self.history = History(self.root / ".ultar")
        # A bucket has no folders, so there only the name can tell.
        is_shard = is_archive(self.top[:-1]) or may_name_shard(self.label)
        is_folder = not is_shard if self.root.is_remote else os.path.isdir(self.top)
        if not path and (len(inputs.paths) > 1 or not is_folder):
            raise VersionError(f"{self.label!r}: it is not one folder; name the dataset's folder")

    def path(self, name: str) -> bytes:
        return self.top + os.fsencode(name)

    def name(self, path: bytes) -> str:
        return os.fsdecode(path.removeprefix(self.top))

    def locate(self, path: bytes) -> Location:
        """Its indexes may lie elsewhere, and on another kind of storage."""
        return locate(path, self.inputs.storage)

    def shard_set(self, shards: Iterable[Shard]) -> ShardSet:
        return ShardSet(Shards.of(shards), fields=None, io="auto", inputs=self.inputs)

    def look_at(self, name: str) -> File:
        """A file as reads will get it. Only an object has a content without being hashed."""
        size, tag, mtime_ns = (self.root / name).stat(pinned=True)
        return File(size, f"etag:{tag}" if self.root.is_remote else "", mtime_ns=mtime_ns)

    def fetch(self, name: str) -> bytes:
        """Return a local path of one of our own files. A remote one is downloaded once."""
        location = self.root / name
        try:
            if not location.is_remote:
                location.stat()
                return location.path
            if not (copy := fetched_overlay(name)).exists():
                with location.fetched() as file:
                    if not name.startswith(OVERLAYS + sha256_of(file)[:32]):
                        raise damaged(str(location), "it fails its checksum")
                    copy.write(file)
        except OSError as error:
            cause = f"this deletion or overlay cannot be read: {error.strerror}"
            raise damaged(str(location), cause) from None
        return copy.path

    def keep(self, content: BinaryIO | bytes, suffix: str) -> tuple[str, File]:
        """Store a file of our own under the hash of its content."""
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        digest = sha256_of(file)
        name = f"{OVERLAYS}{digest[:32]}.{suffix}"
        (self.root / name).write(file)
        return name, File(file.tell(), f"sha256:{digest}")

    def purge_notes(self) -> list[Location]:
        """Those of a purge that has not ended."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return [self.purge_note(x) for x in self.purge_note("").names() if x[0] != "."]
        return []

    def purge_note(self, name: str) -> Location:
        return self.root / ".ultar/purging" / name

    def kept_index(self, facts: tuple[int, int]) -> Location:
        return self.root / f".ultar/indexes/{facts[0]}-{facts[1]:016x}.utix"

    def kept_shard(self, name: str, file: File) -> Shard:
        """One that may be gone, with the index that is kept of it."""
        assert file.facts
        return Shard(self.path(name), self.kept_index(file.facts).path, file.size, *file.facts)

    def keep_index(self, index_path: bytes, facts: tuple[int, int]) -> None:
        """Only `diff` needs it, once the shard is gone. Until then a link takes no room."""
        kept = self.kept_index(facts)
        if not kept.is_remote:
            os.makedirs(os.path.dirname(kept.path), exist_ok=True)
            with contextlib.suppress(OSError):
                os.link(index_path, kept.path)
            if kept.exists():
                return
        with self.locate(index_path).fetched() as file:
            kept.write(file)


def sha256_of(file: Any) -> str:
    """Hash a whole file, and go back to its start."""
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    file.seek(0)
    return digest


def content_of(location: Location) -> str:
    with location.fetched() as file:
        return f"sha256:{sha256_of(file)}"


def remembered_content(location: Location) -> str:
    """`content_of`, once for as long as the file keeps its ctime, which nobody can set."""
    return computed_once(
        _HASHES, location.stamp(), lambda: content_of(location).encode(), bytes.decode
    )


def is_known_to_have(location: Location, content: str) -> bool:
    """Whether this machine has found that in a file, which has not been touched since."""
    return computed_before(_HASHES, location.stamp()) == content.encode()


def fetched_overlay(name: str) -> Location:
    """Where a remote overlay's file is kept. Names are hashes, so all datasets share one folder."""
    return LocalLocation(cache_folder(b"overlays")) / os.path.basename(name)
