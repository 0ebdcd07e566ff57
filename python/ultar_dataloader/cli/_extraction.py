"""Plans an extraction before anything is written: its rows, their files' names, and clashes."""

import os
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ultar_dataloader.cli._command import CommandError, warn
from ultar_dataloader.cli._key_list import tidy
from ultar_dataloader.keys.lookup import Lookup
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.shard_names import archive_stem
from ultar_dataloader.util.wording import counted, text_of
from ultar_dataloader.views.members import keys_and_fields, meanings, shard_of
from ultar_dataloader.views.view import View
from ultar_dataloader.writing.names import normal


class NamedRow(NamedTuple):
    row: int
    key: bytes
    fields: Sequence[bytes]
    stem: bytes
    """The path of its files, up to the dot."""


class Extraction:
    """It is read from the indexes anew for each pass, so it holds nothing for a row."""

    def __init__(self, view: View, rows: Sequence[int], *, by_shard: bool, numbered: bool) -> None:
        self._view = view
        self.rows = rows
        self._folders = _shard_folders(view.base.shards.paths) if by_shard else None
        self._digit_count = len(str(max(0, view.row_count - 1))) if numbered else 0

    def __iter__(self) -> Iterator[NamedRow]:
        for row, key, fields in keys_and_fields(self._view, self.rows):
            stem = b"%0*d" % (self._digit_count, row) if self._digit_count else key
            if self._folders:
                stem = b"%b/%b" % (self._folders[shard_of(self._view, row)], stem)
            yield NamedRow(row, key, fields, stem)

    def describe(self, named: NamedRow) -> str:
        shard = self._view.base.label(shard_of(self._view, named.row))
        return f"{text_of(named.key)!r} in {shard!r}"

    def check(self, wanted_fields: Sequence[str]) -> None:
        """Raise if two rows would get one name, or if no row has a field that is asked for."""
        hashes = array("q")
        fields: set[bytes] = set()
        absolute_count = 0
        with progress("checking names", len(self.rows)) as advance:
            for named in self:
                advance(1)
                if named.fields:
                    hashes.append(hash(normal(named.stem)))
                    fields.update(named.fields if wanted_fields else ())
                    absolute_count += named.stem.startswith(b"/")

        names = {text_of(field).lower() for field in fields}
        for field in wanted_fields if self.rows else ():
            if names.isdisjoint(meanings(field)):
                raise CommandError(f"no row to extract has the field {field!r}; `info` lists them")
        self._refuse_clashes(hashes)
        if absolute_count:
            warn(f"the leading '/' is dropped from the names of {counted(absolute_count, 'row')}")
        if bare_count := len(self.rows) - len(hashes):
            warn(f"left out for having none of the fields: {counted(bare_count, 'row')}")

    def _refuse_clashes(self, hashes: "array[int]") -> None:
        """Hashes take a tenth of the memory of names. Only those that repeat are looked into."""
        import numpy as np

        ordered = np.sort(np.frombuffer(hashes, np.int64))
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if not len(repeated):
            return
        suspects = set(repeated.tolist())
        seen: dict[bytes, NamedRow] = {}
        for named in self:
            stem = normal(named.stem)
            if named.fields and hash(stem) in suspects:
                first = seen.setdefault(stem, named)
                if first is not named:
                    raise self._clash(first, named, len(repeated))

    def _clash(self, first: NamedRow, second: NamedRow, count: int) -> CommandError:
        remedy = "--numbered to name files by their row"
        shards = {shard_of(self._view, named.row) for named in (first, second)}
        if not self._folders and len(shards) > 1:
            remedy = f"--by-shard for a folder for each shard, or {remedy}"
        return CommandError(
            f"{counted(count, 'row')} would get the name of another, such as "
            f"{self.describe(second)} that of {self.describe(first)}; nothing was written; "
            f"use {remedy}"
        )


def find_rows(lookup: Lookup, keys: Sequence[bytes]) -> tuple["array[int]", list[bytes]]:
    """Return all rows that have one of the keys, ascending, and the keys that no row has.

    A key may really have spaces or quotes around it, so it is tidied only if it is absent as it is.
    """
    lookup.key_index.open()
    found = lookup.rows_by_key(keys)
    tidied = {key: tidy(key) for key in keys if key not in found}
    stored = lookup.as_stored(tidied.values())
    meant = {key: os.fsencode(stored.get(other, other)) for key, other in tidied.items()}
    found |= lookup.rows_by_key(meant.values())
    if absent := [key for key, other in meant.items() if other not in found]:
        lookup.key_index.confirm_absence()
    return array("Q", sorted({row for rows in found.values() for row in rows})), absent


def _shard_folders(paths: list[bytes]) -> list[bytes]:
    """Each shard's path without `.tar`, from the deepest folder that holds them all."""
    whole = [os.path.abspath(path) for path in paths]
    top = os.path.commonpath([os.path.dirname(path) for path in whole]) if whole else b""
    return [archive_stem(os.path.relpath(path, top)) for path in whole]
