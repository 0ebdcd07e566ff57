"""The case of a billion rows: open them, resume at 90% and take the first sample."""

import math
import shutil
from functools import cache
from pathlib import Path

from benchmarks.harness.links import link_many
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    at_most,
    figure,
    peak_at_most,
)
from benchmarks.harness.processes import require_module, run_probe
from benchmarks.harness.workloads import BILLION_SEED
from benchmarks.harness.workspace import Workspace

SHARD_COUNT = 100_000


def case(workspace: Workspace) -> Case:
    seeds = workspace.shards(BILLION_SEED)
    shard_count = math.ceil(SHARD_COUNT * workspace.scale)
    row_count = shard_count * seeds.workload.rows_per_shard

    @cache
    def prepare() -> tuple[Path, object, object]:
        require_module("ultar_dataloader")
        folder = link_many(seeds, shard_count, seeds.scratch / "links")
        saved = run_probe("checkpoint", folder=folder, position=row_count * 9 // 10)
        if saved["row_count"] != row_count:
            raise MeasurementError(f"found {saved['row_count']} rows of {row_count} in {folder}")
        return folder, saved["state"], saved["first_row"]

    def measure() -> Figures:
        folder, state, row_due = prepare()
        answer = run_probe("resume", folder=folder, state=state)
        if answer["first_row"] != row_due:
            raise MeasurementError(f"resumed at {answer['first_row']} instead of {row_due}")
        return {Metric.SECONDS: answer["seconds"], Metric.PEAK_BYTES: answer["peak_bytes"]}

    return Case(
        "read/billion",
        "opening a billion rows and resuming",
        [Contender(ULTAR, measure)],
        [at_most(1, "second to the first sample", figure(Metric.SECONDS)), peak_at_most(100)],
        note=f"Open {row_count:,} rows in {shard_count:,} shards, resume at 90%, take one sample.",
        release=lambda: shutil.rmtree(seeds.scratch / "links", ignore_errors=True),
    )
