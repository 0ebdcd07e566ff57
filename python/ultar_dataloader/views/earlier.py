"""`Earlier`: how the rows of a dataset were numbered before it changed, and where they are now."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import UltarError
from ultar_dataloader.shards.past import Former
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Numbers, Part, View, numbering_of


class UnfollowableError(Exception):
    """Its text says why the rows of then cannot be found now."""


class Earlier:
    """It takes memory for the shards and the changes, and none for the rows."""

    def __init__(self, view: View, shards: Sequence[Former]) -> None:
        self._view, self._shards = view, shards
        facts = Shards.of(x.shard for x in shards)
        self._base = base = ShardSet(facts, fields=None, io="auto")
        pairs = zip(shards, base.row_starts, strict=False)
        self._gaps = np.array(sorted(start + row for x, start in pairs for row in x.deleted), "i8")
        self._rows = Runs.without(self._gaps, base.row_count)
        self.row_count = len(self._rows)

    def is_named_by(self, edition: Mapping[str, Any]) -> bool:
        payloads = self._base.payload_identity
        if payloads and any(edition["payloads"]) and payloads not in edition["payloads"]:
            return False
        if edition["numbering"]:
            return bool(edition["numbering"] == numbering_of(self._base, self._gaps))
        rows = self._rows if len(self._gaps) else None
        return bool(edition["dataset"] == View([Part(self._base, rows)], 0).identity)

    def check(self) -> None:
        if changed := [x.name for x in self._shards if x.is_rewritten]:
            raise UnfollowableError(f"the shard {changed[0]!r} has been rewritten")
        gone = [x.name for x in self._shards if x.shard_index is None]
        if gone and len(self._shards) - len(gone) < len(self._view.base.shards.paths):
            raise UnfollowableError(
                f"the shard {gone[0]!r} is gone, and its rows may have moved to new ones"
            )

    def locate(self) -> "Moves":
        now = self._view.base
        gaps_now = self._view.gaps()
        assert gaps_now is not None
        bounds = gaps_now.searchsorted(np.array(now.row_starts, "i8")).tolist()
        starts, values, lost = [0], [-1], [np.empty(0, "i8")]
        for former, start in zip(self._shards, self._base.row_starts, strict=False):
            count, i = former.shard.row_count, former.shard_index
            if i is None:
                lost.append(np.arange(start, start + count))
                continue
            first = now.row_starts[i]
            starts += [start, *(start + row + 1 for row in former.purged)]
            values += [first, *(first + row - n for n, row in enumerate(former.purged))]
            if former.purged or bounds[i] < bounds[i + 1]:
                purged = np.array(former.purged, "i8")
                deleted = Runs.without(purged, count)[gaps_now[bounds[i] : bounds[i + 1]] - first]
                lost.append(start + np.concatenate([purged, deleted]))
        holes = self._rows.places_of(np.concatenate(lost))
        steps = self._rows, Runs(starts, values, self._base.row_count, "i8")
        corrected_count = sum(x.corrected_count for x in self._shards)
        rows_now = Runs.without(gaps_now, now.row_count)
        return Moves(*steps, rows_now, np.unique(holes[holes >= 0]), corrected_count)


class Moves:
    """From the rows of then to those of now."""

    def __init__(
        self, then: Runs, bases: Runs, now: Runs, deleted: Numbers, corrected_count: int
    ) -> None:
        self._then, self._bases, self._now = then, bases, now
        self.deleted = deleted
        """The rows of then that are gone."""
        self.corrected_count = corrected_count
        self.added_count = len(now) - len(then) + len(deleted)

    def __getitem__(self, rows: Numbers) -> Numbers:
        """None of them may have been deleted."""
        return self._now.places_of(self._bases[self._then[rows]])

    @property
    def keeps_numbers(self) -> bool:
        if len(self.deleted) or self.added_count:
            return False
        # Between two of these, rows follow one another then as now.
        edges = np.union1d(self._then.starts, self._then.count_below(self._bases.starts))
        edges = edges[edges < len(self._then)]
        return bool((self[edges] == edges).all())


def find(view: View, edition: Mapping[str, Any]) -> Moves:
    """`edition` is what a state says of its dataset."""
    payloads = zip(edition["payloads"], view.payload_identities, strict=False)
    if edition["dataset"] == view.identity and all(x == y or not (x and y) for x, y in payloads):
        same = Runs.without(none := np.empty(0, "i8"), view.row_count)
        return Moves(same, same, same, none, 0)
    if view.gaps() is None:
        raise UnfollowableError("the rows have been selected, reordered or cut into windows")
    for shards in _candidates(view.base, edition):
        if _count(shards) == edition["rows"] and (found := Earlier(view, shards)).is_named_by(
            edition
        ):
            found.check()
            return found.locate()
    raise UnfollowableError("no earlier version of the dataset has the state's rows")


def _candidates(base: ShardSet, edition: Mapping[str, Any]) -> Iterator[list[Former]]:
    """Which shards were open then is not recorded, so the likely choices are tried."""
    try:
        recorded = (
            base.past.shards(base.anchored_shards(), edition["versions"]) if base.past else []
        )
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
    if edition["rows"] in counts:
        yield present[: counts.index(edition["rows"]) + 1]


def _count(shards: Sequence[Former]) -> int:
    return sum(x.shard.row_count - len(x.deleted) for x in shards)
