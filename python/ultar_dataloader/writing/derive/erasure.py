"""Takes purged rows out of side shards. `derive` notes each of its folders in the user's cache."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ultar_dataloader.errors import PackError
from ultar_dataloader.util import cache
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.record import File
from ultar_dataloader.writing.derive.addition import Addition, Kept
from ultar_dataloader.writing.derive.note import Source, rows_in
from ultar_dataloader.writing.derive.row_inputs import path_hash
from ultar_dataloader.writing.derive.side_folder import OWN, SideFolder, SideShard


class _Excision(NamedTuple):
    """What one purge has made of one shard."""

    rows: list[int]
    before: tuple[int, int, int]
    after: tuple[int, int, int]


def register(folder: SideFolder, shard_paths: Iterable[bytes]) -> None:
    """The file has the folder, and then those of the source shards."""
    parents = {os.path.dirname(path) for path in shard_paths}
    cache.note(b"derived", [folder.location.path, *sorted({*parents, *map(_real, parents)})])


def registered(dataset: Folder) -> list[bytes]:
    """The folders that this user has derived from the dataset's shards, and not removed."""
    found, tops = set(), (dataset.top, os.path.join(_real(dataset.top), b""))
    for out, *parents in cache.notes(b"derived"):
        is_there = b"://" in out or os.path.isdir(out)
        if is_there and any(os.path.join(x, b"").startswith(tops) for x in parents):
            found.add(out)
    return sorted(found)


def checked(out: bytes) -> bytes:
    """A folder that the user has named."""
    if b"://" not in out and not os.path.isdir(os.path.join(out, os.fsencode(OWN))):
        raise PackError(f"{os.fsdecode(out)!r} is no folder of `derive`; check the path")
    return out


def erase(dataset: Folder, out: bytes) -> None:
    """It follows all purges of the history, so it can be run again."""
    excisions = defaultdict(list)
    for excision in _excisions(dataset):
        excisions[excision.before[:2]].append(excision)
    latest = dataset.history.version(dataset.history.latest)
    names = {name for purge in dataset.history.purges().values() for name in purge.shards}
    today = {path_hash(dataset.path(x)): latest.files[x].facts for x in names & latest.files.keys()}
    folder = SideFolder(os.fsdecode(out), dataset.inputs.storage.narrowed([]))
    for family in folder.families(folder.sizes()).values():
        for number, shard in enumerate(family, family[-1].number + 1):
            if not (note := shard.note):
                continue
            facts, own = note.source.facts[:2], list(_of_source(note.source, excisions))
            if own and note.format > 1:
                _without(shard, number, own).write(folder, [], "auto")
            elif own or today.get(note.source.path, facts) != facts:
                # It is not known which rows it has, or which function has written them.
                folder.remove(shard)


def _of_source(source: Source, excisions: Mapping[Any, list[_Excision]]) -> Iterator[_Excision]:
    """Those that have followed one another since it was read."""
    while found := [x for x in excisions.get(source.facts[:2], ()) if source.has_facts(x.before)]:
        yield found[0]
        source = structs.replace(source, facts=found[0].after)


def _without(shard: SideShard, number: int, excisions: list[_Excision]) -> Addition:
    note = shard.note
    assert note
    rows = new_rows = rows_in(note.computed)
    hashes = note.input_hashes()
    for excision in excisions:
        is_kept = ~np.isin(new_rows, excision.rows)
        rows, new_rows, hashes = rows[is_kept], new_rows[is_kept], hashes[is_kept]
        new_rows = new_rows - np.searchsorted(excision.rows, new_rows)
    return Addition(
        SideShard(shard.family, number, None),
        note.function,
        structs.replace(note.source, facts=excisions[-1].after, stamp="", checksums=""),
        note.key_rule,
        rows[:0],
        hashes[:0],
        [Kept(shard, rows, new_rows, hashes)],
        [shard],
    )


def _excisions(dataset: Folder) -> Iterator[_Excision]:
    for number, purge in dataset.history.purges().items():
        before, after = (dataset.history.version(x, until=x).files for x in (number - 1, number))
        for name, shard in purge.shards.items():
            yield _Excision(shard.rows, _facts_of(before[name]), _facts_of(after[name]))


def _facts_of(file: File) -> tuple[int, int, int]:
    assert file.facts
    return *file.facts, file.payload_digest


def _real(path: bytes) -> bytes:
    return path if b"://" in path else os.path.realpath(path)
