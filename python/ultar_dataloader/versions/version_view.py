"""The view of a version, or of some shards as they stand with the latest edits."""

import os
from collections.abc import Mapping, Sequence

from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.inputs import Inputs, absolute_folder
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.arguments import Backend
from ultar_dataloader.util.shard_names import has_packed_name
from ultar_dataloader.versions.edits import Fetch, read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.past import Histories, names_in
from ultar_dataloader.versions.placement import Placed, Placer
from ultar_dataloader.versions.record import plain_archives_of
from ultar_dataloader.versions.shards import open_checked
from ultar_dataloader.views.view import View

Opened = tuple[Version, ShardSet, Fetch]
"""A version of a folder or a store, the shard set of its shards, and the way to its own files."""


def open_in_folder(
    inputs: Inputs, number: int | str, *, fields: tuple[str, ...] | None, io: Backend, build: bool
) -> Opened:
    folder = Folder(inputs)
    version = folder.history.version(number)
    shards = open_checked(folder, version, io=io, build=build)
    shard_set = ShardSet(shards, fields=fields, io=io, inputs=inputs)
    shard_set.past = Histories(
        inputs, (absolute_folder(folder.top),), ((version.number, folder.history.latest),)
    )
    return version, shard_set, folder.fetch


def with_own_edits(opened: Opened) -> View:
    version, shard_set, fetch = opened
    assert shard_set.inputs
    label = os.fsdecode(shard_set.inputs.paths[0])
    if not version.shard_names:
        raise VersionError(f"{label!r}: version {version.number} has no shards, only other files")
    shard_set.version = version.number
    placer = Placer(shard_set, dict(enumerate(version.shard_names)), version.files)
    return _view(shard_set, [(placer.place(read_edits(version, fetch), label), fetch)])


def with_latest_edits(shard_set: ShardSet, tops: Mapping[bytes, int]) -> View:
    """Apply those of each of these folders to the shard set's shards that lie in it."""
    assert shard_set.inputs
    named = tuple(map(absolute_folder, shard_set.inputs.paths))
    inputs, latest = shard_set.inputs, []
    for top, expected in tops.items():
        folder = Folder(inputs, top)
        folder.history.expect(expected)
        if folder.history.latest:
            latest.append((top, folder, version := folder.history.version(folder.history.latest)))
            if top.startswith(named):
                shard_set = _without_plain_files(shard_set, top, version)
    edits, matching, marks = [], [], {}
    for top, folder, version in latest:
        names, marks[top] = names_in(shard_set.shards.paths, top), (version.number, version.number)
        placer = Placer(shard_set, names, version.files)
        own = read_edits(version, folder.fetch)
        edits.append(
            (placer.place(own, folder.label, is_whole=top.startswith(named)), folder.fetch)
        )
        is_all = len(names) == len(shard_set.shards.paths)
        if (
            is_all
            and list(names.values()) == version.shard_names
            and all(version.files[name].fits(shard_set.shards.at(i)) for i, name in names.items())
        ):
            matching.append(version)
    shard_set.past = Histories(inputs, tuple(marks), tuple(marks.values())) if marks else None
    shard_set.version = _number_of(matching, edit_count=sum(len(placed) for placed, _ in edits))
    return _view(shard_set, edits)


def _without_plain_files(shard_set: ShardSet, top: bytes, version: Version) -> ShardSet:
    """A folder that has no other shards can only be meant for these."""
    paths = shard_set.shards.paths
    if not version.shard_names or not any(map(has_packed_name, paths)):
        return shard_set
    plain, names = plain_archives_of(version.files), names_in(paths, top)
    kept = [i for i in range(len(paths)) if names.get(i) not in plain]
    return shard_set.of_shards(kept) if len(kept) < len(paths) else shard_set


def _number_of(matching: list[Version], *, edit_count: int) -> int | None:
    """With folders in folders, the rows are a version's only if no other's edits apply too."""
    return next((x.number for x in reversed(matching) if len(x.edits) == edit_count), None)


def _view(shard_set: ShardSet, edits: Sequence[tuple[list[Placed], Fetch]]) -> View:
    if not any(placed for placed, _ in edits):
        return View.of(shard_set)
    from ultar_dataloader.versions.edited_view import view_of  # It imports numpy.

    return view_of(shard_set, edits)
