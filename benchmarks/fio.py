"""Ask fio how many small random reads a second the slow storage can serve."""

import json
from pathlib import Path

from . import storage
from .listing import shards_in
from .model import Contender, Figures, Metric
from .processes import find_program, run
from .workspace import Shards

FIO = "fio, 4 KiB reads"


def random_reads(shards: Shards, *, seconds: float) -> Contender:
    """One read counts as one row, which is the least that a shuffled row can cost."""

    def measure(source: Path) -> Figures:
        names = ":".join(shard.name for shard in shards_in(source))
        job = ["--name=random", f"--directory={source}", f"--filename={names}", "--rw=randread"]
        job += ["--bs=4k", "--direct=1", "--ioengine=libaio", "--iodepth=128", "--norandommap"]
        job += ["--time_based", f"--runtime={seconds * 1000:.0f}ms"]
        output = run([find_program("fio"), "--readonly", "--output-format=json", *job])
        # Its notices come before the report.
        report = json.loads(output[output.index("{") :])
        return {Metric.ROWS_PER_SECOND: report["jobs"][0]["read"]["iops"]}

    return Contender(FIO, lambda: storage.slow(shards, measure), is_peer=True)
