"""Removes the files that still have something of purged samples, and that no version needs."""

import contextlib
import glob
import os
import shutil

from ultar_dataloader.errors import UltarError
from ultar_dataloader.keys.lookup import Lookup
from ultar_dataloader.shards.inputs import absolute_folder
from ultar_dataloader.storage.disk_cache import SUBFOLDER
from ultar_dataloader.tables.cells import forget_copy
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.versions.folder import Folder, fetched_overlay
from ultar_dataloader.versions.record import File, Purge


def erase(folder: Folder) -> None:
    """For all purges of its history. Doing it again does no harm."""
    history = folder.history
    if not (purges := list(history.purges().values())):
        return
    versions = list(history.versions())
    needed = {name for version in versions for name in version.files}
    for purge in purges:
        _erase_overlays(folder, [name for name in purge.erased if name not in needed])
        _erase_indexes(folder, purge)

    keys = {key for purge in purges for key in purge.keys}
    present = {file.facts for file in versions[-1].files.values()}
    older = {x.facts: (name, x) for each in versions for name, x in each.files.items()}
    for facts, (name, file) in older.items():
        if facts and facts not in present and _may_have(folder, name, file, keys):
            folder.kept_index(facts).remove()


def erase_members(cache_dirs: list[bytes]) -> None:
    """A member cache does not know its datasets, so it is emptied."""
    for folder in [cache_folder(b"members"), *cache_dirs]:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(os.path.join(folder, SUBFOLDER.encode()))


def _erase_overlays(folder: Folder, names: list[str]) -> None:
    there = [name for name in names if (folder.root / name).exists()]
    for index in (x for x in there if x.endswith(".index")):
        for cells in (x for x in there if x.endswith(".cells")):
            forget_copy(*((folder.root / x).read() for x in (index, cells)))
    for name in names:
        fetched_overlay(name).remove()
        (folder.root / name).remove()


def _erase_indexes(folder: Folder, purge: Purge) -> None:
    """They have the samples' metadata."""
    caches = glob.glob(glob.escape(cache_folder(b"indexes")) + b"*")
    for name, shard in purge.shards.items():
        folder.kept_index((shard.row_count, shard.digest)).remove()
        path = absolute_folder(folder.top) + os.fsencode(name)
        for cache in caches:
            folder.locate(os.path.normpath(b"%b/%b.utix" % (cache, path))).remove()


def _may_have(folder: Folder, name: str, file: File, keys: set[str]) -> bool:
    """Whether the index that is kept of a shard which is gone has any of these keys."""
    shard = folder.kept_shard(name, file)
    if not folder.locate(shard.index_path).exists():
        return False
    try:
        return bool(Lookup.of(folder.shard_set([shard])).rows_by_key(keys))
    except UltarError:
        return True
