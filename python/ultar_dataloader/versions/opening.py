"""The table of a version, or of some shards as they stand with the latest edits."""

import os
from collections.abc import Sequence

from ultar_dataloader._arguments import Backend
from ultar_dataloader._layer import Layer
from ultar_dataloader._origin import Origin, absolute_folder
from ultar_dataloader._table import Table
from ultar_dataloader.errors import VersionError
from ultar_dataloader.versions.edits import Fetch, read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.placing import Placed, Placer
from ultar_dataloader.versions.shards import open_checked

Opened = tuple[Version, Layer, Fetch]
"""A version of a folder or a store, the layer of its shards, and the way to its own files."""


def open_in_folder(
    origin: Origin, number: int, *, fields: tuple[str, ...] | None, io: Backend, build: bool
) -> Opened:
    folder = Folder(origin)
    version = folder.history.version(number)
    shards = open_checked(folder, version, io=io, build=build)
    return version, Layer(shards, fields=fields, io=io, origin=origin), folder.fetch


def with_own_edits(opened: Opened) -> Table:
    version, layer, fetch = opened
    assert layer.origin
    label = os.fsdecode(layer.origin.inputs[0])
    if not version.shard_names:
        raise VersionError(f"{label!r}: version {version.number} has no shards, only other files")
    layer.version = version.number
    placer = Placer(layer, dict(enumerate(version.shard_names)), version.files)
    return _table(layer, [(placer.place(read_edits(version, fetch), label), fetch)])


def with_latest_edits(layer: Layer, tops: Sequence[bytes]) -> Table:
    """Apply those of each of these folders to the layer's shards that lie in it."""
    assert layer.origin
    split = [os.path.split(path) for path in layer.shards.paths]
    absolute = {parent: absolute_folder(parent) for parent in {parent for parent, _ in split}}
    paths = [absolute[parent] + name for parent, name in split]
    named = tuple(map(absolute_folder, layer.origin.inputs))
    edits, matching = [], []
    for top in tops:
        folder = Folder(layer.origin, top)
        if not folder.history.latest:
            continue
        version = folder.history.version(folder.history.latest)
        names = {i: folder.name(path) for i, path in enumerate(paths) if path.startswith(top)}
        placer = Placer(layer, names, version.files)
        own = read_edits(version, folder.fetch)
        edits.append(
            (placer.place(own, folder.label, is_whole=top.startswith(named)), folder.fetch)
        )
        if paths == list(map(folder.path, version.shard_names)) and all(
            version.files[name].fits(layer.shards.at(i)) for i, name in names.items()
        ):
            matching.append(version)
    layer.version = _number_of(matching, edit_count=sum(len(placed) for placed, _ in edits))
    return _table(layer, edits)


def _number_of(matching: list[Version], *, edit_count: int) -> int | None:
    """With folders in folders, the rows are a version's only if no other's edits apply too."""
    return next((x.number for x in reversed(matching) if len(x.edits) == edit_count), None)


def _table(layer: Layer, edits: Sequence[tuple[list[Placed], Fetch]]) -> Table:
    if not any(placed for placed, _ in edits):
        return Table.of(layer)
    from ultar_dataloader.versions.applying import table_of  # It imports numpy.

    return table_of(layer, edits)
