"""`Edit`: one deletion or overlay, with its keys and the rows at which they were found."""

import bisect
import os
from collections.abc import Callable
from typing import Literal, NamedTuple

from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.record import are_counts, damaged, is_own, require, seal, unseal

Fetch = Callable[[str], bytes]
"""From the name of one of a version's own files to a local path that has it."""

Places = dict[str, tuple[list[int], list[int]]]
"""For a shard's name: places in an edit's keys, and the row in that shard of each."""


class Piece(NamedTuple):
    """A tar or some cells of an overlay, by the names of its files."""

    name: str
    index_name: str
    facts: list[int]


class Edit(NamedTuple):
    kind: Literal["delete", "overlay"]
    keys: list[str]
    """An overlay has one for each of its rows, in their order."""
    places: Places
    """They hold in every version that has this edit. A key whose sample is gone has none."""
    pieces: list[Piece]
    is_confined: bool = False
    """Whether its keys mean the samples of one shard only, since other shards have them too."""

    def encode(self) -> bytes:
        return seal("edit", self._asdict() | {"places": dict(sorted(self.places.items()))})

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
        body = unseal("edit", file.read(), label)
    try:
        pieces = [Piece(*piece) for piece in body["pieces"]]
        places = {shard: (ours, rows) for shard, (ours, rows) in body["places"].items()}
        edit = Edit(body["kind"], body["keys"], places, pieces, bool(body["is_confined"]))
        require(edit.kind in ("delete", "overlay"))
        require(type(edit.keys) is list and set(map(type, edit.keys)) <= {str})
        require(all(is_own(x) and x in version.files for x in edit.file_names))
        require(all(len(piece.facts) == 3 and are_counts(piece.facts) for piece in pieces))
        require(edit.kind == "delete" or sum(x.facts[1] for x in pieces) == len(edit.keys))
        standing: Places = {}
        for shard, (ours, rows) in places.items():
            require(len(ours) == len(rows) and are_counts(ours) and are_counts(rows))
            require(max(ours) < len(edit.keys))
            for purged in version.purged_rows.get(shard, ()):
                ours, rows = _without(purged, ours, rows)
            facts = version.files[shard].facts
            require(facts and max(rows, default=-1) < facts[0])
            standing |= {shard: (ours, rows)} if rows else {}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise damaged(label, f"it does not fit version {version.number}") from None
    return edit if as_stored else edit._replace(places=standing)


def _without(purged: list[int], ours: list[int], rows: list[int]) -> tuple[list[int], list[int]]:
    gone = set(purged)
    kept = [pair for pair in zip(ours, rows, strict=True) if pair[1] not in gone]
    return [x for x, _ in kept], [row - bisect.bisect(purged, row) for _, row in kept]
