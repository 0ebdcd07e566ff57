"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import ctypes
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.decoding.loaders import crops
from benchmarks.harness.model import Figures, MeasurementError, Metric

BATCH_SIZE = 32
_WARM_UP_STEPS = 6
_crops = partial(crops, batch_size=BATCH_SIZE)


def lock(*, folder: str, meter: str, step_count: int) -> Figures:
    """The CPU time of one decoding thread and its consumer, and the share of it with the lock."""
    free = ctypes.c_int64.in_dll(ctypes.CDLL(meter), "free_nanoseconds")
    batches = iter(_crops(folder, thread_count=1))
    for _ in range(_WARM_UP_STEPS):
        next(batches)
    clocks = [time.pthread_getcpuclockid(x.ident or 0) for x in threading.enumerate()]
    began, free_began = sum(map(time.clock_gettime_ns, clocks)), free.value
    for _ in range(step_count):
        next(batches)
    spent = sum(map(time.clock_gettime_ns, clocks)) - began
    if free.value == free_began:
        raise MeasurementError("the meter saw no call; it needs a Python built with libpython.so")
    return {
        Metric.ROWS_PER_SECOND: step_count * BATCH_SIZE * 1e9 / spent,
        Metric.PERCENT_LOCKED: 100 * (1 - (free.value - free_began) / spent),
    }


def _small_operations() -> Callable[[], object]:
    """Like a step that launches kernels: each operation is short, and lets go of the lock."""
    import torch

    layers = (x for _ in range(800) for x in (torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)))
    model, inputs = torch.nn.Sequential(*layers), torch.ones(4, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)

    def train() -> None:
        optimizer.zero_grad()
        model(inputs).sum().backward()
        optimizer.step()

    return train


def _bytecode() -> Callable[[], object]:
    """It never lets go of the lock of its own accord."""
    return lambda: sum(x * x for x in range(1_000_000))


def step(*, folder: str, work: str, beside: str | None, step_count: int) -> Figures:
    """Each step takes one batch, and the wait for that counts."""
    import torch

    from ultar_dataloader.torch import StreamLoader

    torch.set_num_threads(1)
    train = {"torch": _small_operations, "bytecode": _bytecode}[work]()
    batches: Iterator[Any] = itertools.repeat(None)
    if beside == "thread":
        batches = iter(StreamLoader(_crops(folder, thread_count=1)))
    elif beside == "worker":
        batches = iter(StreamLoader(_crops(folder, thread_count=0), num_workers=1))

    def run(count: int) -> None:
        for _ in range(count):
            next(batches)
            train()

    run(_WARM_UP_STEPS)
    began, cpu_began = time.perf_counter(), time.thread_time()
    run(step_count)
    return {
        Metric.SECONDS: (time.perf_counter() - began) / step_count,
        Metric.CPU_SECONDS: (time.thread_time() - cpu_began) / step_count,
    }
