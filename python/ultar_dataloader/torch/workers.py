"""What runs in a `StreamLoader`'s workers, and how they talk to it."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import data

from ultar_dataloader.order.steps import Cursor, Worker
from ultar_dataloader.stream.failures import Failure, Failures
from ultar_dataloader.stream.progress import Progress
from ultar_dataloader.stream.run import COUNTS, TIMES, Run

COUNTERS = ("rows", *COUNTS, *TIMES)

Message = tuple[Sequence[Any], list[Failure]]
"""What a worker sends: a batch, or none if all its rows were skipped, and the new failures."""


class WorkerSteps(data.IterableDataset[Any]):
    """One worker's steps. Persistent workers have their own copy of all but the shared tensors."""

    def __init__(self, progress: Progress) -> None:
        self._progress = copy.copy(progress)
        self._later_start = shared(torch.full((3,), -1))
        """The epoch, added groups and position at which a loop after the first begins."""
        counters = torch.zeros(progress.worker_count, len(COUNTERS), dtype=torch.float64)
        self._counters = shared(counters)

    def __iter__(self) -> Iterator[Message]:
        progress, (epoch, added_count, position) = self._progress, self._later_start.tolist()
        if epoch >= 0:
            changes = {"epoch": epoch, "epoch_start": None, "added_count": added_count}
            progress.go_to(dataclasses.replace(progress.segment, **changes), Cursor.at(position))
        return self._messages(this_worker())

    def move_to(self, progress: Progress) -> bool:
        """Have the next loop begin where that stands, unless it takes new workers."""
        own, segment, start = self._progress, progress.segment, progress.start
        if own.segment.blend is not segment.blend or own.rank != progress.rank:
            return False
        if len(start.pending) or segment.epoch_start is not None:
            return False
        self._later_start.copy_(torch.tensor([segment.epoch, segment.added_count, start.position]))
        return True

    def totals(self) -> Counter[str]:
        return Counter(dict(zip(COUNTERS, self._counters.sum(0).tolist(), strict=True)))

    def _messages(self, worker: Worker) -> Iterator[Message]:
        counters, failures = self._counters[worker.number].numpy(), Failures()
        before, told_count = counters.copy(), 0
        run = Run(self._progress, worker, 0, failures)
        for batches in run.each_step():
            stats = run.stats() | {"rows": run.row_count}
            counters[:] = before + [stats[name] for name in COUNTERS]
            yield batches, failures.listed[told_count:]
            told_count = len(failures.listed)


def collate_message(collate_fn: Callable[[Any], Any], message: Message) -> Message:
    return list(map(collate_fn, message[0])), message[1]


def shared(tensor: torch.Tensor) -> torch.Tensor:
    tensor.share_memory_()  # type: ignore[no-untyped-call]
    return tensor


def this_worker() -> Worker:
    info = data.get_worker_info()
    return Worker(info.id, info.num_workers) if info else Worker()
