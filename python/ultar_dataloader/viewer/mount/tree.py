"""`Tree`: the paths of a dataset's members. Only the folders that are asked about are listed."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast
from urllib.parse import quote

import numpy as np

from ultar_dataloader.util.wording import printable, text_of
from ultar_dataloader.views.members import Listers, Members, keys_and_members
from ultar_dataloader.views.view import Numbers, View

FLAT_ROWS_MAX = 10_000

_FOLDER_ROWS = 1_000
_FOLDERS_KEPT = _PATHS_KEPT = 128
_HASHED_FOLDERS_KEPT = 2048
_NAME_BYTES_MAX = 255
_PATH_BYTES_MAX = 2048
_IDLE_PARTS = {b"", b"."}
_UNSAFE_PARTS = {b".", b".."}


class Leaf(NamedTuple):
    row: int
    field: str
    size: int


class Unlisted(NamedTuple):
    """A folder that keys have made, in a folder of those rows."""

    rows: range
    parts: list[bytes]


Entry: TypeAlias = "Leaf | Folder | Unlisted | range"
"""A range stands for a folder of those rows."""

Folder: TypeAlias = "dict[bytes, Entry]"


class Tree:
    def __init__(self, view: View) -> None:
        self._view = view
        self._listers = Listers([part.shard_set for part in view.parts])
        self._folder = functools.lru_cache(_FOLDERS_KEPT)(self._list)
        self._some = functools.lru_cache(_FOLDERS_KEPT)(self._samples)
        # A path is looked up, and then opened.
        self.find = functools.lru_cache(_PATHS_KEPT)(self._find)
        self._names = functools.lru_cache(_HASHED_FOLDERS_KEPT)(self._hash_names)

    def _find(self, path: bytes) -> "Entry | None":
        """A folder is not listed for this; `entries` does that."""
        found: Entry | None = range(self._view.row_count)
        parts = list(filter(None, path.split(b"/")))
        while parts and isinstance(found, range):
            if self._has_samples(found):
                return self._own_entry(found, parts) or _below(self._folder(found), parts)
            found = self._folder(found).get(parts.pop(0))
        return found

    def entries(self, folder: "Folder | Unlisted | range") -> "Folder":
        if isinstance(folder, Unlisted):
            return cast("Folder", _below(self._folder(folder.rows), folder.parts))
        return self._folder(folder) if isinstance(folder, range) else folder

    def _has_samples(self, rows: range) -> bool:
        return len(rows) <= (FLAT_ROWS_MAX if len(rows) == self._view.row_count else _FOLDER_ROWS)

    def _own_entry(self, rows: range, parts: list[bytes]) -> Leaf | Unlisted | None:
        """Find what has its name from a key, by the few rows that could claim that name."""
        path, (hashes, places) = b"/".join(parts), self._names(rows)
        own = places[(hashes == hash(path)) | (hashes == hash(_stem_of(path)))].tolist()
        found = _below(self._some(tuple(rows[i] for i in sorted({*own})), has_odd=False), parts)
        return Unlisted(rows, parts) if isinstance(found, dict) else cast("Leaf | None", found)

    def _hash_names(self, rows: range) -> tuple[Numbers, Numbers]:
        """The hash of each row's stem, and of each folder, with the place of a row that has it.

        There are none if a file and a folder could have one name.
        """
        view = self._view
        own: range | Numbers = range(view.row_count)[rows.start : rows.stop]
        if view.base_rows is not None:
            own = view.base_rows[np.array(own, np.int64)].astype(np.int64)
        with self._listers.lent() as listers:
            listings = listers[view.base_index].listings(own, keys=True)
            splits = [key.rpartition(b"/") for listing in listings for key in listing.keys]
        given = {head + slash: place for place, (head, slash, _) in enumerate(splits)}
        parents = {parent: _path_of(parent) for parent in given}
        stems = [parents[head + slash] + name.partition(b".")[0] for head, slash, name in splits]
        folders: dict[bytes, int] = {}
        for parent, place in given.items():
            path = parents[parent]
            while (path := path.rpartition(b"/")[0]) and path not in folders:
                folders[path] = place
        if not {_stem_of(x) for x in folders if x != _stem_of(x)}.isdisjoint(stems):
            stems, folders = [], {}
        hashes = np.fromiter(map(hash, [*stems, *folders]), np.int64)
        return hashes, np.array([*range(len(stems)), *folders.values()], np.int16)

    def _list(self, rows: range) -> "Folder":
        count = self._view.row_count
        if self._has_samples(rows):
            return self._samples(range(count)[rows.start : rows.stop], has_odd=True)
        step = _FOLDER_ROWS
        while step * _FOLDER_ROWS < len(rows):
            step *= _FOLDER_ROWS
        # A range may go past the last row, so that all samples lie equally deep.
        starts = range(rows.start, min(rows.stop, count), step)
        return {b"%0*d" % (len(str(count - 1)), x): range(x, x + step) for x in starts}

    def _samples(self, rows: Sequence[int], *, has_odd: bool) -> "Folder":
        top: Folder = {}
        odd = []
        with self._listers.lent() as listers:
            for row, key, members in keys_and_members(self._view, rows, listers):
                if not _add(top, row, key, members) and has_odd:
                    odd.append((row, key, members))
        # These come last, so that they take no name that a key has of its own.
        for row, key, members in odd:
            for number, (field, size) in enumerate(members):
                name = b"%d~%b.%b" % (row, _escaped(key)[:120], _escaped(field)[:80])
                while name in top:
                    name = b"~%d%b" % (number, name[-_NAME_BYTES_MAX + 24 :])
                top[name] = Leaf(row, text_of(field).lower(), size)
        return top


def _below(folder: "Folder", parts: list[bytes]) -> "Entry | None":
    found: Entry | None = folder
    for part in parts:
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _stem_of(path: bytes) -> bytes:
    """Up to the first dot of its last part. Only files with one stem can have one name."""
    head, slash, name = path.rpartition(b"/")
    return head + slash + name.partition(b".")[0]


def _path_of(key: bytes) -> bytes:
    """Where `tar -x` puts it: `./a`, `/a` and `.//a` are all `a`."""
    if b"/" not in key:
        return key
    *parents, stem = key.split(b"/")
    return b"/".join([*(x for x in parents if x not in _IDLE_PARTS), stem])


def _add(top: "Folder", row: int, key: bytes, members: Members) -> bool:
    """Give a row's files their own names: all of them, or none."""
    *parents, stem = _path_of(key).split(b"/")
    names = [b"%b.%b" % (stem, field) for field, _ in members]
    parts = parents + names
    if len(key) > _PATH_BYTES_MAX or not _UNSAFE_PARTS.isdisjoint(parts):
        return False
    if any(len(x) > _NAME_BYTES_MAX or b"/" in x or printable(x) != text_of(x) for x in parts):
        return False
    folder = top
    for parent in parents:
        if not isinstance(below := folder.setdefault(parent, {}), dict):
            return False
        folder = below
    if not folder.keys().isdisjoint(names):
        return False
    for name, (field, size) in zip(names, members, strict=True):
        folder[name] = Leaf(row, text_of(field).lower(), size)
    return True


def _escaped(name: bytes) -> bytes:
    return quote(name, safe="").encode()
