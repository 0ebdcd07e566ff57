"""`StreamLoader`: torch's loader over a stream."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Self

from torch.utils import data

from ultar_dataloader.errors import RankError
from ultar_dataloader.stream.delivery import TIMES
from ultar_dataloader.stream.failures import Failure
from ultar_dataloader.stream.options import Transform
from ultar_dataloader.stream.sharing import SharedStream
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.torch import frameworks
from ultar_dataloader.torch.workers import (
    COUNTERS,
    Channel,
    Step,
    Steps,
    collate,
    collate_groups,
    collate_step,
)
from ultar_dataloader.util.arguments import whole

_AS_THE_STREAM: Any = object()

_WORKER_OPTIONS = (
    *("collate_fn", "generator", "multiprocessing_context", "num_workers", "persistent_workers"),
    *("pin_memory", "pin_memory_device", "prefetch_factor", "timeout", "worker_init_fn"),
)


class StreamLoader(data.DataLoader[Any]):
    """torch's loader over a stream, with a state that resumes on any number of ranks and workers.

    It takes torch's options, such as `num_workers`, `collate_fn` and `pin_memory`. The stream
    decides the order, so there is no `shuffle` or `sampler`. The loader works on a copy of the
    stream: take `state_dict` from the loader. Each iteration starts at the beginning of the epoch,
    unless a state has just been loaded.

    Args:
        batch_size, drop_last: By default the stream's; without any, batches hold one sample.
            `batch_size=None` gives samples as they are. With a plan, a group is a batch; with a
            `batch_size` too, a batch is a list of that many groups.
        transform: Applied to each sample in the workers, after the stream's own.
    """

    use_stateful_dataloader = True
    """It has Accelerate's `save_state` and `load_state` include the loader."""

    _accelerated: frameworks.Accelerated | None = None
    _moves_on = False
    """Whether each loop gives the next epoch, as the users of Accelerate and Fabric expect."""
    _skipped_steps = 0
    _wait_seconds = 0.0
    _channel: Channel | None = None
    _workers_place: tuple[int, int] | None = None

    def __init__(
        self,
        stream: Stream,
        batch_size: int | None = _AS_THE_STREAM,
        *,
        drop_last: bool = False,
        transform: Transform | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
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
        own = SharedStream.options_of(stream)
        if batch_size is _AS_THE_STREAM or (batch_size is None and own.batch_size):
            batch_size = own.batch_size or (None if own.plan else 1)
        elif batch_size is not None:
            batch_size = whole("batch_size", batch_size, least=1, most=2**31)
        if own.batch_size not in (None, batch_size):
            raise ValueError(f"batch_size is {batch_size} here and {own.batch_size} in the stream")

        # The stream makes the batches, so that they end where epochs do.
        drop_last = drop_last or own.drop_last
        self._source = SharedStream(stream, transform, batch_size=batch_size, drop_last=drop_last)
        self._is_placed = True
        """Whether the next iteration starts where the stream stands."""
        self._iteration = object()
        self._past_counts: Counter[str] = Counter()
        if collate_fn is None and (batch_size or own.plan) and not own.columns:
            collate_fn = collate_groups if batch_size and own.plan else collate
        super().__init__(_Rows(self._source), batch_size=None, collate_fn=collate_fn, **options)
        self._source.check_workers(self.num_workers)

    def __len__(self) -> int:
        return len(self._source.stream)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # This is a generator, so `set_epoch` and `load_state_dict` hold until the first batch is
        # asked for. Lightning calls them after `iter`.
        source = self._source
        self._begin_pass()
        self._iteration = iteration = object()
        batches = self._batches(super().__iter__())
        for batch in self._accelerated.deliver(batches, source) if self._accelerated else batches:
            yield batch
            if self._iteration is not iteration:
                raise RuntimeError("the loader has been moved or restarted; iterate over it anew")
        source.end()
        if self._moves_on:
            self._move_on()

    def set_epoch(self, epoch: int) -> None:
        """Have the next iteration give that epoch. It does not undo a resume within it."""
        if whole("epoch", epoch) != self.epoch:
            self._source.stream.set_epoch(epoch)
            self._note_move()

    def skip_batches(self, count: int) -> Self:
        """Have the next iteration start that many batches into its epoch, without reading them.

        It serves frameworks that resume by a count of steps, such as Hugging Face's Trainer.
        """
        self._skipped_steps = whole("count", count)
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batches that the caller has received: a stream's state."""
        return self._source.stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """As `Stream.load_state_dict`."""
        self._source.stream.load_state_dict(state, allow_changes=allow_changes)
        self._note_move()

    @property
    def failures(self) -> list[Failure]:
        """The rows that this rank has skipped or replaced, in whichever worker."""
        return self._source.stream.failures

    def stats(self) -> dict[str, Any]:
        """Count `rows` and what `Stream.stats` counts, over all of this rank's workers.

        Workers run a few batches ahead of the loop.
        """
        counts = self._past_counts + (self._channel.totals() if self._channel else Counter())
        stats = {name: counts[name] if name in TIMES else int(counts[name]) for name in COUNTERS}
        return stats | {"wait_seconds": self._wait_seconds}

    @property
    def epoch(self) -> int:
        """The epoch that `set_epoch` or a state has named last."""
        return self._source.stream.epoch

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
        if accelerated := frameworks.Accelerated.of_caller(self._source.stream.world_size):
            self._accelerated, self._moves_on = accelerated, True
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _true: bool) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        # A copy of shared memory is private, so a copy of the loader starts workers of its own.
        counts = Counter(self.stats())
        return vars(self) | {"_iterator": None, "_channel": None, "_past_counts": counts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_source" not in state:  # A pickle of version 1.
            source = SharedStream(state.pop("_stream"))
            state |= {"_source": source, "dataset": _Rows(source), "_past_counts": Counter()}
            del state["_start"]
        vars(self).update(state)

    def _batches(self, steps: Iterator[Step]) -> Iterator[Any]:
        began = time.perf_counter()
        for batches, failures in steps:
            self._source.count_step()
            self._source.add_failures(failures)
            for batch in batches:
                self._wait_seconds += time.perf_counter() - began
                yield batch
                began = time.perf_counter()

    def _begin_pass(self) -> None:
        source, worker_count = self._source, max(1, self.num_workers)
        if self._skipped_steps or not self._is_placed:
            source.rewind()
        source.check_ranks()
        frameworks.check_lightning(source)
        source.follow(worker_count)
        if self._skipped_steps:
            source.skip(self._skipped_steps)
            source.follow(worker_count)
        self._is_placed, self._skipped_steps = False, 0

        state, place = source.stream.state_dict(), source.options.place[:2]
        is_usable = self._channel and self._iterator is not None and self._channel.fits(state)
        if not (self._channel and is_usable and place == self._workers_place):
            self._past_counts = Counter(self.stats())
            self._channel, self._iterator = Channel(state, worker_count), None
            self._workers_place = place
        self._channel.write(state)

    def _get_iterator(self) -> Any:
        # A plain loader runs the workers. If they referred to this one, they would outlive it.
        assert self._channel
        options = {name: getattr(self, name) for name in _WORKER_OPTIONS}
        options["collate_fn"] = functools.partial(collate_step, self.collate_fn)
        steps = Steps(self._source.pinned(), self._channel)
        return iter(data.DataLoader(steps, batch_size=None, **options))

    def _note_move(self) -> None:
        self._is_placed = True
        self._iteration = object()

    def _move_on(self) -> None:
        self.set_epoch(self.epoch + (self._source.options.epochs or 1))

    def _set_epoch_for_framework(self, epoch: int) -> None:
        if frameworks.is_fabric_calling():
            self._moves_on = True
            if epoch > self.epoch:
                self.set_epoch(epoch)
            elif epoch and not self._is_placed:
                self._move_on()
        elif not frameworks.is_lightning_evaluating():
            self.set_epoch(epoch)


class _Rows(data.IterableDataset[Any]):
    """A loader's `dataset`. It counts this rank's rows, and gives them to no one else."""

    def __init__(self, source: SharedStream) -> None:
        self._source = source

    def __len__(self) -> int:
        return self._source.row_count()

    def __iter__(self) -> NoReturn:
        raise RankError(
            "another loader has taken over a StreamLoader's dataset, and would split or skip its "
            "rows a second time; iterate over the StreamLoader itself, which prepare() accepts, "
            "and use its skip_batches(count) in place of skip_first_batches"
        )


class _EpochSampler:
    """Like the endless sampler that torch gives an iterable dataset, with `set_epoch`."""

    def __init__(self, loader: StreamLoader) -> None:
        self.set_epoch = loader._set_epoch_for_framework

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)
