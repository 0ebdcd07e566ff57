"""`IterableStream`: a stream or a Lua script as the dataset of any torch loader."""

import copy
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from ultar_dataloader.checkpoint.counted import WorkerCheckpoint
from ultar_dataloader.checkpoint.state import differences, refusal, state_of
from ultar_dataloader.checkpoint.upgrade import worker_checkpoint_of
from ultar_dataloader.errors import RankError
from ultar_dataloader.lua.loader import DataLoader
from ultar_dataloader.order.steps import Worker
from ultar_dataloader.stream import engine, ranks
from ultar_dataloader.stream.failures import Failures
from ultar_dataloader.stream.options import Transform
from ultar_dataloader.stream.progress import Progress
from ultar_dataloader.stream.run import Run
from ultar_dataloader.stream.stream import Stream, lend
from ultar_dataloader.torch.workers import shared, this_worker
from ultar_dataloader.util.instances import instances_of

_WORKER_COUNT_MAX = 1024

Steps = Iterator[tuple[Any, ...]]
"""Each step alone in a tuple, which is empty if all its rows were skipped."""

_loaders: "weakref.WeakKeyDictionary[IterableStream, list[Any]]" = weakref.WeakKeyDictionary()
"""Weak references to the loaders that hold each. They are kept here to stay out of pickles."""


class IterableStream(data.IterableDataset[Any]):
    """Splits a stream, or the rows of a Lua `DataLoader`, over the workers of any torch loader.

    Its first loop starts where the source stands. Over a stream, each later one gives the next
    epoch, unless `set_epoch` has named one. torchdata's `StatefulDataLoader` can resume it, on the
    same number of ranks and workers.
    """

    def __init__(self, source: Stream | DataLoader, *, transform: Transform | None = None) -> None:
        if not isinstance(source, Stream | DataLoader):
            raise TypeError(f"IterableStream takes a stream or a Lua DataLoader, not {source!r}")
        kind: Any = _StreamLoops if isinstance(source, Stream) else _ScriptLoops
        self._loops: _StreamLoops | _ScriptLoops = kind(source, transform)
        self._start: Mapping[str, Any] | None = None
        """The source's state, from which `_step_count` counts."""
        self._step_count = 0
        self._is_restored = False

    def __len__(self) -> int:
        """This rank's steps. In a loader that batches them in several workers, it is rounded.

        torch divides it by the batch size, and overlooks that each worker has a short batch. A
        framework that stops at the loader's length would lose those.
        """
        loops = self._stream_loops("length")
        step_count, loader = loops.progress.step_count_of_loop(), self._loader(loops)
        if loader is None or not loader.batch_size or loader.num_workers < 2:
            return step_count
        size, workers = loader.batch_size, loader.num_workers
        counts = (len(range(number, step_count, workers)) for number in range(workers))
        return sum(count - count % (size if loader.drop_last else -size) for count in counts)

    def set_epoch(self, epoch: int) -> None:
        self._stream_loops("epochs; give it the epoch in its config").set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        restored = (self._start or {}, self._step_count) if self._is_restored else None
        self._start, self._step_count, steps = self._loops.begin(this_worker(), restored)
        self._is_restored = False
        return self._counted(steps)

    def state_dict(self) -> dict[str, Any]:
        """Return this worker's progress."""
        start, step_count = self._start, self._step_count
        if start is None:
            start, step_count = self._loops.upcoming(this_worker())
        own = {"epoch": start.get("epoch", 0), "position": step_count, "start": dict(start)}
        return state_of("worker", WorkerCheckpoint(**own, **self._terms()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        checkpoint, terms = worker_checkpoint_of(state), self._terms()
        then = {name: getattr(checkpoint, name) for name in terms}
        then["world_size"] = then["world_size"] or terms["world_size"]
        if found := differences(then, terms):
            remedy = "StreamLoader resumes on other numbers of ranks and workers"
            raise refusal("worker", found, remedy)
        self._start, self._step_count = checkpoint.start, checkpoint.position
        self._is_restored = True

    def _loader(self, loops: "_StreamLoops") -> "data.DataLoader[Any] | None":
        """The one that holds it. The search is slow, so the steps of a loop do not repeat it."""
        found = _loaders.get(self)
        if found is None or not loops.has_begun or (found and found[0]() is None):
            own = [x for x in instances_of(data.DataLoader) if vars(x).get("dataset") is self]
            own.sort(key=lambda loader: -loader.num_workers)
            found = _loaders[self] = list(map(weakref.ref, own))
        return found[0]() if found else None

    def _terms(self) -> dict[str, Any]:
        number, of = this_worker()
        return {"worker": number, "workers": of, **self._loops.terms()}

    def _stream_loops(self, lacked: str) -> "_StreamLoops":
        if isinstance(self._loops, _ScriptLoops):
            raise TypeError(f"a script has no {lacked}")
        return self._loops

    def _counted(self, steps: Steps) -> Iterator[Any]:
        for step in steps:
            self._step_count += 1
            yield from step


def restart(rows: IterableStream) -> None:
    """For an adapter: have the next loop be like the first, or the first since `set_epoch`."""
    if isinstance(rows._loops, _StreamLoops):
        rows._loops.restart()


class _ScriptLoops:
    def __init__(self, source: DataLoader, transform: Transform | None) -> None:
        self._source, self._transform = source, transform

    def terms(self) -> dict[str, Any]:
        return {"world_size": self._source.state_dict()["world_size"]}

    def upcoming(self, worker: Worker) -> tuple[dict[str, Any], int]:
        return self._source._shared(number=0, of=1, past_steps=0).state_dict(), 0

    def begin(
        self, worker: Worker, restored: tuple[Mapping[str, Any], int] | None
    ) -> tuple[dict[str, Any], int, Steps]:
        source, step_count = self._source._shared(number=0, of=1, past_steps=0), 0
        if restored:
            source.load_state_dict(restored[0])
            step_count = restored[1]
        rows: Any = source._shared(number=worker.number, of=worker.of, past_steps=step_count)
        return (
            source.state_dict(),
            step_count,
            zip(map(self._transform, rows) if self._transform else rows),
        )


class _StreamLoops:
    """Workers are copies, and most end with their loop. So each leaves a note for the next.

    A note has the epoch of the next loop, and how far that has come: the steps that one process
    has made by itself, then those of this worker, and how many workers there were.
    """

    has_moved = True

    def __init__(self, stream: Stream, transform: Transform | None) -> None:
        self._stream, self._transform = stream, transform
        self.progress = lend(stream, self, transform=transform)
        self._notes = shared(torch.zeros(_WORKER_COUNT_MAX, 4, dtype=torch.int64))
        self._name_epoch(self.progress.epoch)
        if ranks.distributed():
            self.progress.check_ranks("workers")

    def __getstate__(self) -> dict[str, Any]:
        # Workers cannot, so it is done wherever the rank's own process comes by.
        self.progress.check_ranks("workers")
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # `pickle` and `deepcopy` make it private. For a worker, torch keeps it shared.
        shared(self._notes)

    def follow(self, move: str, *arguments: Any, **options: Any) -> None:
        self.progress = lend(self._stream, self, transform=self._transform)
        self._name_epoch(self.progress.epoch)

    @property
    def has_begun(self) -> bool:
        return self._notes[0].tolist() != [self.progress.epoch, 0, 0, 0]

    def terms(self) -> dict[str, Any]:
        self.progress.settle()
        share = self.progress.share
        return {"world_size": share.world_size, "batch_size": share.batch_size}

    def set_epoch(self, epoch: int) -> None:
        self.progress.check_ranks("workers")
        if self.progress.has_epochs or not epoch:
            copy.copy(self.progress).set_epoch(epoch)
            self._name_epoch(epoch)

    def restart(self) -> None:
        self._notes[:] = torch.tensor([self._named_epoch, 0, 0, 0])

    def upcoming(self, worker: Worker) -> tuple[dict[str, Any], int]:
        progress, _, step_count = self._noted(worker)
        return progress.state_dict(), step_count

    def begin(
        self, worker: Worker, restored: tuple[Mapping[str, Any], int] | None
    ) -> tuple[dict[str, Any], int, Steps]:
        progress, lone_count, step_count = self._noted(worker)
        if restored:
            progress.load_state_dict(restored[0], allow_changes=False)
            step_count = restored[1]
        progress.check_ranks("workers")
        if worker.of > 1 and not worker.number:
            engine.check_blocks(
                progress.description, progress.rank.world_size, worker_count=worker.of
            )
        notes = self._notes[worker.number :: worker.of].numpy()
        # Were one worker stopped before its first step, it would fall an epoch behind the others.
        # And torchdata asks for no step of a restored loop that had come to its end.
        if (worker.of > 1 or restored) and not progress.goes_on:
            notes[:] = progress.following_epoch, 0, 0, 0
        elif restored:
            notes[:] = progress.epoch, lone_count, step_count, worker.of
        steps = self._steps(progress, worker, notes, (lone_count, step_count))
        return progress.state_dict(), step_count, steps

    def _name_epoch(self, epoch: int) -> None:
        self._named_epoch = epoch
        self.restart()

    def _noted(self, worker: Worker) -> tuple[Progress, int, int]:
        epoch, lone_count, _, worker_count = self._notes[worker.number].tolist()
        # Only a worker's first note is kept up to date.
        step_count = int(self._notes[worker.number % max(1, worker_count), 2])
        if step_count and worker_count != worker.of:
            if worker_count > 1:
                raise RankError(
                    f"the last loop over this IterableStream was left on {worker_count} workers, "
                    f"and cannot go on with {worker.of}; call set_epoch, or use StreamLoader"
                )
            lone_count, step_count = lone_count + step_count, 0
        progress = copy.copy(self.progress)
        progress.settle()
        if epoch != progress.epoch:
            progress.go_to(progress.segment.in_epoch(epoch))
        progress.advance(lone_count)
        may_be_over = step_count and not progress.is_endless
        if may_be_over and (progress.steps_left() or 0) <= worker.number + step_count * worker.of:
            progress.next_epoch()
            lone_count = step_count = 0
        return progress, lone_count, step_count

    @staticmethod
    def _steps(progress: Progress, worker: Worker, notes: Any, counts: tuple[int, int]) -> Steps:
        ended = progress.following_epoch, 0, 0, 0
        goes_on, (lone_count, step_count) = progress.goes_on, counts
        notes[:] = (progress.epoch, lone_count, step_count, worker.of) if goes_on else ended
        for step in Run(progress, worker, step_count, Failures()).each_step():
            if goes_on:
                notes[0, 2] = step_count = step_count + 1
            yield step
        notes[:] = ended
