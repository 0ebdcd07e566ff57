"""Finds the rows that a version's edits mean, among shards that may have changed since."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from ultar_dataloader.errors import UltarWarning, VersionError
from ultar_dataloader.keys.lookup import Lookup
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions.edits import Edit, Places
from ultar_dataloader.versions.record import File

_HAS_TWIN = (
    "a deleted sample has left its shard, but another that was committed since has its key and is "
    "read; if that is a copy, delete it too"
)


class Placed(NamedTuple):
    """An edit in a shard set."""

    edit: Edit
    key_places: list[int]
    rows: list[int]
    """The shard set's row for each of `key_places`."""

    def anchored(self, shard_set: ShardSet, names: Sequence[str]) -> Edit:
        """The edit as a version with the shard set's shards, by these names, has it."""
        places: Places = {}
        for row, place in sorted(zip(self.rows, self.key_places, strict=True)):
            shard_index = shard_set.shard_of(row)
            ours, rows = places.setdefault(names[shard_index], ([], []))
            ours.append(place)
            rows.append(row - shard_set.shard_rows(shard_index).start)
        return structs.replace(self.edit, places=places)


class Placer:
    """Places the edits of a version with these `files`.

    `names` has the name in the version's folder of each of the shard set's shards that lie in it.
    A shard that is as recorded costs nothing. Only the others are searched, and only for keys whose
    own shard has changed or gone: a key that is added again beside a deleted one is a new sample.
    """

    def __init__(
        self, shard_set: ShardSet, names: Mapping[int, str], files: Mapping[str, File]
    ) -> None:
        self._shard_set = shard_set
        self._names = names
        self._files = files
        self._same: dict[str, list[int]] = {}
        self._new: dict[tuple[int, ...], list[int]] = {}
        for i, name in names.items():
            facts = tuple(shard_set.shards.facts[3 * i + 1 : 3 * i + 3])
            if name in files and files[name].facts == facts:
                self._same.setdefault(name, []).append(i)
            else:
                self._new.setdefault(facts, []).append(i)

    def place(self, edits: Sequence[Edit], label: str, *, is_whole: bool = True) -> list[Placed]:
        """`is_whole` says that these are all of the folder's shards, so what they lack is gone."""
        if edits:
            self._require_the_same_keys(label)
        placed = [Placed(edit, [], []) for edit in edits]
        strays = [self._place_by_row(each) for each in placed]
        keys = {edit.keys[i] for edit, own in zip(edits, strays, strict=True) for i in own}
        found = Lookup.of(self._shard_set).rows_by_key(
            keys, [i for same in self._new.values() for i in same]
        )
        deleted: set[int] = set()
        deleted_keys = keys.intersection(
            x for y in edits if keys and y.kind == "delete" for x in y.keys
        )
        remarks: dict[str, list[str]] = {}
        missed: set[str] = set()
        for each, own in zip(placed, strays, strict=True):
            edit = each.edit
            for place, former in own.items():
                key = edit.keys[place]
                rows = self._choose(edit, found.get(key, []), former, deleted)
                if remark := _remark(edit, len(rows), is_missed=is_whole and former is not None):
                    # Nobody misses the correction of a sample that is deleted and gone.
                    if edit.kind == "delete" or rows or key not in deleted_keys:
                        remarks.setdefault(remark, []).append(key)
                elif is_whole and former and not rows:
                    missed.add(key)
                if edit.kind == "delete" or len(rows) == 1:
                    each.key_places.extend([place] * len(rows))
                    each.rows.extend(rows)
            deleted.update(each.rows if edit.kind == "delete" and keys else ())
        # Shards may be repacked in two commits: one adds the new, and one removes the old.
        kept = Lookup.of(self._shard_set).rows_by_key(
            missed, [i for same in self._same.values() for i in same]
        )
        if twins := [key for key, rows in kept.items() if not deleted.issuperset(rows)]:
            remarks[_HAS_TWIN] = twins
        for remark, concerned in remarks.items():
            warnings.warn(f"{label!r}: {remark}: {listed(concerned)}", UltarWarning, stacklevel=5)
        return placed

    def _require_the_same_keys(self, label: str) -> None:
        """By another rule, a deleted key would not be found, and its sample would come back."""
        for i in (i for same in self._new.values() for i in same):
            file = self._files.get(self._names[i])
            if file and (rule := self._shard_set.key_rule(i)) != file.key_rule:
                raise VersionError(
                    f"{label!r}: its deletions and overlays name keys by the rule {file.key_rule}, "
                    f"but {self._names[i]!r} is indexed by {rule}; keep to {file.key_rule}, or "
                    "make a copy with `ultar-dataloader pack --version`"
                )

    def _place_by_row(self, placed: Placed) -> dict[int, str | None]:
        """Return the places of the keys that are left, each with the name of its last shard."""
        edit = placed.edit
        strays: dict[int, str | None] = {}
        if self._new and not edit.is_confined:
            known = {place for ours, _ in edit.places.values() for place in ours}
            strays = {place: None for place in range(len(edit.keys)) if place not in known}
        for name, (ours, rows) in edit.places.items():
            renamed = self._new.get(self._files[name].facts or (), [])
            shard_indexes = self._same.get(name) or (renamed if len(renamed) == 1 else [])
            for shard_index in shard_indexes:
                start = self._shard_set.shard_rows(shard_index).start
                placed.key_places.extend(ours)
                placed.rows.extend([start + row for row in rows])
            if not shard_indexes:
                strays.update(dict.fromkeys(ours, name))
        return strays

    def _choose(self, edit: Edit, rows: list[int], former: str | None, gone: set[int]) -> list[int]:
        in_former = [row for row in rows if self._names[self._shard_set.shard_of(row)] == former]
        rows = in_former if in_former or edit.is_confined else rows
        return [row for row in rows if row not in gone] or rows


def _remark(edit: Edit, row_count: int, *, is_missed: bool) -> str | None:
    if row_count > 1 and edit.kind == "delete":
        return "shards have changed, and several rows now have a deleted key; all are left out"
    if row_count > 1:
        return "an overlay is not applied, as several rows now have its key; overlay it again"
    if row_count or not is_missed:
        return None
    if edit.kind == "overlay":
        return "an overlay is not applied, as shards have changed and its sample is not found"
    if edit.is_confined:
        return "a key was deleted from a shard that has lost it; if it has moved, delete it again"
    return None
