"""`Coverage`: which side shards have the results for a unit's rows, and which rows have none."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ultar_dataloader.errors import PackError
from ultar_dataloader.views.view import Numbers, View
from ultar_dataloader.writing.derive.fingerprint import Fingerprint
from ultar_dataloader.writing.derive.note import Note, rows_in
from ultar_dataloader.writing.derive.row_inputs import RowInputs, first_hash_of, hashes_of
from ultar_dataloader.writing.derive.side_folder import SideFolder, SideShard
from ultar_dataloader.writing.derive.units import Unit, alone


class Coverage:
    """Rows are numbered within the source shard."""

    def __init__(
        self, view: View, inputs: RowInputs, unit: Unit, family: Sequence[SideShard]
    ) -> None:
        self._view, self._inputs, self.unit, self.family = view, inputs, unit, family
        self.source = inputs.source(unit.shard_index)
        self.found: list[tuple[SideShard, Numbers | None]] = []
        """Each with the rows whose results it gives; None if that is all of the source's."""
        self.outdated: list[SideShard] = []
        """Those that are damaged, or have results for what this same source had before."""
        self.is_missing = np.ones(len(unit.numbers), bool)
        for shard in family:
            if self.is_missing.any():
                self._take_from(shard)

    @functools.cached_property
    def rows(self) -> Numbers:
        view, numbers = self._view, self.unit.listed()
        rows = numbers if view.base_rows is None else view.base_rows[numbers]
        return np.subtract(rows, view.base.row_starts[self.unit.shard_index], dtype="i8")

    @functools.cached_property
    def hashes(self) -> Numbers:
        is_bare = len(self._view.parts) == 1
        return np.zeros(len(self.rows), "<u8") if is_bare else hashes_of(self._alone)

    @functools.cached_property
    def checksums(self) -> str:
        return self._inputs.checksums(self.unit.shard_index)

    def kept(self) -> Iterator[tuple[SideShard, Numbers, Numbers]]:
        """What the outdated ones have that still holds, with its rows and their hashes."""
        known = self.rows[self.is_missing]
        for shard in self.family:
            if shard.note and shard not in self.outdated and self._has_source(shard.note):
                known = np.union1d(known, rows_in(shard.note.computed))
        for shard in self.outdated:
            if shard.note and self._has_source(shard.note) and not shard.note.others:
                rows = rows_in(shard.note.computed)
                is_kept = ~np.isin(rows, known)
                known = np.union1d(known, rows)
                yield shard, rows[is_kept], shard.note.input_hashes()[is_kept]

    def _take_from(self, shard: SideShard) -> None:
        note, own = shard.note, self.source
        if not note or not self._has_source(note):
            if not note or (note.source.reading == own.reading and self._is_of_this_place(note)):
                self.outdated.append(shard)
            return
        is_whole = note.computed == (0, own.facts[0]) and not (note.inputs or note.others)
        if is_whole and len(self._view.parts) == 1 and not self.found:
            self.found.append((shard, None))
            self.is_missing[:] = False
            return
        computed = rows_in(note.computed)
        places = computed.searchsorted(self.rows)
        has_row = self.is_missing & (np.append(computed, -1)[places] == self.rows)
        if note.others:
            is_alike = has_row & (note.others == first_hash_of(self._alone))
        else:
            is_alike = has_row & (
                np.append(note.input_hashes(), np.uint64(0))[places] == self.hashes
            )
        if (has_row != is_alike).any() and self._is_of_this_place(note):
            self.outdated.append(shard)
        if is_alike.any():
            self.found.append((shard, self.rows[is_alike]))
            self.is_missing &= ~is_alike

    def _has_source(self, note: Note) -> bool:
        then, now = note.source, self.source
        if then.reading != now.reading or not then.has_facts(now.facts):
            return False
        return (
            then.stamp == now.stamp or not then.checksums or self.checksums in ("", then.checksums)
        )

    def _is_of_this_place(self, note: Note) -> bool:
        """Otherwise it is another dataset's, which may still need it."""
        then, now = note.source, self.source
        return not then.path or (then.path, then.joins) == (now.path, now.joins)

    @functools.cached_property
    def _alone(self) -> View:
        return alone(self._view, self.unit.listed())


def require_function(folder: SideFolder, shard: SideShard, function: Fingerprint) -> None:
    if shard.note and (then := shard.note.function).tag != function.tag:
        raise PackError(
            f"{str(folder.location)!r} has the results of another function"
            f"{function.differences(then)}; choose a new folder. If they still hold, say so with "
            f"tag={then.tag!r}"
        )
