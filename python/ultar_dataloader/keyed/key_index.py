"""Opens the key indexes that cover a layer's shards, or says how to build one."""

import os
import weakref
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from ultar_dataloader._core import Finder
from ultar_dataloader._layer import Layer
from ultar_dataloader.errors import DamagedIndexError, MissingKeyIndexError, StaleIndexError
from ultar_dataloader.keyed.advice import index_command

_LIST_NAME = b"ultar.keys"

_opened: "weakref.WeakSet[KeyIndex]" = weakref.WeakSet()


class KeyIndex:
    """It is opened at its first use, and again after a fork or a pickle."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.finder: Finder | None = None
        self._has_checked_shards = False

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex, (self.layer,)

    def open(self) -> Finder:
        finder = self.finder or _cover(self.layer)
        _opened.add(self)
        self.finder = finder
        return finder

    def find(self, keys: Sequence[bytes], shard_index: int | None) -> "array[int]":
        """As `Finder.find`."""
        try:
            return self.open().find(keys, shard_index)
        except (DamagedIndexError, StaleIndexError):
            # An update may have merged a segment into another, or mended it.
            self.finder = None
        return self.open().find(keys, shard_index)

    def confirm_absence(self) -> None:
        """A key may be absent only because its shard has changed. That is looked into once."""
        if not self._has_checked_shards:
            self.layer.lister().check_shards(range(len(self.layer.shards.paths)))
            self._has_checked_shards = True


def _cover(layer: Layer) -> Finder:
    finder = Finder(layer.catalog, io=layer.io)
    damage: DamagedIndexError | None = None
    has_any = False
    for folder in _folders(layer):
        if not finder.cover.uncovered_count:
            break
        try:
            if (listed := _read_list(folder + _LIST_NAME)) is not None:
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
    command = index_command(layer, cover.first_uncovered, ["--keys"])
    raise MissingKeyIndexError(f"{layer.label(cover.first_uncovered)!r}: {cause}; run {command}")


def _folders(layer: Layer) -> Iterator[bytes]:
    """The folders above the indexes, with their slashes: first those that hold them all."""
    given = {path[: path.rfind(b"/") + 1] for path in layer.shards.index_paths}
    folders = sorted(os.path.join(os.path.abspath(layer.anchored(x)), b"") for x in given)
    seen = set()
    for path in [os.path.join(os.path.commonpath(folders), b""), *folders] if folders else []:
        while (path := path[: path.rfind(b"/") + 1]) and path not in seen:
            seen.add(path)
            yield path
            path = path[:-1]


def _read_list(path: bytes) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DamagedIndexError(
            f"{os.fsdecode(path)!r}: cannot be read: {error.strerror}; check its permissions"
        ) from None


def _forget_finders() -> None:
    for key_index in _opened:
        key_index.finder = None


os.register_at_fork(after_in_child=_forget_finders)
