"""Finds out whether paths name plain shards, a folder with versions or a store, and opens them.

Plain shards pay for no import and no request on account of the other two.
"""

from typing import TYPE_CHECKING

from ultar_dataloader._arguments import Backend
from ultar_dataloader._layer import Layer
from ultar_dataloader._markers import is_store, versioned_folders
from ultar_dataloader._opening import open_shards
from ultar_dataloader._origin import Origin
from ultar_dataloader._table import Table
from ultar_dataloader.errors import DamagedShardError

if TYPE_CHECKING:
    from ultar_dataloader.versions.history import History
    from ultar_dataloader.versions.opening import Opened


def open_table(
    origin: Origin,
    version: int | None,
    *,
    fields: tuple[str, ...] | None,
    io: Backend,
    build: bool = True,
    skip_damaged: bool = False,
) -> Table:
    """Without a version: the shards as they stand, or a store's latest version."""
    layer = None
    if version is None and (origin.storage.has_urls or not is_store(origin)):
        try:
            shards = open_shards(origin, build=build, skip_damaged=skip_damaged, io=io)
            if shards.paths or not is_store(origin):
                layer = Layer(shards, fields=fields, io=io, origin=origin)
        except DamagedShardError:
            # A remote store has no tars, and so shows itself by failing as an empty folder does.
            if not is_store(origin):
                raise
    folders = versioned_folders(origin, layer.shards.paths) if layer else []
    if layer and not folders:
        return Table.of(layer)
    from ultar_dataloader.versions import opening

    if layer:
        return opening.with_latest_edits(layer, folders)
    if version is None or is_store(origin):
        opened = open_in_store(origin, version, fields=fields, io=io)
    else:
        opened = opening.open_in_folder(origin, version, fields=fields, io=io, build=build)
    return opening.with_own_edits(opened)


def open_in_store(
    origin: Origin,
    version: int | None,
    *,
    fields: tuple[str, ...] | None = None,
    io: Backend = "auto",
) -> "Opened":
    from ultar_dataloader.store import reading

    return reading.open_version(origin, version, fields=fields, io=io)


def history_of(origin: Origin) -> "History":
    from ultar_dataloader.versions.folder import Folder

    folder = Folder(origin)
    if not is_store(origin):
        return folder.history
    from ultar_dataloader.store.objects import Store

    return Store(origin.inputs[0], origin.storage).history()
