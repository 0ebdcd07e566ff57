"""`Edit`: one deletion or overlay, with its keys and the rows at which they were found."""

import bisect
import os
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from ultar_dataloader.versions.envelope import Count, Digest, require, require_digests
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.record import OwnName, damaged, seal, unseal

Fetch = Callable[[str], bytes]
"""From the name of one of a version's own files to a local path that has it."""

Places = dict[str, tuple[list[Count], list[Count]]]
"""For a shard's name: places in an edit's keys, and the row in that shard of each."""


class Piece(NamedTuple):
    """A tar or some cells of an overlay, by the names of its files."""

    name: OwnName
    index_name: OwnName
    facts: tuple[Count, Count, Digest]
    """Its bytes, its rows and their digest."""


class Edit(Struct, frozen=True):
    kind: Literal["delete", "overlay"]
    keys: list[str]
    """An overlay has one for each of its rows, in their order."""
    places: Places
    """They hold in every version that has this edit. A key whose sample is gone has none."""
    pieces: list[Piece]
    is_confined: bool
    """Whether its keys mean the samples of one shard only, since other shards have them too."""

    def __post_init__(self) -> None:
        require_digests(piece.facts[2] for piece in self.pieces)
        row_count = sum(piece.facts[1] for piece in self.pieces)
        require(self.kind == "delete" or row_count == len(self.keys), "its rows are not its keys")
        for shard, (ours, rows) in self.places.items():
            is_paired = ours and len(ours) == len(rows) and max(ours) < len(self.keys)
            require(is_paired, f"its places in {shard!r} are not those of its keys")

    def encode(self) -> bytes:
        return seal("edit", structs.replace(self, places=dict(sorted(self.places.items()))))

    @property
    def file_names(self) -> list[str]:
        return [name for piece in self.pieces for name in piece[:2]]


def read_edits(version: Version, fetch: Fetch) -> list[Edit]:
    return [read_edit(version, name, fetch) for name in version.edits]


def read_edit(version: Version, name: str, fetch: Fetch, *, as_stored: bool = False) -> Edit:
    """Its places are those in the shards as they stand, or else as its file has them."""
    if name not in version.files:
        raise damaged(name, f"version {version.number} needs this file, and does not list it")
    label = os.fsdecode(fetch(name))
    with open(label, "rb") as file:
        edit = unseal("edit", file.read(), Edit, label)
    misfit = damaged(label, f"it does not fit version {version.number}")
    if not version.files.keys() >= {*edit.file_names, *edit.places}:
        raise misfit
    standing: Places = {}
    for shard, (ours, rows) in edit.places.items():
        for purged in version.purged_rows.get(shard, ()):
            ours, rows = _without(purged, ours, rows)
        facts = version.files[shard].facts
        if not facts or max(rows, default=-1) >= facts[0]:
            raise misfit
        if rows:
            standing[shard] = ours, rows
    return edit if as_stored else structs.replace(edit, places=standing)


def _without(purged: list[int], ours: list[int], rows: list[int]) -> tuple[list[int], list[int]]:
    gone = set(purged)
    kept = [pair for pair in zip(ours, rows, strict=True) if pair[1] not in gone]
    return [x for x, _ in kept], [row - bisect.bisect(purged, row) for _, row in kept]
