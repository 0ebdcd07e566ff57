"""`Origin`: how the user has named some shards, and the way to run the indexer on them."""

import errno
import os
from dataclasses import dataclass
from typing import Any, Self

from ultar_dataloader._arguments import PathLike, Paths, optional_folder, path_list
from ultar_dataloader._core import IndexerRun
from ultar_dataloader.errors import VersionError
from ultar_dataloader.remote.files import Files
from ultar_dataloader.remote.storage import Storage
from ultar_dataloader.remote.urls import is_url

HISTORY = b".ultar/versions"
ABOVE = b".ultar.above"
"""In a remote folder, it says that one above has versions, which its listing would not show."""

STORE_MARKER = b"ultar.store"
"""The file that makes a folder a store."""

_FIRST_RECORD = HISTORY + b"/00000001"
_PROBED_MAX = 8
"""Each costs a request. Of more remote folders, only those above all shards are looked into."""


@dataclass(frozen=True)
class Origin:
    """Its URLs have no secrets, which `storage` keeps."""

    inputs: list[bytes]
    index_dir: bytes | None
    storage: Storage

    @classmethod
    def of(
        cls,
        paths: Paths,
        index_dir: "PathLike | None",
        storage: Storage,
        *,
        name: str = "index_dir",
    ) -> Self:
        folder = optional_folder(name, index_dir)
        inputs = [storage.admit(path) for path in path_list(paths)]
        return cls(inputs, folder and storage.admit(folder), storage)

    def run(self, shards: list[bytes] | None = None, **options: Any) -> IndexerRun:
        """Run the indexer on the inputs, or on those shards alone."""
        remote = self.storage.serve()
        self.storage.forget_indexes()
        try:
            return IndexerRun(
                self.inputs if shards is None else shards,
                is_literal=shards is not None,
                remote=remote,
                **{"out_dir": self.index_dir, **options},
            )
        finally:
            if remote:
                self.storage.service().listed.clear()

    def run_in_cache(self, shards: list[bytes] | None = None, **options: Any) -> IndexerRun:
        return self.run(shards, out_dir=self.storage.index_cache, base=b"/", **options)

    def is_store(self) -> bool:
        if len(self.inputs) > 1 or self.inputs[0].lower().endswith(b".tar"):
            return False
        try:
            return self._has(os.path.join(self.inputs[0], STORE_MARKER))
        except VersionError:
            # Whatever is tried next will fail with a message about the user's own path.
            return False

    def versioned_folders(self, shards: list[bytes]) -> list[bytes]:
        """The folders with versions above any of the shards, outermost first, with a slash."""
        parents = {absolute_folder(x) for x in {path[: path.rfind(b"/") + 1] for path in shards}}
        folders = {above for parent in parents for above in upwards(parent)}
        found = {x for x in folders if not is_url(x) and os.path.isdir(x + HISTORY)}
        unknown: set[bytes] = set(filter(is_url, folders))
        if unknown:
            hidden = self.storage.service().hidden
            seen = {os.fsencode(top + name) for top, names in hidden.items() for name in names}
            found |= {x for x in unknown if x + _FIRST_RECORD in seen}
            listed = tuple(map(os.fsencode, hidden))
            starts = [x for x in parents if is_url(x) and not x.startswith(listed)]
            starts += [x for x in listed if x + ABOVE in seen]
            unknown = {x for start in starts for x in upwards(start) if not x.startswith(listed)}
            if len(unknown) > _PROBED_MAX:
                unknown = {x for x in unknown if all(start.startswith(x) for start in starts)}
        found |= {x for x in unknown if self._has(x + _FIRST_RECORD, b"ultar-version ")}
        return sorted(found)

    def _has(self, path: bytes, start: bytes = b"") -> bool:
        """Web servers answer for what they lack with any refusal, or with a page of their own."""
        try:
            with Files(self.storage).open_in_place(path) as file:
                return not start or file.read(len(start)) == start
        except OSError as error:
            if error.errno != errno.ETIMEDOUT:
                return False
            raise VersionError(f"{os.fsdecode(path)!r}: cannot be read: {error.strerror}") from None


def absolute_folder(path: bytes) -> bytes:
    return os.path.join(path if is_url(path) else os.path.abspath(path), b"")


def upwards(folder: bytes) -> list[bytes]:
    """An absolute folder and all above it, outermost first, each with its slash."""
    top = folder.index(b"://") + 3 if is_url(folder) else 0
    return [folder[: i + 1] for i in range(top, len(folder)) if folder[i] == ord("/")]
