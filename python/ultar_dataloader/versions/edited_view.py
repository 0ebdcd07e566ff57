"""Makes the view that a shard set becomes with deletions and overlays."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from ultar_dataloader._core import Shards
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.versions.edits import Fetch
from ultar_dataloader.versions.placement import Placed
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Numbers, Part, View


class _Level:
    """Overlays that share no row. As one shard set, many small fixes cost as much as one."""

    def __init__(self) -> None:
        self._shards = Shards([], [], array("Q"))
        self._row_count = 0
        self.rows: dict[int, int] = {}
        """For each row of the base that it corrects, its own."""

    def add(self, placed: Placed, fetch: Fetch) -> None:
        own = (self._row_count + place for place in placed.key_places)
        self.rows.update(zip(placed.rows, own, strict=True))
        for piece in placed.edit.pieces:
            self._shards.paths.append(fetch(piece.name))
            self._shards.index_paths.append(fetch(piece.index_name))
            self._shards.facts.extend(piece.facts)
            self._row_count += piece.facts[1]

    def part(self, base: ShardSet, gaps: Numbers) -> Part:
        places = np.setdiff1d(list(self.rows), gaps, assume_unique=True)
        places.sort()
        own = np.array([self.rows[place] for place in places.tolist()], np.int64)
        # A view's identity depends on the type.
        dtype = "i4" if base.row_count < 2**30 else "i8"
        length = base.row_count - len(gaps)
        rows = Runs.sparse(places - gaps.searchsorted(places), own, length, dtype)
        return Part(ShardSet(self._shards, fields=base.fields, io=base.io), rows)


def view_of(shard_set: ShardSet, edits: Iterable[tuple[Sequence[Placed], Fetch]]) -> View:
    """Later overlays win, field by field. It takes memory for the edits, and none for the rows."""
    deleted = array("q")
    levels: list[_Level] = []
    for placed, fetch in ((x, fetch) for several, fetch in edits for x in several if x.rows):
        if placed.edit.kind == "delete":
            deleted.fromlist(list(placed.rows))
            continue
        covered = [i for i, x in enumerate(levels) if not x.rows.keys().isdisjoint(placed.rows)]
        height = max(covered, default=-1) + 1
        if height == len(levels):
            levels.append(_Level())
        levels[height].add(placed, fetch)
    gaps = np.unique(deleted)
    base = Part(shard_set, Runs.without(gaps, shard_set.row_count) if len(gaps) else None)
    return View([*(level.part(shard_set, gaps) for level in reversed(levels)), base], len(levels))
