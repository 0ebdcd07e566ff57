"""Finds the shards to export, and makes sure that their indexes describe them as they are now.

Ultar compares headers at every read, and so can trust an index until then. The other tools compare
nothing, and would return wrong bytes.
"""

import os
from collections.abc import Callable

from ultar_dataloader._core import IndexShape, Outcome, RunOptions
from ultar_dataloader.export.destination import Destination
from ultar_dataloader.export.shard import ExportedShard, ExportError
from ultar_dataloader.shards.containers import packed_kind
from ultar_dataloader.shards.inputs import upwards
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.storage.location import Location, locate
from ultar_dataloader.util.wording import printable


def current_shards(
    open_shard_set: Callable[[], ShardSet],
) -> tuple[Destination, list[ExportedShard]]:
    """Return the dataset's folder, and its shards."""
    shard_set = open_shard_set()
    if pair := next(filter(is_pair, shard_set.shards.paths), None):
        raise ExportError(
            f"{printable(pair)} is a token pair, and these tools read tars; Megatron reads the "
            "pair as it is, and `ultar-dataloader pack --version` writes its rows as tars"
        )
    if _index_touched_shards(shard_set):
        shard_set = open_shard_set()
    if not shard_set.row_count:
        raise ExportError("the shards have no rows; `ultar-index` says why")
    folder, lister = _folder_of(shard_set), shard_set.lister()
    shards: dict[str, ExportedShard] = {}
    for shard_index, path in enumerate(shard_set.shards.paths):
        name = os.path.relpath(os.fsdecode(path), str(folder))
        if name in shards:
            raise ExportError(f"{printable(path)} is named twice; name each shard once")
        shards[name] = ExportedShard(shard_set, lister, shard_index, name=name)
    return Destination(folder), list(shards.values())


def _index_touched_shards(shard_set: ShardSet) -> bool:
    """Index each shard again whose mtime is new, with its index's options. Say if there was one.

    A shard that is written again often keeps its size, since tar pads it to 10 KiB.
    """
    inputs = shard_set.inputs
    assert inputs
    lister = shard_set.lister()
    lister.check_shards(range(len(shard_set.shards.paths)))
    paths = []
    for shard_index, (path, index_path) in enumerate(zip(*shard_set.shards[:2], strict=True)):
        summary = lister.summary(shard_index)
        if kind := packed_kind(summary):
            raise ExportError(
                f"{printable(path)} is {kind}, and these tools read plain tars; "
                "`ultar-dataloader pack SRC OUT` writes its samples as such"
            )
        if summary and summary.get("key_rule", "first-dot") != "first-dot":
            raise ExportError(
                f"{printable(path)} is indexed by the key rule {summary['key_rule']}, which other "
                "tools do not have; write its samples again with keys that have no dots"
            )
        if summary is None:
            raise ExportError(
                f"{printable(index_path)}: an index in an older format does not say where each "
                "header starts, or what was skipped; run `ultar-index` without --fmt, or keep it "
                "and give --index-dir a new folder"
            )
        # An index in the user's cache has been compared with its shard on opening.
        if inputs.index_dir is not None or index_path == path + b".utix":
            paths.append(path)
    if not paths:
        return False

    options = RunOptions(io=shard_set.io)
    base = inputs.run(options).base if inputs.index_dir else b""
    (run,) = inputs.reindex(dict.fromkeys(paths, IndexShape()), options._replace(base=base))
    refuse(run.failures())
    return Outcome.INDEXED in run.outcomes


def _folder_of(shard_set: ShardSet) -> Location:
    """The folder that was named, or else the deepest that holds all the shards."""
    assert shard_set.inputs
    given = locate(shard_set.inputs.paths[0], shard_set.inputs.storage)
    paths = [given.at(path).absolute().path for path in shard_set.shards.paths]
    if all(path.startswith((given.absolute() / "").path) for path in paths):
        return given
    for folder in reversed(upwards(paths[0])):
        if all(path.startswith(folder) for path in paths):
            return given.at(folder)
    raise ExportError("the shards lie in several buckets; export those of each by themselves")
