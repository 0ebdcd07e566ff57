"""Ask fio how many random reads a second the storage can serve, at the best of several settings."""

import contextlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.harness.listing import shards_in
from benchmarks.harness.model import Contender, Figures, MeasurementError, Metric
from benchmarks.harness.processes import find_program, run
from benchmarks.harness.runner import progress
from benchmarks.harness.storage import Storage
from benchmarks.harness.workspace import Shards

FIO = "fio"
PAGE_BYTES = 4096
TRIAL_SECONDS = 0.7
HUGE_PAGES = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
"""A disk fills those faster, and Ultar reads into them too."""

# Each job reads a block at most once. Several jobs would meet in the page cache, so they bypass it.
SETTINGS = (
    "--ioengine=libaio --direct=1 --iodepth=32",
    "--ioengine=libaio --direct=1 --iodepth=128",
    "--ioengine=io_uring --direct=1 --iodepth=128",
    "--ioengine=io_uring --direct=0 --iodepth=128",
    "--ioengine=psync --direct=1 --thread --numjobs=32 --io_size=3%",
)


def random_reads(
    shards: Shards, on: Storage, *, row_bytes: Callable[[], float], seconds_max: float
) -> Contender:
    """At most one pass over the shards, in which every `row_bytes()` read count as a row."""

    def rate(settings: str, seconds: float) -> Figures:
        def measure(source: Path) -> Figures:
            names = ":".join(shard.name for shard in shards_in(source))
            job = ["--name=random", f"--directory={source}", f"--filename={names}", "--rw=randread"]
            job += [f"--bs={round(row_bytes() / PAGE_BYTES) * PAGE_BYTES}", *settings.split()]
            job += ["--group_reporting", f"--runtime={seconds * 1000:.0f}ms"]
            program = ["env", HUGE_PAGES, find_program("fio")]
            output = run([*program, "--readonly", "--output-format=json", *job])
            # Its notices come before the report.
            report = json.loads(output[output.index("{") :])
            return {Metric.ROWS_PER_SECOND: report["jobs"][0]["read"]["bw_bytes"] / row_bytes()}

        return on(shards, measure)

    @cache
    def best_settings() -> str:
        rates = dict.fromkeys(SETTINGS, 0.0)
        for settings in SETTINGS:
            # A kernel may lack an engine. If all fail, the measurement itself reports why.
            with contextlib.suppress(MeasurementError):
                rates[settings] = rate(settings, TRIAL_SECONDS)[Metric.ROWS_PER_SECOND]
            progress(f"fio {settings}: {rates[settings]:,.0f} rows a second")
        return max(rates, key=rates.__getitem__)

    return Contender(FIO, lambda: rate(best_settings(), seconds_max))
