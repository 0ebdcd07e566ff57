"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ultar_dataloader as ultar
from benchmarks.harness.model import Figures, Metric
from benchmarks.plans.documents import CAPACITY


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
