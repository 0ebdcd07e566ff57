"""Finds the shards to export, and makes sure that their indexes describe them as they are now.

Ultar compares headers at every read, and so can trust an index until then. The other tools compare
nothing, and would return wrong bytes.
"""

import os
from collections.abc import Callable

from ultar_dataloader._core import Outcome
from ultar_dataloader._layer import Layer
from ultar_dataloader._reports import USABLE, refuse_or_skip
from ultar_dataloader._wording import printable
from ultar_dataloader.export.destination import Destination
from ultar_dataloader.export.shard import ExportError, Shard
from ultar_dataloader.remote.files import Files
from ultar_dataloader.remote.urls import is_url


def current_shards(open_layer: Callable[[], Layer]) -> tuple[Destination, list[Shard]]:
    """Return the dataset's folder, and its shards."""
    layer = open_layer()
    if _index_touched_shards(layer):
        layer = open_layer()
    if not layer.row_count:
        raise ExportError("the shards have no rows; `ultar-index` says why")
    folder, lister = _folder_of(layer), layer.lister()
    shards: dict[str, Shard] = {}
    for shard_index, path in enumerate(layer.shards.paths):
        name = os.path.relpath(os.fsdecode(path), folder)
        if name in shards:
            raise ExportError(f"{printable(path)} is named twice; name each shard once")
        shards[name] = Shard(layer, lister, shard_index, name=name)
    assert layer.origin
    return Destination(folder, Files(layer.origin.storage)), list(shards.values())


def _index_touched_shards(layer: Layer) -> bool:
    """Index each shard again whose mtime is new, with its index's options. Say if there was one.

    A shard that is written again often keeps its size, since tar pads it to 10 KiB.
    """
    origin = layer.origin
    assert origin
    lister = layer.lister()
    lister.check_shards(range(len(layer.shards.paths)))
    paths = []
    for shard_index, (path, index_path) in enumerate(zip(*layer.shards[:2], strict=True)):
        if lister.summary(shard_index) is None:
            raise ExportError(
                f"{printable(index_path)}: an index in an older format does not say where each "
                "header starts, or what was skipped; run `ultar-index` without --fmt, or keep it "
                "and give --index-dir a new folder"
            )
        # An index in the user's cache has been compared with its shard on opening.
        if origin.index_dir is not None or index_path == path + b".utix":
            paths.append(path)
    if not paths:
        return False

    base = origin.run(mode="inspect", io=layer.io).base if origin.index_dir else b""
    run = origin.run(paths, mode="update", base=base, io=layer.io)
    failures = [(x, run.report(i)) for i, x in enumerate(run.outcomes) if x not in USABLE]
    refuse_or_skip(failures, skip_damaged=False, stacklevel=1)
    return Outcome.INDEXED in run.outcomes


def _folder_of(layer: Layer) -> str:
    """The folder that was named, or else the deepest that holds all the shards."""
    assert layer.origin
    if os.path.isdir(layer.origin.inputs[0]):
        return os.fsdecode(layer.origin.inputs[0])
    paths = layer.shards.paths
    if is_url(given := layer.origin.inputs[0]):
        if all(path.startswith(os.path.join(given, b"")) for path in paths):
            return os.fsdecode(given)
        shared = os.path.commonpath([os.path.dirname(path) for path in paths])
        return os.fsdecode(shared.replace(b":/", b"://", 1))
    folders = {os.path.dirname(os.path.abspath(path)) for path in layer.shards.paths}
    return os.fsdecode(os.path.commonpath(list(folders)))
