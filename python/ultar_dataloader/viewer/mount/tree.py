"""`Tree`: the paths of a dataset's members. Only the folders that are asked about are listed."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias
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


Entry: TypeAlias = "Leaf | Folder | range"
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
        self._stem_hashes = functools.lru_cache(_HASHED_FOLDERS_KEPT)(self._hash_stems)

    def _find(self, path: bytes) -> "Entry | None":
        """A folder of rows is not listed for this; `entries` does that."""
        found: Entry | None = range(self._view.row_count)
        parts = list(filter(None, path.split(b"/")))
        while parts and isinstance(found, range):
            if self._has_samples(found):
                return self._own_file(found, parts) or _below(self._folder(found), parts)
            found = self._folder(found).get(parts.pop(0))
        return found

    def entries(self, folder: "Folder | range") -> "Folder":
        return self._folder(folder) if isinstance(folder, range) else folder

    def _has_samples(self, rows: range) -> bool:
        return len(rows) <= (FLAT_ROWS_MAX if len(rows) == self._view.row_count else _FOLDER_ROWS)

    def _own_file(self, rows: range, parts: list[bytes]) -> Leaf | None:
        """Find a file that has its key's name, without listing the rest of its folder.

        Only paths that are the same up to their first dot can take names from each other.
        """
        stem = b"/".join(parts).partition(b".")[0]
        (places,) = (self._stem_hashes(rows) == hash(stem)).nonzero()
        found = _below(self._some(tuple((places + rows.start).tolist()), has_odd=False), parts)
        return found if isinstance(found, Leaf) else None

    def _hash_stems(self, rows: range) -> Numbers:
        view = self._view
        own: range | Numbers = range(view.row_count)[rows.start : rows.stop]
        if view.base_rows is not None:
            own = view.base_rows[np.array(own, np.int64)].astype(np.int64)
        with self._listers.lent() as listers:
            listings = listers[view.base_index].listings(own, keys=True)
            stems = [_path_of(key).partition(b".")[0] for x in listings for key in x.keys]
        return np.fromiter(map(hash, stems), np.int64, len(stems))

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
