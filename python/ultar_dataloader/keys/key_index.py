"""Opens the key indexes that cover a shard set's shards, or says how to build one."""

import errno
import functools
import os
import weakref
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ultar_dataloader._core import Finder
from ultar_dataloader.errors import (
    DamagedIndexError,
    MissingKeyIndexError,
    StaleIndexError,
    UnavailableError,
)
from ultar_dataloader.keys.advice import index_command
from ultar_dataloader.shards.inputs import absolute_folder, upwards
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import Location, locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.spares import note_new_reader

if TYPE_CHECKING:
    from ultar_dataloader.keys.table_keys import TableKeys

Matches: TypeAlias = "tuple[array[int], array[int]]"
"""For each row that has one of some keys: that key's place among them, and the row's number."""

_LIST_NAME = b"ultar.keys"

_CHUNK_KEYS = 2**14
"""Bounds the time until Python can raise KeyboardInterrupt."""

_opened: "weakref.WeakSet[KeyIndex]" = weakref.WeakSet()


class KeyIndex:
    """It is opened at its first use, and again after a fork or a pickle."""

    def __init__(self, shard_set: ShardSet) -> None:
        self.shard_set = shard_set
        self.finder: Finder | None = None
        self._has_checked_shards = False

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex, (self.shard_set,)

    def open(self) -> Finder:
        if not (finder := self.finder):
            note_new_reader(self.close)
            self.finder = finder = _cover(self.shard_set)
            _opened.add(self)
        return finder

    def close(self) -> None:
        """A lookup that is under way keeps its finder until it ends."""
        self.finder = None

    def find(self, keys: Sequence[bytes], shard_index: int | None) -> Matches:
        if self.shard_set.table_digest is not None:
            return self._table_keys.find(keys, shard_index)
        places, rows = array("Q"), array("Q")
        for start in range(0, len(keys), _CHUNK_KEYS):
            pairs = self._find_chunk(keys[start : start + _CHUNK_KEYS], shard_index)
            places.extend([start + place for place in pairs[0::2]] if start else pairs[0::2])
            rows += pairs[1::2]
        return places, rows

    def confirm_absence(self) -> None:
        """A key may be absent only because its shard has changed. That is looked into once."""
        if not self._has_checked_shards:
            self.shard_set.lister().check_shards(range(len(self.shard_set.shards.paths)))
            self._has_checked_shards = True

    @functools.cached_property
    def _table_keys(self) -> "TableKeys":
        from ultar_dataloader.keys.table_keys import TableKeys

        return TableKeys(self.shard_set)

    def _find_chunk(self, keys: Sequence[bytes], shard_index: int | None) -> "array[int]":
        try:
            return self.open().find(keys, shard_index)
        except (DamagedIndexError, StaleIndexError):
            # An update may have merged a segment into another, or mended it.
            self.close()
        return self.open().find(keys, shard_index)


def _cover(shard_set: ShardSet) -> Finder:
    assert shard_set.inputs
    storage = shard_set.inputs.storage
    shard_set.serve()
    finder = Finder(shard_set.catalog, io=shard_set.io)
    damage: DamagedIndexError | None = None
    has_any = False
    for folder in _folders(shard_set, storage):
        if not finder.cover.uncovered_count:
            break
        try:
            if (listed := _read_list(locate(folder + _LIST_NAME, storage))) is not None:
                finder.add(folder, listed)
                has_any = True
        except DamagedIndexError as error:
            damage = damage or error
    cover = finder.cover
    if not cover.uncovered_count:
        return finder
    if damage:
        raise damage
    cause = "there is no key index"
    if has_any:
        cause = "the key index is older than this shard"
        cause += f" and {cover.uncovered_count - 1} more" if cover.uncovered_count > 1 else ""
    command = index_command(shard_set, cover.first_uncovered, ["--keys"])
    path = shard_set.label(cover.first_uncovered)
    raise MissingKeyIndexError._about(path, cause, f"run {command}", is_outdated=has_any)


def _folders(shard_set: ShardSet, storage: Storage) -> Iterator[bytes]:
    """The folders above the indexes, with their slashes: first those that hold most of them.

    For remote shards, `--keys` may have written beside them or to the cache, whichever of the two
    has the indexes in use.
    """
    given = {path[: path.rfind(b"/") + 1] for path in shard_set.shards.index_paths}
    folders = {absolute_folder(shard_set.anchored(folder)) for folder in given}
    if storage.has_urls:
        for folder in {
            path[: path.rfind(b"/") + 1] for path in shard_set.shards.paths if is_url(path)
        }:
            folders |= {folder, os.path.normpath(storage.index_cache + b"/" + folder) + b"/"}
    counts = Counter(above for folder in folders for above in upwards(folder))
    yield from sorted(counts, key=lambda x: (is_url(x), -counts[x], -len(x), x))


def _read_list(location: Location) -> bytes | None:
    try:
        return location.read()
    except OSError as error:
        # A bucket that may not be listed refuses what it lacks.
        is_refused = isinstance(error, PermissionError) and location.is_remote
        if is_refused or isinstance(error, FileNotFoundError | NotADirectoryError):
            return None
        name, cause = str(location), f"cannot be read: {error.strerror}"
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise UnavailableError(f"{name!r}: {cause}; close some, or raise ulimit -n") from None
        if location.is_remote or not isinstance(error, PermissionError | IsADirectoryError):
            raise UnavailableError._of(name, error) from None
        raise DamagedIndexError._about(name, cause, "check its permissions and storage") from None


def _forget_finders() -> None:
    for key_index in _opened:
        key_index.close()


os.register_at_fork(after_in_child=_forget_finders)
