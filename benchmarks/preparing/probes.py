"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import ultar_dataloader as ultar
from benchmarks.harness.model import Figures, Metric
from benchmarks.reading.probes import peak_bytes
from ultar_dataloader.cli import main


def _since(start: float, row_count: int) -> Figures:
    rate = row_count / (time.perf_counter() - start)
    return {Metric.ROWS_PER_SECOND: rate, Metric.PEAK_BYTES: peak_bytes()}


def derive(*, source: str, out: str) -> Figures:
    """The function gives the samples back, so every byte is read and written."""
    dataset, start = ultar.Dataset(source), time.perf_counter()
    return _since(start, len(dataset.derive(list, out)))


def writer_loop(*, source: str, out: str) -> Figures:
    dataset, start = ultar.Dataset(source), time.perf_counter()
    with ultar.ShardWriter(out) as writer:
        for sample in dataset:
            writer.write(sample)
    return _since(start, len(dataset))


def copy(*, source: str, out: str) -> Figures:
    dataset, start = ultar.Dataset(source), time.perf_counter()
    for path in dataset.shards:
        with open(path, "rb") as shard, open(Path(out, Path(path).name), "wb") as file:
            shutil.copyfileobj(shard, file, 1 << 20)
            os.fsync(file)
    return _since(start, len(dataset))


def pack(*, source: str, out: str, row_count: int) -> Figures:
    start = time.perf_counter()
    main(["pack", source, out, "--records", "--key-column", "id"])
    figures = _since(start, row_count)
    assert len(ultar.Dataset(out)) == row_count
    return figures


def webdataset_loop(*, source: str, out: str, row_count: int) -> Figures:
    import webdataset

    start = time.perf_counter()
    with open(source, "rb") as lines, webdataset.ShardWriter(f"{out}/%06d.tar", verbose=0) as sink:
        for line in lines:
            record: dict[str, Any] = json.loads(line)
            sink.write({"__key__": record["id"], **{k: str(v).encode() for k, v in record.items()}})
    return _since(start, row_count)


def sizes(*, source: str, field: str) -> Figures:
    dataset, start = ultar.Dataset(source), time.perf_counter()
    return _since(start, int((dataset.sizes(field) >= 0).sum()))
