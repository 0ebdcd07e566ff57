"""The cases and targets of changing the import of a webdataset program."""

import math
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.archives.inputs import SHARD_COUNT
from benchmarks.harness import storage
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    at_least,
    at_most,
    figure,
    ratio,
)
from benchmarks.harness.processes import find_program, require_module, run, run_probe
from benchmarks.harness.workloads import IMAGE, TEXT
from benchmarks.harness.workspace import Shards, Workspace, emptied, link_shards
from benchmarks.switch import probes
from benchmarks.switch.probes import ADAPTER, BATCH_ROWS, ORIGINAL

T = TypeVar("T")

RATE = Metric.ROWS_PER_SECOND

_SMALL = replace(TEXT, name="switch-text", rows_per_shard=3_000)
_LARGE = replace(IMAGE, name="switch-image", rows_per_shard=500)
_PHOTO_COUNT = 600

Epoch = Callable[[str, int], Figures]
"""Takes the module and the number of workers."""


def _apart(probe: Callable[..., T], *arguments: Any, **settings: Any) -> T:
    """Each run has a new process. They share one import of torch, which outlasts an epoch."""
    require_module(ORIGINAL)
    require_module("torch")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", ORIGINAL])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(probe, *arguments, **settings).result()


def _index(folder: Path) -> Path:
    run([find_program("ultar-index"), folder, "--quiet"])
    return folder


def _linked(shards: Shards, source: Path) -> Path:
    """Links to the shards in `source`, beside their indexes on the local disk."""

    def build(links: Path) -> None:
        link_shards(source=shards.folder, links=links)
        _index(links)

    links = shards.derived("indexed", build)
    link_shards(source=source, links=links)
    return links


def _epoch(module: str, *, due: int, **settings: Any) -> Figures:
    figures = _apart(probes.epoch, module, **settings)
    if figures[Metric.ROWS] != due:
        raise MeasurementError(f"{module} gave {figures[Metric.ROWS]:,} right rows, not {due:,}")
    return figures


def _undecoded(shards: Shards, place: storage.Storage) -> Epoch:
    def epoch(module: str, workers: int) -> Figures:
        def measure(source: Path) -> Figures:
            folder, due = _linked(shards, source), shards.workload.row_count
            return _epoch(module, due=due, folder=folder, decodes=False, workers=workers)

        return place(shards, measure)

    return epoch


class _Photos:
    def __init__(self, workspace: Workspace) -> None:
        self.root = workspace.scratch / "switch-photos"
        self.count = SHARD_COUNT * math.ceil(_PHOTO_COUNT * workspace.scale / SHARD_COUNT)

    @cached_property
    def _folder(self) -> Path:
        require_module("skimage")
        sizes = {"kind": "photos", "count": self.count, "forms": ["tar"]}
        run_probe("archives.inputs.shards", under=(), folder=emptied(self.root), **sizes)
        return _index(self.root / "tar")

    def epoch(self, module: str, workers: int) -> Figures:
        return _epoch(module, due=self.count, folder=self._folder, decodes=True, workers=workers)


def _speed(name: str, title: str, epoch: Epoch, *, workers: list[int], bound: float) -> Case:
    """Both run with that number of `workers` at which webdataset is the fastest."""

    @cache
    def best() -> int:
        return max(workers, key=lambda count: epoch(ORIGINAL, count)[RATE])

    def measure(module: str) -> Figures:
        return epoch(module, best()) | {Metric.THREADS: best()}

    return Case(
        f"switch/{name}",
        title,
        [
            Contender(ULTAR, partial(measure, ADAPTER)),
            Contender(ORIGINAL, partial(measure, ORIGINAL), is_peer=True),
        ],
        [at_least(bound, "times the rate of webdataset", ratio(RATE, of=ULTAR, to=ORIGINAL))],
        compared_by=RATE,
    )


def _resuming(shards: Shards) -> Case:
    steps = shards.workload.row_count * 9 // 10 // BATCH_ROWS

    def settings() -> dict[str, Any]:
        folder = _linked(shards, shards.folder)
        return {"folder": folder, "decodes": False, "workers": 2, "steps": steps}

    @cache
    def stopped() -> tuple[Any, list[str]]:
        return _apart(probes.stop, **settings())

    def ours() -> Figures:
        state, due = stopped()
        seconds, keys = _apart(probes.resume, ADAPTER, state=state, **settings())
        if keys != due:
            raise MeasurementError("the resumed loader gave another batch than the one that ran on")
        return {Metric.SECONDS: seconds}

    def reading_again() -> Figures:
        return {Metric.SECONDS: _apart(probes.resume, ORIGINAL, state=None, **settings())[0]}

    return Case(
        "switch/resume",
        "a webdataset program, resumed late in its epoch",
        [Contender(ULTAR, ours), Contender(ORIGINAL, reading_again, is_peer=True, runs_once=True)],
        [at_most(1, "s to the first batch", figure(Metric.SECONDS))],
    )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    small, large = workspace.shards(_SMALL), workspace.shards(_LARGE)
    warm, slow = _undecoded(small, storage.warm), _undecoded(large, storage.slow)
    photos, words = _Photos(workspace).epoch, "a webdataset program"
    yield _speed("small", f"{words} on small samples", warm, workers=[0, 2, 4], bound=2)
    yield _speed("slow", f"{words} on slow storage", slow, workers=[2, 4, 8], bound=2)
    yield _speed("photos", f"{words} that decodes JPEG", photos, workers=[0, 2], bound=1)
    yield _resuming(small)
