"""Write the same documents in each tool's format, inside a process that has that tool."""

import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

CAPACITY = 8192


def documents(count: int) -> Iterator[bytes]:
    """16-bit tokens, of log-normal lengths."""
    rng = np.random.default_rng(0)
    for token_count in rng.lognormal(6, 1, count).clip(1, CAPACITY).astype(int):
        yield rng.bytes(2 * token_count)


def mosaic() -> Any:
    """Its package imports torchvision for example datasets, which its reader does not need."""
    for name in ("multimodal", "text", "vision"):
        sys.modules.setdefault(f"streaming.{name}", types.ModuleType(name))
    return importlib.import_module("streaming")


def as_shards(*, folder: str, count: int) -> dict[str, int]:
    """Energon gives whole shards to its workers, so there are some dozens."""
    from ultar_dataloader import ShardWriter

    with ShardWriter(folder, shard_size=max(count * 45, 2**15)) as writer:
        for number, tokens in enumerate(documents(count)):
            writer.write({"__key__": f"{number:09d}", "tok": tokens})
    return {}


def as_mds(*, folder: str, count: int) -> dict[str, int]:
    with mosaic().MDSWriter(out=folder, columns={"__key__": "str", "tok": "bytes"}) as writer:
        for number, tokens in enumerate(documents(count)):
            writer.write({"__key__": f"{number:09d}", "tok": tokens})
    return {}
