"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import time
from pathlib import Path

import ultar_dataloader as ultar
from benchmarks.harness.model import Figures, Metric
from benchmarks.reading.probes import peak_bytes

_ROWS_PER_MEMBER = 100


def writing(*, folder: str, row_count: int) -> Figures:
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    member_count = -(-row_count // _ROWS_PER_MEMBER)
    with ultar.ShardWriter(Path(folder, "shards")) as writer:
        for n in range(member_count):
            writer.write({"__key__": f"clips/{n}", "txt": str(n)})
    numbers = np.random.default_rng(0).integers(member_count, size=row_count)
    names = pa.array([f"{n}.txt" for n in range(member_count)]).take(numbers)
    parquet.write_table(pa.table({"path": names, "number": numbers}), Path(folder, "rows.parquet"))
    return {}


def opening(*, folder: str) -> Figures:
    start = time.perf_counter()
    table = ultar.Dataset.from_table(Path(folder, "rows.parquet"))
    attached = table.attach(ultar.Dataset(Path(folder, "shards")), on="path")
    sample = attached[len(attached) // 2]
    seconds = time.perf_counter() - start
    assert sample["path"] == sample["number"]
    return {Metric.SECONDS: seconds, Metric.PEAK_BYTES: peak_bytes()}
