"""Has an executor index shards, a few in each task. Its workers need only Ultar and the storage."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor

from ultar_dataloader._core import Delegated, RunOptions, Shards
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.urls import is_url

_TASK_COUNT_MAX = 4096
"""Schedulers take about a millisecond a task. A lost worker should lose little."""


def delegate(
    executor: Executor, inputs: Inputs, options: RunOptions, pending: Shards, base: bytes
) -> Iterator[Delegated]:
    """Give what has become of each pending shard, in order."""
    size = -(-len(pending.paths) // _TASK_COUNT_MAX)
    index_dir = inputs.index_dir and _anchored(inputs.index_dir)
    # Dask gives an earlier result for a call that looks the same.
    nonce = os.urandom(8)
    futures = []
    try:
        for start in range(0, len(pending.paths), max(1, size)):
            paths = list(map(_anchored, pending.paths[start : start + size]))
            part = Inputs(paths, index_dir, inputs.storage.narrowed(paths))
            futures.append(executor.submit(_index, part, options._replace(base=base), nonce))
        results = (result for future in futures for result in future.result())
        for path, index_path, result in zip(*pending[:2], results, strict=True):
            result.report.update(path=os.fsdecode(path), index=os.fsdecode(index_path))
            yield result
        inputs.storage.forget_indexes()
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _index(inputs: Inputs, options: RunOptions, _nonce: bytes) -> list[Delegated]:
    run = inputs.run(options, inputs.paths)
    return list(map(run.as_delegated, range(len(run.outcomes))))


def _anchored(path: bytes) -> bytes:
    """A worker has another working folder."""
    return path if is_url(path) else os.path.join(os.getcwdb(), path)
