"""Makes the view that a shard set becomes with deletions and overlays."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from ultar_dataloader._core import Shards
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.versions.edits import Fetch
from ultar_dataloader.versions.placing import Placed
from ultar_dataloader.views.view import Numbers, Part, View


class _Level:
    """Overlays that share no row. As one shard set, many small fixes cost as much as one."""

    def __init__(self, row_count: int) -> None:
        self.shards = Shards([], [], array("Q"))
        self.rows: Numbers = np.full(row_count, -1, np.int32 if row_count < 2**30 else np.int64)

    def add(self, placed: Placed, fetch: Fetch) -> None:
        self.rows[placed.rows] = np.add(placed.key_places, sum(self.shards.facts[1::3]))
        for piece in placed.edit.pieces:
            self.shards.paths.append(fetch(piece.name))
            self.shards.index_paths.append(fetch(piece.index_name))
            self.shards.facts.extend(piece.facts)


def view_of(shard_set: ShardSet, edits: Iterable[tuple[Sequence[Placed], Fetch]]) -> View:
    """Later overlays win, field by field."""
    is_kept = np.ones(shard_set.row_count, bool)
    levels: list[_Level] = []
    for placed, fetch in ((x, fetch) for several, fetch in edits for x in several if x.rows):
        if placed.edit.kind == "delete":
            is_kept[placed.rows] = False
            continue
        covered = [i for i, level in enumerate(levels) if (level.rows[placed.rows] >= 0).any()]
        height = max(covered, default=-1) + 1
        if height == len(levels):
            levels.append(_Level(shard_set.row_count))
        levels[height].add(placed, fetch)
    parts = [
        Part(ShardSet(level.shards, fields=shard_set.fields, io=shard_set.io), level.rows)
        for level in reversed(levels)
    ]
    view = View([*parts, Part(shard_set)], len(parts))
    return view if is_kept.all() else view.subset(np.flatnonzero(is_kept))
