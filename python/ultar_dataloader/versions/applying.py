"""Makes the table that a layer becomes with deletions and overlays."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from ultar_dataloader._core import Shards
from ultar_dataloader._layer import Layer
from ultar_dataloader._table import Numbers, Part, Table
from ultar_dataloader.versions.edits import Fetch
from ultar_dataloader.versions.placing import Placed


class _Level:
    """Overlays that share no row. They make one layer, so many small fixes cost as much as one."""

    def __init__(self, row_count: int) -> None:
        self.shards = Shards([], [], array("Q"))
        self.rows: Numbers = np.full(row_count, -1, np.int32 if row_count < 2**30 else np.int64)

    def add(self, placed: Placed, fetch: Fetch) -> None:
        self.rows[placed.rows] = np.add(placed.key_places, sum(self.shards.facts[1::3]))
        for piece in placed.edit.pieces:
            self.shards.paths.append(fetch(piece.name))
            self.shards.index_paths.append(fetch(piece.index_name))
            self.shards.facts.extend(piece.facts)


def table_of(layer: Layer, edits: Iterable[tuple[Sequence[Placed], Fetch]]) -> Table:
    """Later overlays win, field by field."""
    is_kept = np.ones(layer.row_count, bool)
    levels: list[_Level] = []
    for placed, fetch in ((x, fetch) for several, fetch in edits for x in several if x.rows):
        if placed.edit.kind == "delete":
            is_kept[placed.rows] = False
            continue
        covered = [i for i, level in enumerate(levels) if (level.rows[placed.rows] >= 0).any()]
        height = max(covered, default=-1) + 1
        if height == len(levels):
            levels.append(_Level(layer.row_count))
        levels[height].add(placed, fetch)
    parts = [
        Part(Layer(level.shards, fields=layer.fields, io=layer.io), level.rows)
        for level in reversed(levels)
    ]
    table = Table([*parts, Part(layer)], len(parts))
    return table if is_kept.all() else table.subset(np.flatnonzero(is_kept))
