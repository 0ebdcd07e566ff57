"""`Tree`: the paths of a dataset's members. Only the folders that are asked about are listed."""

import functools
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

from ultar_dataloader.util.wording import text_of
from ultar_dataloader.views.members import Members, keys_and_members
from ultar_dataloader.views.view import View

FLAT_ROWS_MAX = 10_000

_FOLDER_ROWS = 1_000
_FOLDERS_KEPT = 128
_NAME_BYTES_MAX = 255
_PATH_BYTES_MAX = 2048
_UNSAFE_PARTS = {b"", b".", b".."}


class File(NamedTuple):
    row: int
    field: str
    size: int


Folder: TypeAlias = "dict[bytes, File | Folder | range]"
"""A range stands for a folder of those rows."""


class Tree:
    def __init__(self, view: View) -> None:
        self._view = view
        self._folder = functools.lru_cache(_FOLDERS_KEPT)(self._list)

    def find(self, path: bytes) -> "File | Folder | range | None":
        """A folder of rows is not listed for this; `entries` does that."""
        found: File | Folder | range | None = range(self._view.row_count)
        for part in filter(None, path.split(b"/")):
            if found is None or isinstance(found, File):
                return None
            found = self.entries(found).get(part)
        return found

    def entries(self, folder: "Folder | range") -> "Folder":
        return self._folder(folder) if isinstance(folder, range) else folder

    def _list(self, rows: range) -> "Folder":
        count = self._view.row_count
        if len(rows) <= (FLAT_ROWS_MAX if len(rows) == count else _FOLDER_ROWS):
            return self._samples(rows)
        step = _FOLDER_ROWS
        while step * _FOLDER_ROWS < len(rows):
            step *= _FOLDER_ROWS
        # A range may go past the last row, so that all samples lie equally deep.
        starts = range(rows.start, min(rows.stop, count), step)
        return {b"%0*d" % (len(str(count - 1)), x): range(x, x + step) for x in starts}

    def _samples(self, rows: range) -> "Folder":
        top: Folder = {}
        odd = []
        own = range(rows.start, min(rows.stop, self._view.row_count))
        for row, key, members in keys_and_members(self._view, own):
            if not _add(top, row, key, members):
                odd.append((row, key, members))
        # These come last, so that they take no name that a key has of its own.
        for row, key, members in odd:
            for number, (field, size) in enumerate(members):
                name = b"%d~%b.%b" % (row, _escaped(key)[:120], _escaped(field)[:80])
                while name in top:
                    name = b"~%d%b" % (number, name[-_NAME_BYTES_MAX + 24 :])
                top[name] = File(row, text_of(field).lower(), size)
        return top


def _add(top: "Folder", row: int, key: bytes, members: Members) -> bool:
    """Give a row's files their own names: all of them, or none."""
    *parents, stem = key.split(b"/")
    names = [b"%b.%b" % (stem, field) for field, _ in members]
    parts = parents + names
    if len(key) > _PATH_BYTES_MAX or not _UNSAFE_PARTS.isdisjoint(parts):
        return False
    if not all(
        len(x) <= _NAME_BYTES_MAX and b"/" not in x and text_of(x).isprintable() for x in parts
    ):
        return False
    folder = top
    for parent in parents:
        if not isinstance(below := folder.setdefault(parent, {}), dict):
            return False
        folder = below
    if not folder.keys().isdisjoint(names):
        return False
    for name, (field, size) in zip(names, members, strict=True):
        folder[name] = File(row, text_of(field).lower(), size)
    return True


def _escaped(name: bytes) -> bytes:
    return quote(name, safe="").encode()
