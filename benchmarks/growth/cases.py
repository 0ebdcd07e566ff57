"""How time and memory grow with the job: ten times each workload's rows, and 100,000 shards."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import storage
from benchmarks.harness.model import (
    Case,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    Target,
    at_most,
    ratio,
)
from benchmarks.harness.processes import Command, find_program, run_probe, run_timed
from benchmarks.harness.workloads import IMAGE, MANY_SHARDS, TEXT, VIDEO
from benchmarks.harness.workspace import Shards, Workspace, emptied

FACTOR = 10

TIME_FACTORS = {"index": 12.5, "epoch": 11}
"""The most by which a time may grow. Indexing waits for the disk, which is shared."""

WORKS = {"index": "indexing", "epoch": "a shuffled epoch"}


def contender_name(work: str, copy_count: int) -> str:
    return f"{work} x{copy_count}"


class _Job:
    """The larger job is links to the same shards, so that both are in the page cache."""

    def __init__(self, shards: Shards, copy_count: int, io: str | None) -> None:
        self._shards, self._copy_count, self._io = shards, copy_count, io
        self._folder = shards.scratch / "growth" / str(copy_count)
        self._is_indexed = False

    def index(self) -> Figures:
        self._is_indexed = False
        emptied(self._folder)
        for path in self._shards.paths:
            for number in range(self._copy_count):
                (self._folder / f"{number}-{path.name}").hardlink_to(path)
        # Otherwise the indexer would share the disk with writing the links.
        os.sync()
        command: Command = [find_program("ultar-index"), self._folder, "--quiet"]
        command = [*command, *(["--io", self._io] if self._io else [])]
        figures = storage.warm(self._shards, lambda _: run_timed([command]).figures)
        self._is_indexed = True
        return figures

    def epoch(self) -> Figures:
        if not self._is_indexed:
            self.index()
        return storage.warm(self._shards, lambda _: self._read())

    def _read(self) -> Figures:
        answer = run_probe("shuffled_epoch", folder=self._folder, io=self._io)
        if answer["row_count"] != self._copy_count * self._shards.workload.row_count:
            raise MeasurementError(f"read {answer['row_count']} rows in {self._folder}")
        return {Metric.SECONDS: answer["seconds"], Metric.PEAK_BYTES: answer["peak_bytes"]}


def _targets() -> Iterator[Target]:
    for work, words in WORKS.items():
        growth = partial(ratio, of=contender_name(work, FACTOR), to=contender_name(work, 1))
        scope = f"{words} at ten times the size"
        yield at_most(TIME_FACTORS[work], "times the time", growth(Metric.SECONDS), scope=scope)
        yield at_most(FACTOR, "times the memory", growth(Metric.PEAK_BYTES), scope=scope)


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    for workload in (TEXT, IMAGE, VIDEO, MANY_SHARDS):
        shards = workspace.shards(workload)
        jobs = {copy_count: _Job(shards, copy_count, io) for copy_count in (1, FACTOR)}
        yield Case(
            f"growth/{workload.name}",
            f"`{workload.name}`",
            [
                # Its indexing is long enough to even out the machine's noise in one run.
                Contender(
                    contender_name(work, count),
                    getattr(job, work),
                    runs_once=count > 1 and work == "index",
                )
                for count, job in jobs.items()
                for work in WORKS
            ],
            list(_targets()),
            note=f"Indexing, and a shuffled epoch with opening; then on {FACTOR} links a shard.",
            release=partial(shutil.rmtree, shards.scratch / "growth", ignore_errors=True),
        )
