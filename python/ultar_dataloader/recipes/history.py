"""Finds in a history how the rows of some shards were numbered before they changed.

It takes memory for the shards and the changes, and none for the rows.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import UltarError, UnfollowableError
from ultar_dataloader.recipes.earlier import Earlier, Moves
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.shards.past import Former
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Part, View, numbering_of


def earlier_in(view: View, edition: Edition) -> Earlier:
    """`view` has the rows of its shards in order, less the deleted ones."""
    if edition.parents:
        raise UnfollowableError("the state's rows were selected, joined or cut in another way")
    for shards in _candidates(view.base, edition):
        if _count(shards) == edition.rows and (found := _FormerRows(shards)).is_named_by(edition):
            _require_the_same_shards(shards, view.base)
            return found.within(view, edition)
    raise UnfollowableError("no earlier version of the dataset has the state's rows")


class _FormerRows:
    """The rows of some former shards."""

    def __init__(self, shards: Sequence[Former]) -> None:
        self._shards = shards
        self._base = base = ShardSet(Shards.of(x.shard for x in shards), fields=None, io="auto")
        pairs = zip(shards, base.row_starts, strict=False)
        self._gaps = np.array(sorted(start + row for x, start in pairs for row in x.deleted), "i8")
        self._rows = Runs.without(self._gaps, base.row_count)

    def is_named_by(self, edition: Edition) -> bool:
        payloads = self._base.payload_identity
        if payloads and any(edition.payloads) and payloads not in edition.payloads:
            return False
        if edition.numbering:
            return edition.numbering == numbering_of(self._base, self._gaps)
        rows = self._rows if len(self._gaps) else None
        return edition.identity == View([Part(self._base, rows)], 0).identity

    def within(self, view: View, edition: Edition) -> Earlier:
        base, gaps = view.base, view.gaps()
        assert gaps is not None
        in_base = self._in_shards(base).at(self._rows)
        # A run is also broken where it meets a row that is deleted today.
        deleted = in_base.crossings(gaps)
        starts = np.unique(np.concatenate([in_base.starts, deleted, deleted + 1]))
        starts = starts[starts < edition.rows]
        today = Runs.without(gaps, base.row_count).places_of(in_base[starts])
        rows = Runs(starts, today, edition.rows, "i8")
        corrected_count = sum(x.corrected_count for x in self._shards)

        def listed() -> View:
            overlaid = base.past.overlaid(base, edition.marks) if base.past else View.of(base)
            return overlaid.subset((numbers := np.asarray(in_base))[numbers >= 0])

        return Earlier(Moves(rows, rows.absent(), corrected_count), in_base.absent(), listed)

    def _in_shards(self, now: ShardSet) -> Runs:
        """For each row of the former shards, the deleted ones too, that of today's shards."""
        starts, values = [0], [-1]
        for former, start in zip(self._shards, self._base.row_starts, strict=False):
            first = -1 if former.shard_index is None else now.row_starts[former.shard_index]
            starts.append(start)
            values.append(first)
            for count, row in enumerate(former.purged if first >= 0 else ()):
                starts += [start + row, start + row + 1]
                values += [-1, first + row - count]
        return Runs(starts, values, self._base.row_count, "i8")


def _require_the_same_shards(shards: Sequence[Former], now: ShardSet) -> None:
    if changed := [x.name for x in shards if x.is_rewritten]:
        raise UnfollowableError(f"the shard {changed[0]!r} has been rewritten")
    gone = [x.name for x in shards if x.shard_index is None]
    if gone and len(shards) - len(gone) < len(now.shards.paths):
        raise UnfollowableError(
            f"the shard {gone[0]!r} is gone, and its rows may have moved to new ones"
        )


def _candidates(base: ShardSet, edition: Edition) -> Iterator[list[Former]]:
    """Which shards were open then is not recorded, so the likely choices are tried."""
    try:
        recorded = base.past.shards(base.anchored_shards(), edition.marks) if base.past else []
    except UltarError as error:
        raise UnfollowableError(f"its history cannot be read: {error}") from None
    by_index = {x.shard_index: x for x in recorded if x.shard_index is not None}
    yield recorded
    yield [by_index[i] for i in sorted(by_index)]
    present = [
        by_index.get(i) or Former(base.label(i), base.shards.at(i), i)
        for i in range(len(base.shards.paths))
    ]
    counts = list(itertools.accumulate(_count([x]) for x in present))
    if edition.rows in counts:
        yield present[: counts.index(edition.rows) + 1]


def _count(shards: Sequence[Former]) -> int:
    return sum(x.shard.row_count - len(x.deleted) for x in shards)
