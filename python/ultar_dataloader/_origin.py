"""`Origin`: how the user has named some shards, and the way to run the indexer on them."""

import os
from dataclasses import dataclass
from typing import Any, Self

from ultar_dataloader._arguments import PathLike, Paths, optional_folder, path_list
from ultar_dataloader._core import IndexerRun
from ultar_dataloader._naming import expand, local_path
from ultar_dataloader.remote.storage import Storage
from ultar_dataloader.remote.urls import is_url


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
        inputs = [storage.admit(path) for given in path_list(paths) for path in expand(given)]
        return cls(inputs, folder and storage.admit(local_path(folder)), storage)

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


def absolute_folder(path: bytes) -> bytes:
    return os.path.join(path if is_url(path) else os.path.abspath(path), b"")


def upwards(folder: bytes) -> list[bytes]:
    """An absolute folder and all above it, outermost first, each with its slash."""
    top = folder.index(b"://") + 3 if is_url(folder) else 0
    return [folder[: i + 1] for i in range(top, len(folder)) if folder[i] == ord("/")]
