"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ultar_dataloader as ultar
from benchmarks.harness.model import Figures, Metric

CAPACITY = 8192


def epoch(*, folder: str, kind: str, world_size: int) -> Figures:
    """Rank 0's shuffled epoch. `len` plans a whole pass, and reads nothing."""
    dataset = ultar.Dataset(folder)
    lengths = np.random.default_rng(0).lognormal(6, 1, len(dataset)).clip(1, CAPACITY).astype(int)
    plans: dict[str, Callable[[], Any]] = {
        "Bins": lambda: ultar.Bins(lengths, CAPACITY),
        "Padded": lambda: ultar.Padded(lengths, 4 * CAPACITY),
        "Buckets": lambda: ultar.Buckets(np.log2(lengths).astype(int), 32),
        "": lambda: None,
    }
    plan = plans[kind]()
    stream = dataset.stream(shuffle=True, plan=plan, rank=0, world_size=world_size)
    start = time.perf_counter()
    row_count = sum(map(len, stream)) if plan else sum(1 for _ in stream)
    read = time.perf_counter()
    figures = {Metric.ROWS_PER_SECOND: row_count / (read - start), Metric.SECONDS: read - start}
    if plan is None:
        return figures
    whole = dataset.stream(shuffle=True, plan=plan, world_size=1)
    len(whole)
    figures[Metric.CPU_SECONDS] = time.perf_counter() - read

    numbers = {key: i for i, key in enumerate(dataset.metadata("__key__"))}
    groups = [lengths[[numbers[x["__key__"]] for x in group]] for group in whole]
    if kind == "Buckets":
        waste = sum(len(x) for x in groups if len(x) < 32) / len(dataset)
    else:
        room = sum(CAPACITY if kind == "Bins" else len(x) * x.max() for x in groups)
        waste = 1 - lengths.sum() / room
    return figures | {Metric.PERCENT_WASTED: 100 * waste}


def write_tokens(*, folder: str, document_count: int) -> dict[str, int]:
    rng = np.random.default_rng(0)
    with ultar.ShardWriter(f"{folder}/shards") as writer, open(f"{folder}/flat", "wb") as flat:
        for number, count in enumerate(rng.lognormal(6, 1, document_count).astype(int) + 1):
            flat.write(tokens := rng.bytes(2 * count))
            writer.write({"__key__": f"{number:09d}", "tok": tokens})
    return {}


def windows(*, folder: str, is_mapped: bool) -> Figures:
    """Both give each window of an epoch as an array of its own."""
    dataset = ultar.Dataset(f"{folder}/shards").windows(
        "tok", dtype="uint16", length=2049, stride=2048
    )
    flat = np.memmap(f"{folder}/flat", "uint16", "r")
    starts = (2048 * np.random.default_rng(0).permutation(len(dataset))).tolist()
    mapped = (np.array(flat[start : start + 2049]) for start in starts)
    began = time.perf_counter()
    arrays = mapped if is_mapped else (x["tok"] for x in dataset.stream(shuffle=True))
    count = sum(len(tokens) == 2049 for tokens in arrays)
    return {Metric.ROWS_PER_SECOND: count / (time.perf_counter() - began)}
