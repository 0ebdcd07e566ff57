"""Streams in torch's `DataLoader`. A `Dataset` needs no adapter: it is a map-style dataset."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from ultar_dataloader._arguments import whole
from ultar_dataloader._checkpoint import StateReader, new_state
from ultar_dataloader._wording import listed
from ultar_dataloader.errors import UltarError, UltarWarning
from ultar_dataloader.lua.loader import DataLoader
from ultar_dataloader.stream.options import Transform
from ultar_dataloader.stream.stream import Stream

__all__ = ["IterableStream", "StreamLoader"]

_AS_THE_STREAM: Any = object()


class StreamLoader(data.DataLoader[Any]):
    """torch's loader over a stream, with a state that resumes on any number of ranks and workers.

    It takes torch's options, such as `num_workers`, `collate_fn` and `pin_memory`. The stream
    decides the order, so there is no `shuffle` or `sampler`. The loader works on a copy of the
    stream: take `state_dict` from the loader. Each iteration starts at the beginning of the epoch,
    unless a state has just been loaded.

    Args:
        batch_size, drop_last: By default the stream's; without any, batches hold one sample.
            `batch_size=None` gives samples as they are.
        transform: Applied to each sample in the workers, after the stream's own.
    """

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
        own_size = stream._options.batch_size
        if batch_size is _AS_THE_STREAM or (batch_size is None and own_size):
            batch_size = own_size or 1
        elif batch_size is not None:
            batch_size = whole("batch_size", batch_size, least=1, most=2**31)
        if own_size not in (None, batch_size):
            raise ValueError(f"batch_size is {batch_size} here and {own_size} in the stream")

        self._stream = stream._variant(
            batch_size=batch_size,
            drop_last=drop_last or stream._options.drop_last,
            transform=_chain(stream._options.transform, transform),
        )
        self._is_placed = True
        """Whether the next iteration starts where the stream stands."""
        self._iteration = object()
        self._start = _SharedState(self._stream.state_dict())
        if collate_fn is None and batch_size is not None and not stream._options.columns:
            collate_fn = _collate
        # The stream makes the batches, so that they end where epochs do.
        steps = _Steps(self._stream._variant(), self._start)
        super().__init__(steps, batch_size=None, collate_fn=collate_fn, **options)
        self._stream._check_workers(self.num_workers)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # This is a generator, so `set_epoch` and `load_state_dict` hold until the first batch is
        # asked for. Lightning calls them after `iter`.
        stream = self._stream
        if not self._is_placed:
            stream._rewind()
        self._is_placed = False
        self._iteration = iteration = object()
        self._start.write(stream.state_dict())
        stream._share(number=0, of=max(1, self.num_workers))
        for batch in super().__iter__():
            stream._count_shared_step()
            yield batch
            if self._iteration is not iteration:
                raise RuntimeError("the loader has been moved or restarted; iterate over it anew")
        stream._end()

    def set_epoch(self, epoch: int) -> None:
        """Have the next iteration give that epoch. It does not undo a resume within it."""
        if whole("epoch", epoch) != self._stream.epoch:
            self._stream.set_epoch(epoch)
            self._iteration = object()

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batches that the caller has received: a stream's state."""
        return self._stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stream.load_state_dict(state)
        self._is_placed = True
        self._iteration = object()

    @property
    def epoch(self) -> int:
        """The epoch that `set_epoch` or a state has named last."""
        return self._stream.epoch

    @property
    def sampler(self) -> Any:
        """Frameworks tell a loader of a new epoch through its sampler."""
        return _EpochSampler(self)

    @sampler.setter
    def sampler(self, _endless: object) -> None:
        pass


class IterableStream(data.IterableDataset[Any]):
    """Splits a stream, or the rows of a Lua `DataLoader`, over the workers of any torch loader.

    Each iteration starts where the source stands, or at the epoch that `set_epoch` has named.
    torchdata's `StatefulDataLoader` can resume it, on the same number of ranks and workers.
    """

    _KIND = "worker"

    def __init__(self, source: Stream | DataLoader, *, transform: Transform | None = None) -> None:
        if not isinstance(source, Stream | DataLoader):
            raise TypeError(f"IterableStream takes a stream or a Lua DataLoader, not {source!r}")
        self._source = source
        self._transform = transform
        # Persistent workers have their own copy of this object, but see this tensor change.
        self._epoch = torch.full((), -1).share_memory_()  # type: ignore[no-untyped-call]
        self._start: Mapping[str, Any] | None = None
        self._step_count = 0
        self._is_restored = False

    def __len__(self) -> int:
        if not isinstance(self._source, Stream):
            raise TypeError("a script has no length")
        return len(self._source)

    def set_epoch(self, epoch: int) -> None:
        if not isinstance(self._source, Stream):
            raise TypeError("a script has no epochs; give it the epoch in its config")
        self._epoch.fill_(whole("epoch", epoch))

    def __iter__(self) -> Iterator[Any]:
        source, (number, of) = self._placed_source(), _worker()
        self._start = source.state_dict()
        self._step_count = self._step_count if self._is_restored else 0
        self._is_restored = False
        if isinstance(source, DataLoader):
            rows: Any = source._shared(number=number, of=of, past_steps=self._step_count)
            return self._counted((self._transform(x) if self._transform else x) for x in rows)
        source._share(number=number, of=of, past_steps=self._step_count)
        if number == 0:
            source._check_workers(of)
        return self._counted(iter(source))

    def state_dict(self) -> dict[str, Any]:
        """Return this worker's progress."""
        start = self._start or self._placed_source().state_dict()
        return new_state(self._KIND, self._terms(), start=dict(start), steps=self._step_count)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        remedy = "StreamLoader resumes on other numbers of ranks and workers"
        reader = StateReader(state, self._KIND, self._terms(), remedy=remedy)
        self._step_count = reader.number("steps")
        self._start = state.get("start", {})
        self._is_restored = True

    def _terms(self) -> dict[str, Any]:
        terms = dict(zip(("worker", "workers"), _worker(), strict=True))
        if not isinstance(self._source, Stream):
            return terms
        batch_size = self._source._options.batch_size
        return terms | {"world_size": self._source.world_size, "batch_size": batch_size}

    def _placed_source(self) -> Stream | DataLoader:
        """A copy of the source, at the start of the next iteration."""
        source = self._source
        if isinstance(source, Stream):
            source = source._variant(transform=_chain(source._options.transform, self._transform))
            if self._epoch >= 0:
                source.set_epoch(int(self._epoch))
        else:
            source = source._shared(number=0, of=1, past_steps=0)
        if self._is_restored:
            source.load_state_dict(self._start or {})
        return source

    def _counted(self, steps: Iterator[Any]) -> Iterator[Any]:
        for step in steps:
            self._step_count += 1
            yield step


class _Steps(data.IterableDataset[Any]):
    """The dataset inside a `StreamLoader`: one worker's steps from the state that it is given."""

    def __init__(self, stream: Stream, start: "_SharedState") -> None:
        self._stream = stream
        self._start = start

    def __len__(self) -> int:
        return len(self._stream)

    def __iter__(self) -> Iterator[Any]:
        stream, (number, of) = self._stream._variant(), _worker()
        stream.load_state_dict(self._start.read())
        stream._share(number=number, of=of)
        return iter(stream)


class _SharedState:
    """A state in shared memory, which persistent workers read at the start of each iteration."""

    def __init__(self, example: Mapping[str, Any]) -> None:
        # Its numbers grow, and resuming within a round adds a few.
        size = 2 * len(json.dumps(example)) + 2**14
        self._bytes = torch.zeros(size, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]

    def write(self, state: Mapping[str, Any]) -> None:
        text = bytearray(json.dumps(state).encode().ljust(len(self._bytes)))
        self._bytes.copy_(torch.frombuffer(text, dtype=torch.uint8))

    def read(self) -> Any:
        if not self._bytes[0]:
            raise UltarError(
                "another loader has taken over a StreamLoader's dataset, and would split its rows "
                "a second time; use the StreamLoader as it is, and do not prepare() it"
            )
        return json.loads(bytes(self._bytes.tolist()))


class _EpochSampler:
    """Like the endless sampler that torch gives an iterable dataset, with `set_epoch`."""

    def __init__(self, loader: StreamLoader) -> None:
        self.set_epoch = loader.set_epoch

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class _Chain:
    """Two transforms, one after the other. Unlike a closure, it can be pickled."""

    def __init__(self, first: Transform, second: Transform) -> None:
        self._first = first
        self._second = second

    def __call__(self, sample: dict[str, Any]) -> Any:
        return self._second(self._first(sample))


def _chain(first: Transform | None, second: Transform | None) -> Transform | None:
    return _Chain(first, second) if first and second else first or second


def _collate(batch: list[Any]) -> Any:
    """torch's own, which takes the fields of the first sample and says nothing of any others."""
    if all(isinstance(sample, dict) for sample in batch):
        fields, remedy = batch[0].keys(), "give fields=, transform= or collate_fn="
        others = [sample for sample in batch if sample.keys() != fields]
        for sample in others:
            if lacked := sorted(fields - sample.keys(), key=str):
                error = KeyError(lacked[0])
                which = f"the sample {sample['__key__']!r}" if "__key__" in sample else "a sample"
                error.add_note(f"Unlike the first of its batch, {which} lacks it; {remedy}.")
                raise error
        # Without a key in it, the warning is shown once and not for every batch.
        if lost := sorted({field for sample in others for field in sample} - fields, key=str):
            message = f"a batch loses {listed(lost)}, which its first sample lacks; {remedy}"
            warnings.warn(message, UltarWarning, stacklevel=1)
    return data.default_collate(batch)


def _worker() -> tuple[int, int]:
    """This worker's number, and how many there are."""
    info = data.get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)
