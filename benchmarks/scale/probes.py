"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import gc
import os
import pickle
import random
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ultar_dataloader as ultar
from benchmarks.harness.model import Figures, Metric
from benchmarks.reading.probes import peak_bytes

_FIRST_ROWS = 100_000


def _drain(rows: Iterable[Any]) -> int:
    return sum(1 for _ in rows)


def opening(*, paths: str | list[str]) -> Figures:
    start = time.perf_counter()
    dataset = ultar.Dataset(paths)
    dataset[len(dataset) // 2]
    figures = {Metric.SECONDS: time.perf_counter() - start, Metric.PEAK_BYTES: peak_bytes()}
    return figures | {Metric.PICKLE_BYTES: len(pickle.dumps(dataset))}


def shuffled(*, paths: str, row_count: int) -> Figures:
    stream = ultar.Dataset(paths).stream(shuffle=True, limit=row_count)
    start = time.perf_counter()
    count = _drain(stream)
    rate, stats = count / (time.perf_counter() - start), stream.stats()
    reads = (stats["requests"] + stats["index_requests"]) / count
    return {
        Metric.ROWS_PER_SECOND: rate,
        Metric.READS_PER_ROW: reads,
        Metric.PEAK_BYTES: peak_bytes(),
    }


def beside_idle(*, busy: str, idle: str | None) -> Figures:
    """The idle dataset has opened as many files as it may."""
    resting = idle and ultar.Dataset(idle)
    if resting:
        resting.take(range(0, len(resting), len(resting) // len(resting.shards)))
    dataset = ultar.Dataset(busy)
    start = time.perf_counter()
    count = _drain(dataset.stream(shuffle=True, limit=_FIRST_ROWS))
    return {Metric.ROWS_PER_SECOND: count / (time.perf_counter() - start)}


def single_rows(*, paths: str, thread_count: int, row_count: int) -> Figures:
    dataset = ultar.Dataset(paths)
    rows = random.Random(0).choices(range(len(dataset)), k=row_count)
    share = -(-row_count // thread_count)
    alive: list[int] = []
    ready = threading.Barrier(thread_count)

    def read(first: int) -> None:
        ready.wait()
        for row in rows[first * share : (first + 1) * share]:
            dataset[row]
        alive.append(len(os.listdir("/proc/self/task")))

    start = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(read, range(thread_count)))
    return {
        Metric.ROWS_PER_SECOND: row_count / (time.perf_counter() - start),
        Metric.THREADS: max(alive) - thread_count,
        Metric.PEAK_BYTES: peak_bytes(),
    }


def mixed(*, groups: list[list[str]], row_count: int) -> Figures:
    """One group of shards is read as a stream, and several as a mix."""
    datasets = [ultar.Dataset(group) for group in groups]
    # A collection that walks the datasets would be charged to the mix.
    gc.freeze()
    start = time.perf_counter()
    if len(datasets) == 1:
        stream = datasets[0].stream(shuffle=True, limit=row_count)
    else:
        stream = ultar.mix(datasets, limit=row_count)
    built, cpu_start = time.perf_counter(), time.process_time()
    count = _drain(stream)
    return {
        Metric.SECONDS: built - start,
        Metric.ROWS_PER_SECOND: count / (time.perf_counter() - built),
        Metric.CPU_SECONDS: time.process_time() - cpu_start,
        Metric.PEAK_BYTES: peak_bytes(),
    }


def slow_consumer(*, paths: str) -> Figures:
    stream = iter(ultar.Dataset(paths).stream(shuffle=True))
    next(stream)
    time.sleep(1)
    return {Metric.PEAK_BYTES: peak_bytes()}
