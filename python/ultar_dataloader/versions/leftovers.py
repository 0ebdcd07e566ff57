"""Removes the files that still have something of purged samples, and that no version needs."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from ultar_dataloader._core import Shard
from ultar_dataloader.errors import UltarError
from ultar_dataloader.shards.markers import OVERLAYS
from ultar_dataloader.storage.disk_cache import SUBFOLDER, known_folders
from ultar_dataloader.storage.location import LocalLocation, Location
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.util.temporaries import sweep
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.versions.folder import PULLING, Folder, fetched_overlay
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Part

_HEADER_BYTES_MAX = 512
_HEADER_END = b"\xa5check\xcf"
"""Eight bytes follow it."""


def erase(folder: Folder) -> None:
    """For all purges of its history. Doing it again does no harm."""
    history = folder.history
    if not (purges := list(history.purges().values())):
        return
    versions = list(history.versions())
    needed = {name for version in versions for name in version.files}
    keys = history.purged_keys()
    for name in (x for purge in purges for x in purge.erased if x not in needed):
        fetched_overlay(name).remove()
        (folder.root / name).remove()
    _erase_uncommitted_overlays(folder, needed, keys)
    if not folder.root.is_remote:
        shutil.rmtree(folder.path(PULLING), ignore_errors=True)

    # Indexes have the samples' metadata.
    tainted = {(x.row_count, x.digest) for purge in purges for x in purge.shards.values()}
    present = {file.facts for file in versions[-1].files.values()}
    older = {x.facts: (name, x) for each in versions for name, x in each.files.items()}
    for facts, (name, file) in older.items():
        is_gone = facts and facts not in present and folder.kept_index(facts).exists()
        if facts and is_gone and _may_have(folder, folder.kept_shard(name, file), keys):
            tainted.add(facts)
    for facts in tainted:
        folder.kept_index(facts).remove()
    # The cache has a shard's index under each path and URL by which that has been read.
    for index in _in_cache("indexes*/**/*.utix"):
        if (shard := _shard_of(index)) and (shard.row_count, shard.digest) in tainted:
            index.remove()


def erase_caches(folder: Folder, keys: Collection[str], cache_dirs: list[bytes]) -> None:
    """A cache does not know its datasets. So that of members is emptied, and tables go by key."""
    for top in {cache_folder(b"members"), *known_folders(), *cache_dirs}:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(os.path.join(top, SUBFOLDER.encode()))
    for name in (b"tables", b"overlays"):
        sweep(Path(os.fsdecode(cache_folder(name))))
    for cells in _in_cache("tables/*.cells"):
        index = cells.at(cells.path + b".utix")
        shard = _shard_of(index)
        if not shard or _may_have(folder, shard, keys):
            cells.remove()
            index.remove()
    for index in _in_cache("tables/*.utix"):
        if not index.at(index.path.removesuffix(b".utix")).exists():
            index.remove()


def _erase_uncommitted_overlays(folder: Folder, needed: set[str], keys: set[str]) -> None:
    """A commit that was refused or killed has left these. One that is running needs the others."""
    if not folder.root.is_remote:
        sweep(Path(str(folder.root / OVERLAYS)))
    files = {OVERLAYS + name: x.size for name, x in (folder.root / OVERLAYS).files().items()}
    spare = sorted(files.keys() - needed)
    for index in (folder.root / name for name in spare if name.endswith(".index")):
        if (shard := _shard_of(index)) and _may_have(folder, shard, keys):
            for name in (x for x in spare if x.endswith((".tar", ".cells"))):
                if files[name] == shard.size:
                    (folder.root / name).remove()
            index.remove()


def _in_cache(pattern: str) -> Iterator[Location]:
    paths = Path(os.fsdecode(cache_folder(b""))).glob(pattern)
    return (LocalLocation(bytes(path)) for path in paths)


def _shard_of(index: Location) -> Shard | None:
    """What an index says of its shard, which is enough to list its keys."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, msgspec.DecodeError):
        with index.open() as file:
            start = file.read(_HEADER_BYTES_MAX)
        header = msgspec.msgpack.decode(start[: start.index(_HEADER_END) + len(_HEADER_END) + 8])
        facts = header["shard_bytes"], header["row_count"], header["digest"]
        return Shard(index.path, index.path, *facts)
    return None


def _may_have(folder: Folder, shard: Shard, keys: Collection[str]) -> bool:
    try:
        listings = Distinct(Part(folder.shard_set([shard]))).listings(keys=True)
        own = (text_of(key) for listing in listings for key in listing.keys)
        return any(name in keys for key in own for name in _meanings(key))
    except UltarError:
        return True


def _meanings(key: str) -> Iterator[str]:
    """A table is also joined by the names of files, such as `./7.jpg` for the sample `7`."""
    bare = key.removeprefix("./")
    for stem in [bare, *(bare[:i] for i, sign in enumerate(bare) if sign in "./")]:
        yield from (stem, f"./{stem}")
    # With a function as `key=`, it may have any folders before that.
    name = bare.rpartition("/")[2]
    yield from (name, name.partition(".")[0])
