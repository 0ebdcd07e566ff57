"""Has an executor index shards, a few in each task. Its workers need only Ultar and the storage."""

import itertools
import os
from collections.abc import Iterator
from concurrent.futures import Executor

from ultar_dataloader._core import Delegated, RunOptions, Shards
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.tasks import submitted

_TASK_COUNT_MAX = 4096
"""Schedulers take about a millisecond a task. A lost worker should lose little."""


def delegate(
    executor: Executor, inputs: Inputs, options: RunOptions, pending: Shards, base: bytes
) -> Iterator[Delegated]:
    """Give what has become of each pending shard, in order."""
    size = -(-len(pending.paths) // _TASK_COUNT_MAX)
    index_dir = inputs.index_dir and _anchored(inputs.index_dir)

    def calls() -> Iterator[tuple[Inputs, RunOptions]]:
        for start in range(0, len(pending.paths), max(1, size)):
            paths = list(map(_anchored, pending.paths[start : start + size]))
            part = Inputs(paths, index_dir, inputs.storage.narrowed(paths))
            yield part, options._replace(base=base)

    with submitted(executor, _index, calls()) as parts:
        results = itertools.chain.from_iterable(parts)
        for path, index_path, result in zip(*pending[:2], results, strict=True):
            result.report.update(path=os.fsdecode(path), index=os.fsdecode(index_path))
            yield result
    inputs.storage.forget_indexes()


def _index(inputs: Inputs, options: RunOptions) -> list[Delegated]:
    run = inputs.run(options, inputs.paths)
    return list(map(run.as_delegated, range(len(run.outcomes))))


def _anchored(path: bytes) -> bytes:
    """A worker has another working folder."""
    return path if is_url(path) else os.path.join(os.getcwdb(), path)
