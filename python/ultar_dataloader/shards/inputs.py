"""`Inputs`: how the user has named some shards, and the way to run the indexer on them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from ultar_dataloader._core import Delegate, IndexerRun, IndexShape, OnWait, RunOptions
from ultar_dataloader.shards.shard_list import expand
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url, local_path
from ultar_dataloader.util.arguments import PathLike, Paths, optional_folder, path_list


@dataclass(frozen=True)
class Inputs:
    """Its URLs have no secrets, which `storage` keeps."""

    paths: list[bytes]
    index_dir: bytes | None
    storage: Storage
    key_rule: str | None = None
    """If it is given, an index that has another is not used."""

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
        # A bucket for the indexes comes first, so that the Hub does not take its endpoint.
        folder = folder and storage.admit(local_path(folder))
        admitted = [storage.admit(path) for given in path_list(paths) for path in expand(given)]
        return cls(admitted, folder, storage)

    def at_commits(self, commits: Mapping[str, str]) -> Self:
        """With these in the place of the commits that the Hub's branches were pinned to."""
        storage, moves = self.storage.narrowed([]), {}
        for name in commits.keys() & storage.commits.keys():
            start = name.partition("@")[0].rstrip("/")
            moves[f"{start}@{storage.commits[name]}/"] = f"{start}@{commits[name]}/"
            storage.commits[name] = commits[name]

        def moved(path: bytes) -> bytes:
            pairs = ((os.fsencode(old), os.fsencode(new)) for old, new in moves.items())
            return next((y + path[len(x) :] for x, y in pairs if path.startswith(x)), path)

        index_dir = self.index_dir and moved(self.index_dir)
        return replace(self, paths=[*map(moved, self.paths)], index_dir=index_dir, storage=storage)

    def run(
        self,
        options: RunOptions,
        shards: list[bytes] | None = None,
        *,
        delegate: Delegate | None = None,
        on_wait: OnWait | None = None,
    ) -> IndexerRun:
        """Run the indexer on the paths, or on those shards alone."""
        remote = self.storage.serve()
        self.storage.forget_indexes()
        out_dir = options.out_dir or self.index_dir
        options = options._replace(out_dir=out_dir, is_literal=shards is not None)
        paths = self.paths if shards is None else shards
        try:
            return IndexerRun(paths, options, remote, delegate=delegate, on_wait=on_wait)
        finally:
            if remote:
                self.storage.service().listed.clear()

    def in_cache(self, options: RunOptions) -> RunOptions:
        """The same options, for the indexes in the user's cache."""
        return options._replace(out_dir=self.storage.index_cache, base=b"/")

    def reindex(self, shapes: Mapping[bytes, IndexShape], options: RunOptions) -> list[IndexerRun]:
        """Bring each shard's index up to date in the shape that is recorded for it."""
        groups: dict[IndexShape, list[bytes]] = {}
        for path, shape in shapes.items():
            groups.setdefault(shape, []).append(path)
        updating = options._replace(mode="force" if options.mode == "force" else "update")
        return [self.run(updating._replace(shape=x), paths) for x, paths in groups.items()]


def absolute_folder(path: bytes) -> bytes:
    return os.path.join(path if is_url(path) else os.path.abspath(path), b"")


def upwards(folder: bytes) -> list[bytes]:
    """An absolute folder and all above it, outermost first, each with its slash."""
    top = folder.index(b"://") + 3 if is_url(folder) else 0
    return [folder[: i + 1] for i in range(top, len(folder)) if folder[i] == ord("/")]
