"""Finds the rows that a version's edits mean, among shards that may have changed since."""

import functools
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from ultar_dataloader.errors import UltarWarning, VersionError
from ultar_dataloader.keys.lookup import Lookup
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.shards.token_pair import companions, is_pair
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions.edits import Edit, Places
from ultar_dataloader.versions.record import File
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View

_COMPARED_COUNT = 64
"""So many pairs of samples are in memory at a time."""

_SEVERAL_DELETED = "shards have changed, and several rows now have a deleted key; all are left out"
_SEVERAL = "an overlay cannot be applied, as several rows now have its key"
_NOT_FOUND = "an overlay cannot be applied, as shards have changed and its sample is not found"
_TWIN = {
    "delete": "a deleted sample has left its shard, and another row with its key may be a copy",
    "overlay": "an overlay's sample has left its shard, and another row with its key may be a copy",
}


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


class _Doubt(NamedTuple):
    cause: str
    key: str
    rows: list[int]
    """Those that the edit may mean."""


class Placer:
    """Places the edits of a version with these `files`.

    `names` has the name in the version's folder of each of the shard set's shards that lie in it.
    A shard that is as recorded costs nothing. Only the others are searched. A key that is added
    again beside a deleted one is a new sample, unless it has the same bytes.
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

    def place(
        self, edits: Sequence[Edit], label: str, *, is_whole: bool = True, force: bool = False
    ) -> list[Placed]:
        """`is_whole` says that these are all of the folder's shards, so what they lack is gone.

        It raises for a key whose row is in doubt. With `force`, such a key gets no row.
        """
        if edits:
            self._require_the_same_keys(label)
        if not force:
            self._refuse_renamed_pairs(edits, label)
        placed = [Placed(edit, [], []) for edit in edits]
        strays = [self._place_by_row(each) for each in placed]
        keys = {edit.keys[i] for edit, own in zip(edits, strays, strict=True) for i in own}
        keys.update(
            key for edit in edits if self._new and not edit.is_confined for key in edit.keys
        )
        found = self._find(keys, self._new.values())
        deleted: set[int] = set()
        several: list[str] = []
        doubts: list[_Doubt] = []
        missed: set[tuple[str, str]] = set()
        for each, own in zip(placed, strays, strict=True):
            edit = each.edit
            self._place_in_copies(each, found, own)
            settled = set(each.key_places) if own else set()
            for place, former in own.items():
                key = edit.keys[place]
                rows = self._choose(edit, found.get(key, []), former, deleted)
                if not rows and is_whole and former and place not in settled:
                    missed.add((edit.kind, key))
                if len(rows) > 1 and edit.kind == "overlay":
                    doubts.append(_Doubt(_SEVERAL, key, rows))
                    continue
                several += [key] * (len(rows) > 1)
                each.key_places.extend([place] * len(rows))
                each.rows.extend(rows)
            deleted.update(each.rows if edit.kind == "delete" and keys else ())
        if not force:
            _refuse(label, doubts + self._doubts_of(missed, found, edits), deleted)
        if several:
            message = f"{label!r}: {_SEVERAL_DELETED}: {listed(several)}"
            warnings.warn(message, UltarWarning, stacklevel=5)
        return placed

    def _find(self, keys: set[str], shards: Iterable[list[int]]) -> dict[str, list[int]]:
        return Lookup.of(self._shard_set).rows_by_key(keys, [i for same in shards for i in same])

    def _doubts_of(
        self, missed: set[tuple[str, str]], found: Mapping[str, list[int]], edits: Sequence[Edit]
    ) -> list[_Doubt]:
        """For keys that have left their shards. If those have only been removed, all is well."""
        # Shards may be repacked in two commits: one adds the new, and one removes the old.
        kept = self._find({key for _, key in missed}, self._same.values())
        deleted = {key for x in edits if missed and x.kind == "delete" for key in x.keys}
        doubts: list[_Doubt] = []
        for kind, key in sorted(missed):
            if twins := [*kept.get(key, ()), *found.get(key, ())]:
                doubts.append(_Doubt(_TWIN[kind], key, twins))
            elif self._new and key not in deleted:
                doubts.append(_Doubt(_NOT_FOUND, key, []))
        return doubts

    def _place_in_copies(
        self, placed: Placed, found: Mapping[str, list[int]], strays: Container[int]
    ) -> None:
        """A row of a new shard that has the key and the bytes of an edited one is that sample."""
        if not found or placed.edit.is_confined:
            return
        known = set(placed.rows)
        pairs = [
            (place, row, other)
            for place, row in zip(placed.key_places, placed.rows, strict=True)
            for other in found.get(placed.edit.keys[place], ())
            if other not in known and place not in strays
        ]
        for start in range(0, len(pairs), _COMPARED_COUNT):
            some = pairs[start : start + _COMPARED_COUNT]
            samples = self._reader.take([row for pair in some for row in pair[1:]])
            for (place, _, other), a, b in zip(some, samples[::2], samples[1::2], strict=True):
                if other not in known and a == b | {"__url__": a["__url__"]}:
                    known.add(other)
                    placed.key_places.append(place)
                    placed.rows.append(other)

    @functools.cached_property
    def _reader(self) -> RowReader:
        return RowReader([View.of(self._shard_set.with_all_fields())])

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

    def _refuse_renamed_pairs(self, edits: Sequence[Edit], label: str) -> None:
        """Without a .keys, a pair's keys change with its name, so no deleted one would be found."""
        shards = self._shard_set.shards
        new = {shards.at(i)[2:4]: self._names[i] for x in self._new.values() for i in x}
        for name in {x for edit in edits for x in edit.places if new and is_pair(x)}:
            file = self._files[name]
            is_placed = name in self._same or file.facts in self._new
            if is_placed or not file.facts or companions(name)[1] in self._files:
                continue
            if (other := new.get((file.size, file.facts[0]), name)) not in self._files:
                raise VersionError(
                    f"{label!r}: {other!r} may be {name!r} under a new name, which gives its "
                    "documents other keys, so their deletions and overlays would be lost; name it "
                    "as before, or go on without these edits by `ultar-dataloader commit --force`"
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


def _refuse(label: str, doubts: list[_Doubt], deleted: set[int]) -> None:
    """Nobody reads a row that is deleted."""
    keys: dict[str, list[str]] = {}
    for cause, key, rows in doubts:
        if not rows or not deleted.issuperset(rows):
            keys.setdefault(cause, []).append(key)
    if keys:
        causes = "; ".join(f"{cause}: {listed(own)}" for cause, own in keys.items())
        raise VersionError(
            f"{label!r}: {causes}. Put the shards back; or go on without these edits by "
            "`ultar-dataloader commit --force`, and then delete or overlay the rows that need it"
        )
