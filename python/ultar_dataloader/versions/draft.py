"""Makes versions. One that loses the race for its number is made again on top of the winner."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ultar_dataloader.errors import UltarWarning, VersionError
from ultar_dataloader.keys.lookup import Lookup, shard_index_of, typed_shard
from ultar_dataloader.shards.markers import is_store
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions import claim, exports, shards, signs, snapshot
from ultar_dataloader.versions.edits import Edit, read_edits
from ultar_dataloader.versions.folder import Advance, Folder
from ultar_dataloader.versions.history import Version, next_record
from ultar_dataloader.versions.overlays import Overlay
from ultar_dataloader.versions.placement import Placed, Placer
from ultar_dataloader.versions.record import (
    File,
    Purge,
    files_of,
    is_own,
    plain_archives_of,
    shard_names_of,
)
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Part

Tidy = Callable[[str], str]


class Draft:
    """The next version: its files, the shard set of its shards, and the edits placed in that."""

    def __init__(
        self,
        folder: Folder,
        files: Mapping[str, File],
        indexed: shards.Indexed,
        present: Mapping[str, File],
        *,
        force: bool = False,
    ) -> None:
        """`present` are the files that the folder has. `force` is that of `commit`."""
        self._folder, self._present, self._force = folder, present, force
        self._files = {name: file for name, file in files.items() if not is_own(name)}
        self._own = {name: file for name, file in files.items() if is_own(name)}
        """Those that its edits may name."""
        self._names = shard_names_of(files)
        self._shard_set = folder.shard_set(indexed[name] for name in self._names)
        self._placed: list[Placed] = []
        self._stored: dict[bytes, str] = {}

    def take_edits(self, version: Version) -> None:
        """Have those of another version, in place of any so far."""
        edits = read_edits(version, self._folder.fetch)
        placer = Placer(self._shard_set, dict(enumerate(self._names)), version.files)
        self._placed = placer.place(edits, self._folder.label, force=self._force)
        self._own |= {name: file for name, file in version.files.items() if is_own(name)}
        # After a purge, the files have other rows than the edits that were read from them.
        if not version.purged_rows:
            self._stored |= {x.encode(): name for x, name in zip(edits, version.edits, strict=True)}

    def delete(
        self, keys: Iterable[str], *, shard: str | None, tidy: Tidy = str, missing_ok: bool = False
    ) -> int:
        """Return the count. `tidy` gives another spelling to try for a key that no row has."""
        rows = self._find(list(dict.fromkeys(keys)), shard, tidy, missing_ok=missing_ok)
        if rows:
            self._add(Edit("delete", sorted(rows), {}, [], shard is not None), rows)
        return len(rows)

    @property
    def shard_names(self) -> set[str]:
        return set(self._names)

    def overlay(self, overlay: Overlay, *, shard: str | None) -> None:
        rows = self._find(overlay.keys, shard, str, is_exact=True)
        present = Distinct(Part(self._shard_set, np.array(list(rows.values())))).fields()
        new = sorted(overlay.fields - present)
        for field in () if self._force else new:
            if meant := _resembling(field, present - overlay.fields):
                raise VersionError(
                    f"{overlay.label!r}: nothing is changed: it would add {field!r}, and leave "
                    f"{meant!r} as it is; mend the name, or give --force if it is a new field"
                )
        if new:
            message = (
                f"{overlay.label!r} adds {listed(new)} to samples whose shards have only "
                f"{listed(sorted(present))}; if that is a misspelling, undo it with `revert`"
            )
            warnings.warn(message, UltarWarning, stacklevel=2)
        pieces, files = overlay.keep(self._folder)
        self._own |= files
        self._add(Edit("overlay", overlay.keys, {}, pieces, shard is not None), rows)

    def record(self, parent: Version | None, message: str, purge: Purge | None = None) -> bytes:
        """Store the edits that are new or have moved, and return the record that names them."""
        files, names = self._without_exports(parent), []
        for placed in self._placed:
            content = placed.anchored(self._shard_set, self._names).encode()
            if (name := self._stored.get(content)) is None:
                name, self._own[name] = self._folder.keep(content, "edit")
            names.append(name)
            files.update((own, self._own[own]) for own in [name, *placed.edit.file_names])
        # Earlier versions find their rewritten overlays among the files of a purge.
        for replacing in purge.edits.values() if purge else ():
            files.update((own, self._own[own]) for own in replacing)
        return next_record(parent, files, names, message, purge)

    def _without_exports(self, parent: Version | None) -> dict[str, File]:
        """Remove those that this version makes wrong, and return the other files."""
        former, shard_of = parent.files if parent else {}, self._shard_set.shard_of
        edited = {self._names[shard_of(row)] for placed in self._placed for row in placed.rows}
        changed = (
            x for x in self._names if x in former and former[x].facts != self._files[x].facts
        )
        rewritten = self._present.keys() & changed
        gone = exports.remove(self._folder, self._present, edited, former, rewritten)
        left = (self._present.keys() - gone).union(*map(files_of, self._names))
        return {k: x for k, x in self._files.items() if k in left or not exports.is_export(k)}

    def _add(self, edit: Edit, rows: Mapping[str, int]) -> None:
        self._placed.append(Placed(edit, list(range(len(rows))), [rows[x] for x in edit.keys]))

    def _find(
        self,
        keys: list[str],
        shard: str | None,
        tidy: Tidy,
        *,
        missing_ok: bool = False,
        is_exact: bool = False,
    ) -> dict[str, int]:
        """Return the one row of each key, or refuse them all."""
        among = range(len(self._names)) if shard is None else [self._shard_index(shard)]
        spellings, lookup = {*keys, *map(tidy, keys)}, Lookup.of(self._shard_set)
        found = lookup.rows_by_key(spellings, among)
        keys = [key if key in found or tidy(key) not in found else tidy(key) for key in keys]
        stored = lookup.as_stored([tidy(key) for key in keys if key not in found], among)
        if stored and is_exact:
            given, own = next(iter(stored.items()))
            raise VersionError(
                f"{self._folder.label!r}: nothing is changed: the shards spell {given!a} as "
                f"{own!a}, in another Unicode normal form or with _ for dots; spell "
                f"{listed(stored)} in the overlay as `ultar-dataloader ls --json` does"
            )
        found |= lookup.rows_by_key(stored.values(), among)
        keys = [key if key in found else stored.get(tidy(key), key) for key in keys]
        gone = {row for each in self._placed if each.edit.kind == "delete" for row in each.rows}
        live = {key: [row for row in found.get(key, ()) if row not in gone] for key in keys}
        if missing_ok:
            live = {key: rows for key, rows in live.items() if rows}
        problems = []
        if unknown := [key for key in live if key not in found]:
            problems.append(
                f"no row has the key {listed(unknown)}; `ultar-dataloader ls` lists the keys"
            )
            if plain := plain_archives_of(self._files):
                problems.append(
                    f"recorded as plain files: {listed(sorted(plain))}; to make shards of them, "
                    "rename them and commit"
                )
        if deleted := [key for key, rows in live.items() if key in found and not rows]:
            problems.append(f"deleted already: {listed(deleted)}; `revert` brings samples back")
        if several := [key for key, rows in live.items() if len(rows) > 1]:
            names = {self._names[self._shard_set.shard_of(row)]: None for row in live[several[0]]}
            problems.append(
                f"ambiguous: several rows have the key {listed(several)}, the first in "
                f"{listed(names)}; choose a shard with --shard"
            )
        if shard is None and (waiting := self._in_uncommitted(spellings)):
            problems = [
                f"a shard that is not committed has the key {listed(waiting)}; record it first "
                "with `ultar-dataloader commit`"
            ]
        if problems:
            raise VersionError(
                f"{self._folder.label!r}: nothing is changed: " + "\n".join(problems)
            )
        return {key: rows[0] for key, rows in live.items()}

    def _in_uncommitted(self, keys: set[str]) -> list[str]:
        """Readers of the folder get those rows, and an edit would miss them."""
        recorded = {*self._names, *plain_archives_of(self._files)}
        names = [x for x in snapshot.shards_among(self._present) if x not in recorded]
        indexed = shards.available(self._folder, names, io="auto", build=True)
        others = self._folder.shard_set(indexed[x] for x in names if x in indexed)
        lookup = Lookup.of(others)
        return sorted({*lookup.rows_by_key(keys), *lookup.as_stored(keys)})

    def _shard_index(self, shard: str) -> int:
        try:
            name = self._folder.path(shard) if shard in self._names else typed_shard(shard)
            return shard_index_of(self._shard_set, name)
        except (IndexError, ValueError):
            raise VersionError(
                f"{self._folder.label!r}: no committed shard is called {shard!r}; give its name in "
                "the folder, its path as `ls` shows it, or its number from 0"
            ) from None


def commit(
    folder: Folder,
    message: str,
    change: Callable[[Draft], str | None] | None = None,
    *,
    advance: Advance = int,
    force: bool = False,
) -> Version:
    """Record the folder's files; or with `change`, the latest version's with other edits.

    The first version always records the folder. `change` gives the message if there is none.
    With `force`, an edit whose row is in doubt is left without one, and any field may be added.
    """
    if is_store(folder.inputs):
        raise VersionError(f"{folder.label!r} is a store; commit in the dataset's folder, and push")
    if folder.purge_notes():
        raise VersionError(
            f"{folder.label!r}: a purge is under way or was killed; let it end, or run "
            "`ultar-dataloader purge` again"
        )
    with claim.for_commit(folder):
        return _commit(folder, message, change, advance, force=force)


def _commit(
    folder: Folder,
    message: str,
    change: Callable[[Draft], str | None] | None,
    advance: Advance,
    *,
    force: bool,
) -> Version:
    history, present = folder.history, snapshot.list_files(folder)
    signs.check(folder, snapshot.shards_among(present))
    # A run that was killed after it had made its version may not have told of it.
    signs.update(folder)
    hashed: dict[str, File] = {}
    default_message = None
    while True:
        number = history.latest + 1
        parent = history.version(number - 1) if number > 1 else None
        if change and parent:
            # Rows are found in the indexes, so those alone need to be as recorded.
            indexed = shards.as_recorded(folder, parent, parent.shard_names)
            draft = Draft(folder, parent.files, indexed, present, force=force)
        else:
            known = {**(parent.files if parent else {}), **hashed}
            hashed, indexed = snapshot.take(folder, known, advance)
            if not hashed and not parent:
                raise VersionError(f"{folder.label!r}: it has no files to commit; check the path")
            draft = Draft(folder, hashed, indexed, hashed, force=force)
        if parent:
            draft.take_edits(parent)
        if change:
            default_message = change(draft)
        record = draft.record(parent, message or default_message or "")
        try:
            history.append(record)
        except FileExistsError:
            if history.latest < number:
                raise VersionError(
                    f"{folder.label!r}: version {number} exists but is not listed yet; try again"
                ) from None
            continue
        signs.update(folder)
        # An export may have been written meanwhile.
        exports.clear(folder)
        others = sorted(present.keys() - parent.files.keys()) if change and parent else []
        if new := [name for name in others if not exports.is_export(name)]:
            text = f"{folder.label!r}: not in this version until a plain `commit`: {listed(new)}"
            warnings.warn(text, UltarWarning, stacklevel=2)
        return history.version(number)


def _resembling(field: str, others: Iterable[str]) -> str | None:
    """The one of which it looks like a misspelling."""
    names = sorted(others)
    swapped = [x for x in names if sorted(x) == sorted(field)]
    return next(iter(swapped + difflib.get_close_matches(field, names, cutoff=0.8)), None)
