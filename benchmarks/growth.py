"""How time and memory grow with the job: ten times each workload's rows, and 100,000 shards."""

import shutil
from collections.abc import Iterator
from functools import partial

from . import storage
from .model import Case, Contender, Figures, MeasurementError, Metric, at_most, ratio
from .processes import Command, find_program, run_probe, run_timed
from .workloads import IMAGE, MANY_SHARDS, TEXT, VIDEO
from .workspace import Shards, Workspace, emptied

FACTOR = 10

NOISE = 1.25
"""What a time may exceed its share by, on a shared machine."""


def _measure(shards: Shards, copy_count: int, *, reads: bool) -> Figures:
    """The larger job is links to the same shards, so that both are in the page cache."""
    folder = shards.scratch / f"growth-{copy_count}"
    if not reads or not folder.exists():
        emptied(folder)
        for path in shards.paths:
            for number in range(copy_count):
                (folder / f"{number}-{path.name}").symlink_to(path)
        command: Command = [find_program("ultar-index"), folder, "--quiet"]
        figures = storage.warm(shards, lambda _: run_timed([command]).figures)
        if not reads:
            return figures
    answer = run_probe("shuffled_epoch", folder=folder)
    shutil.rmtree(folder)
    if answer["row_count"] != copy_count * shards.workload.row_count:
        raise MeasurementError(f"read {answer['row_count']} rows in {folder}")
    return {Metric.SECONDS: answer["seconds"], Metric.PEAK_BYTES: answer["peak_bytes"]}


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    for workload in (TEXT, IMAGE, VIDEO, MANY_SHARDS):
        shards = workspace.shards(workload)
        contenders, targets = [], []
        for copy_count in (1, FACTOR):
            for work in ("index", "epoch"):
                measure = partial(_measure, shards, copy_count, reads=work == "epoch")
                contenders.append(Contender(f"{work} x{copy_count}", measure))
        for work in ("index", "epoch"):
            growth = partial(ratio, of=f"{work} x{FACTOR}", to=f"{work} x1")
            targets += [
                at_most(FACTOR * NOISE, f"growth of {work} time", growth(Metric.SECONDS)),
                at_most(FACTOR, f"growth of {work} memory", growth(Metric.PEAK_BYTES)),
            ]
        note = f"Indexing, and a shuffled epoch with its opening; then on {FACTOR} links a shard."
        yield Case(f"growth/{workload.name}", contenders, targets, note)
