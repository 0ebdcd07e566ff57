"""The command that adds something to a layer's indexes and keeps what they have."""

import os
import shlex

from ultar_dataloader._cache import cache_folder
from ultar_dataloader._layer import Layer

_INPUTS_MAX = 32


def index_command(layer: Layer, shard_index: int, options: list[str]) -> str:
    """Return `ultar-index` with `options` and those that one shard was indexed with, as advice.

    Without the latter, the run would scan every shard again and lose its metadata.
    """
    assert layer.origin, "a table's copy is not the user's to index"
    inputs, index_dir = layer.origin
    index_path = layer.anchored(layer.shards.index_paths[shard_index])
    words = ["ultar-index", *options, *_options_of(layer, shard_index, index_path)]
    remark = ""
    if index_dir is not None:
        words += ["--out-dir", os.fsdecode(index_dir)]
    elif index_path.startswith(cache_folder(b"indexes") + b"/"):
        words += ["--out-dir", "DIR"]
        remark = " with a folder that you can write to, and pass that as index_dir="
    if len(inputs) > _INPUTS_MAX:
        words += ["--files-from", "LIST"]
    else:
        words += [os.fsdecode(b"./" + x if x.startswith(b"-") else x) for x in inputs]
    return f"`{' '.join(shlex.quote(x) if x.isprintable() else repr(x) for x in words)}`{remark}"


def _options_of(layer: Layer, shard_index: int, index_path: bytes) -> list[str]:
    summary = layer.lister().summary(shard_index)
    if summary is None:
        with open(index_path, "rb") as file:
            return ["--fmt", "jsonl" if file.read(1) == b"{" else "rows"]
    options = ["--salvage"] if summary.get("salvage") else []
    options += ["--group", "adjacent"] if summary.get("group") == "adjacent" else []
    return options + [x for rule in summary.get("meta_rules", ()) for x in ("--meta-rule", rule)]
