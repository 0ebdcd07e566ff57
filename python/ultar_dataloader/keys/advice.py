"""The command that adds something to a shard set's indexes and keeps what they have."""

import os
import shlex

from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url

_INPUTS_MAX = 32


def index_command(shard_set: ShardSet, shard_index: int, options: list[str]) -> str:
    """Return `ultar-index` with `options` and those that one shard was indexed with, as advice.

    Without the latter, the run would scan every shard again and lose its metadata.
    """
    assert shard_set.inputs, "a table's copy is not the user's to index"
    if shard_set.packs:
        command = shlex.join(["ultar-dataloader", "index", *options, "DATA"])
        return f"`{command}` on the folder that the store has its versions from, and push again"
    inputs = shard_set.inputs
    paths, index_dir, storage = inputs.paths, inputs.index_dir, inputs.storage
    index_path = shard_set.anchored(shard_set.shards.index_paths[shard_index])
    words = ["ultar-dataloader", "index"] if storage.has_urls else ["ultar-index"]
    words += [*options, *_options_of(shard_set, shard_index, index_path, storage)]
    remark = ""
    if index_dir is not None:
        words += ["--out-dir", os.fsdecode(index_dir)]
    elif index_path.startswith(storage.index_cache + b"/") and not is_url(paths[0]):
        words += ["--out-dir", "DIR"]
        remark = " with a folder that you can write to, and pass that as index_dir= or --index-dir"
    if len(paths) > _INPUTS_MAX:
        words += ["--files-from", "LIST"]
    else:
        words += [os.fsdecode(b"./" + x if x.startswith(b"-") else x) for x in paths]
    return f"`{' '.join(shlex.quote(x) if x.isprintable() else repr(x) for x in words)}`{remark}"


def _options_of(
    shard_set: ShardSet, shard_index: int, index_path: bytes, storage: Storage
) -> list[str]:
    summary = shard_set.lister().summary(shard_index)
    if summary is None:
        with locate(index_path, storage).open() as file:
            return ["--fmt", "jsonl" if file.read(1) == b"{" else "rows"]
    options = ["--salvage"] if summary.get("salvage") else []
    options += ["--group", "adjacent"] if summary.get("group") == "adjacent" else []
    rule = summary.get("key_rule", "first-dot")
    options += [] if rule == "first-dot" else ["--key-rule", rule]
    return options + [x for rule in summary.get("meta_rules", ()) for x in ("--meta-rule", rule)]
