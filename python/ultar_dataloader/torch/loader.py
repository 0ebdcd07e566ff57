"""`StreamLoader`: torch's loader over a stream."""

import copy
import functools
import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

import torch
from torch.utils import data

from ultar_dataloader.errors import RankError
from ultar_dataloader.stream import engine
from ultar_dataloader.stream.failures import Failure, Failures
from ultar_dataloader.stream.options import Transform
from ultar_dataloader.stream.progress import Progress
from ultar_dataloader.stream.run import TIMES
from ultar_dataloader.stream.stream import Stream, lend
from ultar_dataloader.torch.collation import collate, collate_groups
from ultar_dataloader.torch.workers import COUNTERS, WorkerSteps, collate_message
from ultar_dataloader.util.arguments import whole

if TYPE_CHECKING:
    from ultar_dataloader.adapters.accelerate import Preparation

_AS_THE_STREAM: Any = object()

_WORKER_OPTIONS = (
    *("collate_fn", "generator", "multiprocessing_context", "num_workers", "persistent_workers"),
    *("pin_memory", "pin_memory_device", "prefetch_factor", "timeout", "worker_init_fn"),
)


class StreamLoader(data.DataLoader[Any]):
    """torch's loader over a stream, with a state that resumes on any number of ranks and workers.

    It takes torch's options, such as `num_workers`, `collate_fn` and `pin_memory`. The stream
    decides the order, so there is no `shuffle` or `sampler`. Take `state_dict` from the loader.
    Each loop gives the next epoch. With `epoch_rows`, or without an end, it goes on where the last
    one stopped. `set_epoch` and `load_state_dict` overrule that.

    Args:
        batch_size, drop_last: By default the stream's; without any, batches hold one sample.
            `batch_size=None` gives samples as they are. With a plan, a group is a batch; with a
            `batch_size` too, a batch is a list of that many groups.
        transform: Applied to each sample in the workers, after the stream's own.
        allow_changes: For a framework that loads the state: as in `Stream.load_state_dict`.
    """

    use_stateful_dataloader = True
    """It has Accelerate's `save_state` and `load_state` include the loader."""

    def __init__(
        self,
        stream: Stream,
        batch_size: int | None = _AS_THE_STREAM,
        *,
        drop_last: bool = False,
        transform: Transform | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        allow_changes: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(stream, Stream):
            raise TypeError(
                f"StreamLoader takes a stream, such as dataset.stream(), not {stream!r}"
            )
        if options.get("shuffle"):
            raise ValueError("the stream decides the order; use dataset.stream(shuffle=True)")
        if not options.get("in_order", True):
            raise ValueError("in_order=False would leave no position to resume from")
        description = lend(stream, None).description
        own, plan = description.options, description.arrangement.options.plan
        if batch_size is _AS_THE_STREAM or (batch_size is None and own.batch_size):
            batch_size = own.batch_size or (None if plan else 1)
        elif batch_size is not None:
            batch_size = whole("batch_size", batch_size, least=1, most=2**31)
        if own.batch_size not in (None, batch_size):
            raise ValueError(f"batch_size is {batch_size} here and {own.batch_size} in the stream")

        self.has_moved = False
        """Whether it has left the place at which its stream stands."""
        # The stream makes the batches, so that they end where epochs do.
        self._progress = lend(
            stream,
            self,
            transform=transform,
            batch_size=batch_size,
            drop_last=drop_last or own.drop_last,
            allow_changes=allow_changes or own.allow_changes,
        )
        # A framework may make a loader anew from its public attributes, which are these two and
        # torch's options.
        self.stream = stream
        if isinstance(options.get("dataset"), _Rows):
            self._progress = copy.copy(options.pop("dataset").progress)
        self._loop = object()
        """Stands for the loop that is under way, until the loader is moved."""
        self._has_advanced = False
        self._skipped_count = 0
        self._workers: WorkerSteps | None = None
        self._failures = Failures()
        self._past_counts: Counter[str] = Counter()
        self._wait_seconds = 0.0
        self._preparation: Preparation | None = None
        self._told_epoch: int | None = None
        """The latest that a framework has told the sampler."""
        if collate_fn is None and (batch_size or plan) and not own.columns:
            collate_fn = collate_groups if batch_size and plan else collate
        super().__init__(_Rows(self._progress), batch_size=None, collate_fn=collate_fn, **options)
        self._progress.share_among(max(1, self.num_workers))
        if self.num_workers > 1:
            engine.check_blocks(description, stream.world_size, worker_count=self.num_workers)

    def __len__(self) -> int:
        return self._progress.step_count_of_loop()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches = self._batches()
        if self._preparation:
            return self._preparation.deliver(self, batches, self._progress)
        return batches

    def set_epoch(self, epoch: int) -> None:
        """Have the next loop give that epoch. It does not undo a resume within it."""
        is_other = epoch != self.epoch
        self._progress.set_epoch(epoch)
        if is_other:
            self._loop, self.has_moved = object(), True

    def advance(self, steps: int) -> None:
        """Pass over that many batches from where it stands, at most to the end of the loop.

        None is read. A loop that is under way goes on after them.
        """
        self._progress.advance(steps)
        self._has_advanced = self.has_moved = True

    def skip_batches(self, count: int) -> Self:
        """Have the next loop start that many batches into its epoch, without reading them.

        It serves frameworks that resume by a count of steps, such as Hugging Face's Trainer. It
        raises `ValueError` rather than go back behind a state that has been loaded.
        """
        if (count := whole("count", count)) and self._progress.is_placed:
            self._progress.steps_to_skip(count)
        self._skipped_count = count
        return self

    def state_dict(self, *, behind: int = 0) -> dict[str, Any]:
        """Return the position after the batches that the loop has received: a stream's state.

        Args:
            behind: The batches that a prefetcher holds, which then come again on a resume.
        """
        return self._progress.state_dict(behind)

    def load_state_dict(
        self, state: Mapping[str, Any], *, allow_changes: bool | None = None
    ) -> None:
        """As `Stream.load_state_dict`."""
        self._progress.settle()
        self._progress.load_state_dict(state, allow_changes=allow_changes)
        self._loop, self.has_moved = object(), True

    def follow(self, move: str, *arguments: Any, **options: Any) -> None:
        """Its stream calls this when it is moved."""
        getattr(self, move)(*arguments, **options)

    @property
    def failures(self) -> list[Failure]:
        """The rows that this rank has skipped or replaced, in whichever worker."""
        return list(self._failures.listed)

    def stats(self) -> dict[str, Any]:
        """Count `rows` and what `Stream.stats` counts, over all of this rank's workers.

        Workers run a few batches ahead of the loop.
        """
        counts = self._past_counts + (self._workers.totals() if self._workers else Counter())
        stats = {name: counts[name] if name in TIMES else int(counts[name]) for name in COUNTERS}
        return stats | {"wait_seconds": self._wait_seconds}

    @property
    def epoch(self) -> int:
        """That of the latest loop, or that which `set_epoch` or a state has named since."""
        return self._progress.epoch

    @property
    def sampler(self) -> Any:
        """Frameworks tell a loader of a new epoch through its sampler."""
        return _EpochSampler(self)

    @sampler.setter
    def sampler(self, _endless: object) -> None:
        pass

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this in `prepare`, and then leaves the loader as it is."""
        if "accelerate" in sys.modules and not self._preparation:
            from ultar_dataloader.adapters.accelerate import Preparation

            self._preparation = Preparation.of(self._progress)
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _true: bool) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        # A copy of shared memory is private, so a copy of the loader starts workers of its own.
        progress, counts = copy.copy(self._progress), Counter(self.stats())
        own = {"_progress": progress, "dataset": _Rows(progress), "_past_counts": counts}
        return vars(self) | own | {"_iterator": None, "_workers": None}

    def _batches(self) -> Iterator[Any]:
        # This is a generator, so nothing moves until the first batch is asked for.
        progress = self._progress
        self._begin_loop()
        self._loop = loop = object()
        self._has_advanced = self.has_moved = True
        while self._has_advanced:
            self._has_advanced, began = False, time.perf_counter()
            for batches, failures in self._messages():
                self._failures.add(*failures)
                progress.recheck_ranks()
                if not batches:
                    progress.count_empty_step()
                    continue
                self._wait_seconds += time.perf_counter() - began
                # No call may come between these two, as Ctrl-C can strike at any.
                progress.step_count += 1
                yield batches[0]
                if self._loop is not loop:
                    raise RuntimeError("the loader has been moved or restarted; loop over it anew")
                if self._has_advanced:
                    break
                began = time.perf_counter()
        progress.recheck_ranks()
        progress.end()
        # Where a framework counts the loops, a program may run `while loader.epoch < epochs`.
        if self._preparation or self._told_epoch is not None:
            progress.move_on()

    def _begin_loop(self) -> None:
        progress = self._progress
        progress.settle()
        progress.begin_loop(keeps_place=False)
        progress.check_ranks("loader")
        progress.share_among(max(1, self.num_workers))
        if self._skipped_count:
            count, self._skipped_count = self._skipped_count, 0
            progress.advance(progress.steps_to_skip(count))

    def _messages(self) -> Any:
        is_kept = self._workers and self._iterator is not None
        if not (is_kept and self._workers and self._workers.move_to(self._progress)):
            self._past_counts = Counter(self.stats())
            self._workers, self._iterator = WorkerSteps(self._progress), None
        return super().__iter__()

    def _get_iterator(self) -> Any:
        # A plain loader runs the workers. If they referred to this one, they would outlive it.
        assert self._workers
        options = {name: getattr(self, name) for name in _WORKER_OPTIONS}
        options["collate_fn"] = functools.partial(collate_message, self.collate_fn)
        return iter(data.DataLoader(self._workers, batch_size=None, **options))

    def _tell_epoch(self, epoch: int) -> None:
        """A count of loops starts at 0 again after a resume, so 0, 1, 2 only mean "the next"."""
        progress, last, self._told_epoch = self._progress, self._told_epoch, epoch
        if epoch != (0 if last is None else last + 1):
            self.set_epoch(epoch)
        elif epoch and not progress.is_placed:
            progress.move_on()
        elif not (epoch or progress.goes_on):
            self.set_epoch(self.epoch)


def progress_of(loader: StreamLoader) -> Progress:
    """For an adapter, which may move it between two loops."""
    return loader._progress


def seed_workers(loader: StreamLoader, *numbers: int) -> None:
    """Otherwise each loop draws from torch's global generator, which shifts a resumed dropout."""
    loader.generator = torch.Generator().manual_seed(hash(numbers))


class _Rows(data.IterableDataset[Any]):
    """A loader's `dataset`. It counts this rank's rows, and gives them to no one else."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def __len__(self) -> int:
        return self.progress.row_count_of_loop()

    def __iter__(self) -> NoReturn:
        raise RankError(
            "another loader has taken over a StreamLoader's dataset, and would split or skip its "
            "rows a second time; iterate over the StreamLoader itself, which prepare() accepts, "
            "and use its skip_batches(count) in place of skip_first_batches"
        )


class _EpochSampler:
    """Like the endless sampler that torch gives an iterable dataset, with `set_epoch`."""

    def __init__(self, loader: StreamLoader) -> None:
        self.set_epoch = loader._tell_epoch

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)
