"""What differs between two versions of a folder or a store, and what cannot be known of that."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ultar_dataloader.errors import UltarError, UnavailableError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import is_store
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.store.stored_version import open_version
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.versions.edits import Fetch, read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.record import is_own
from ultar_dataloader.versions.shards import available
from ultar_dataloader.views.view import View

_Shard = tuple[Any, ...]
"""What a shard holds, and how many shards before it hold the same. A new name changes neither."""

_Row = tuple[_Shard, int]


class Changes(NamedTuple):
    added: list[str]
    removed: list[str]
    changed: list[str]

    @classmethod
    def between(cls, old: Mapping[str, Any], new: Mapping[str, Any]) -> "Changes":
        changed = (name for name in old.keys() & new.keys() if old[name] != new[name])
        return cls(
            sorted(new.keys() - old.keys()), sorted(old.keys() - new.keys()), sorted(changed)
        )


class Difference(NamedTuple):
    files: Changes
    keys: Changes
    unknown: list[str]
    """A sentence for each thing that `keys` may lack."""


def file_changes(old: Version | None, new: Version) -> Changes:
    before, after = (
        {name: (file.size, file.content) for name, file in files.items() if not is_own(name)}
        for files in (old.files if old else {}, new.files)
    )
    return Changes.between(before, after)


def compare(inputs: Inputs, old: Version, new: Version) -> Difference:
    """Only the shards that one version lacks are listed, and only in a store are they read."""
    files, sides = file_changes(old, new), []
    for version in (old, new):
        try:
            sides.append(_Compared(inputs, version))
        except UltarError as error:
            note = f"the keys of version {version.number} cannot be known: {error}"
            return Difference(files, Changes([], [], []), [note])
    # A hash cannot be compared with a size.
    sides[0].reads_bytes = sides[1].reads_bytes = all(x.reads_bytes for x in sides)
    common = set(sides[0].shards.values()) & set(sides[1].shards.values())
    edited = {row: key for side in sides for row, key in side.keys.items() if row[0] in common}
    unknown = []
    listed: list[dict[str, list[tuple[str, Any]]]] = [{}, {}]
    unlisted = set()
    for side, rows in zip(sides, listed, strict=True):
        for name in (name for name, shard in side.shards.items() if shard not in common):
            try:
                rows[name] = list(side.rows(name))
            except UnavailableError:
                raise
            except UltarError:
                unlisted.add(name)
                unknown.append(
                    f"the keys of {name!r} in version {side.version.number} cannot be known, as "
                    "its index is gone; that shard is left out on both sides"
                )

    samples: list[dict[str, Counter[Any]]] = [{}, {}]
    for side, rows, found in zip(sides, listed, samples, strict=True):
        entries = [(row, key, row) for row, key in edited.items()]
        for name in rows.keys() - unlisted:
            entries += [((side.shards[name], i), *entry) for i, entry in enumerate(rows[name])]
        for row, key, fields in entries:
            if row not in side.deleted:
                found.setdefault(key, Counter())[fields, side.overlays.get(row)] += 1
    before, after = samples
    alike = [key for key in before.keys() & after.keys() if before[key] == after[key]]
    if not sides[0].reads_bytes and (count := len(set(alike) - set(edited.values()))):
        unknown.append(
            f"{count:,} of the keys in rewritten shards have fields of the same sizes as before; "
            "whether their bytes differ cannot be known here"
            + ("" if sides[0].shard_set else ", but a diff in a store compares them")
        )
    return Difference(files, Changes.between(before, after), unknown)


class _Compared:
    def __init__(self, inputs: Inputs, version: Version) -> None:
        self.version = version
        self._folder = Folder(inputs)
        self.shard_set: ShardSet | None = None
        fetch: Fetch = self._folder.fetch
        if (is_stored := is_store(inputs)) and version.shard_names:
            _, self.shard_set, fetch = open_version(inputs, version.number, fields=None, io="auto")
        self.reads_bytes = is_stored and not version.whole_shard_names
        self.shards: dict[str, _Shard] = {}
        counts: Counter[Any] = Counter()
        for name in version.shard_names:
            counts[held := version.files[name].identity] += 1
            self.shards[name] = *held, counts[held]
        self._places = {name: i for i, name in enumerate(self.shards)}
        self.keys: dict[_Row, str] = {}
        self.deleted: set[_Row] = set()
        self.overlays: dict[_Row, tuple[Any, ...]] = {}
        for edit in read_edits(version, fetch):
            names = tuple(edit.file_names)
            for name, (places, numbers) in edit.places.items():
                for place, number in zip(places, numbers, strict=True):
                    self.keys[row := (self.shards[name], number)] = edit.keys[place]
                    if edit.kind == "delete":
                        self.deleted.add(row)
                    else:
                        self.overlays[row] = *self.overlays.get(row, ()), names

    def rows(self, name: str) -> Iterator[tuple[str, Any]]:
        """Each key of a shard, with its fields' hashes, or else their sizes."""
        if self.shard_set and not self.reads_bytes:
            return _sizes(self.shard_set.of_shards([self._places[name]]))
        if self.shard_set:
            return _hashes(self.shard_set, self.shard_set.shard_rows(self._places[name]))
        folder, file = self._folder, self.version.files[name]
        shard = folder.kept_shard(name, file)
        # A folder that was pulled has only the indexes beside its shards.
        if not folder.locate(shard.index_path).exists():
            beside = available(folder, [name], io="auto", build=True).get(name, shard)
            shard = shard._replace(index_path=beside.index_path)
        return _sizes(folder.shard_set([shard]))


def _sizes(shard_set: ShardSet) -> Iterator[tuple[str, Any]]:
    for listing in shard_set.lister().listings(range(shard_set.row_count), keys=True, members=True):
        for key, members in listing.rows():
            yield text_of(key), frozenset((field.lower(), size) for field, _, size in members)


def _hashes(shard_set: ShardSet, rows: range) -> Iterator[tuple[str, Any]]:
    if not rows:
        return
    with stream_of_rows(View.of(shard_set), rows) as each:
        for sample in each:
            fields = [(name, data) for name, data in sample.items() if isinstance(data, bytes)]
            yield sample["__key__"], frozenset((x, hashlib.sha256(y).digest()) for x, y in fields)
