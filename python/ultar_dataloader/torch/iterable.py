"""`IterableStream`: a stream or a Lua script as the dataset of any torch loader."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from ultar_dataloader.lua.loader import DataLoader
from ultar_dataloader.stream import callers, ranks
from ultar_dataloader.stream.options import Transform
from ultar_dataloader.stream.sharing import SharedStream
from ultar_dataloader.stream.states import StateReader, new_state
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.torch.workers import shared, this_worker
from ultar_dataloader.util.arguments import whole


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
        self._epoch = shared(torch.full((), -1))
        self._start: Mapping[str, Any] | None = None
        self._step_count = 0
        self._is_restored = False
        if ranks.distributed():
            self._check_ranks()

    def __len__(self) -> int:
        if not isinstance(self._source, Stream):
            raise TypeError("a script has no length")
        step_count = len(self._source)
        asking = callers.find("torch.utils.data.dataloader:DataLoader.__len__")
        loader: Any = asking and asking.f_locals["self"]
        if not (asking and loader.dataset is self and loader.batch_size and loader.num_workers):
            return step_count
        # torch divides this by the batch size, and overlooks that each worker has a short batch.
        size, workers = int(loader.batch_size), loader.num_workers
        counts = (len(range(number, step_count, workers)) for number in range(workers))
        return sum(count - count % (size if loader.drop_last else -size) for count in counts)

    def __getstate__(self) -> dict[str, Any]:
        self._check_ranks()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # `pickle` and `deepcopy` make it private. For a worker, torch keeps it shared.
        shared(self._epoch)

    def set_epoch(self, epoch: int) -> None:
        if not isinstance(self._source, Stream):
            raise TypeError("a script has no epochs; give it the epoch in its config")
        self._check_ranks()
        self._epoch.fill_(whole("epoch", epoch))

    def __iter__(self) -> Iterator[Any]:
        source, (number, of) = self._placed_source(), this_worker()
        self._start = source.state_dict()
        self._step_count = self._step_count if self._is_restored else 0
        self._is_restored = False
        if isinstance(source, DataLoader):
            rows: Any = source._shared(number=number, of=of, past_steps=self._step_count)
            return self._counted((self._transform(x) if self._transform else x,) for x in rows)
        own = SharedStream(source, self._transform)
        if number == 0:
            own.check_workers(of)
        own.read_as(number=number, of=of, past_steps=self._step_count)
        return self._counted(own.steps())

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

    def _check_ranks(self) -> None:
        """Workers cannot, so it is done wherever the rank's own process comes by."""
        if isinstance(self._source, Stream):
            SharedStream(self._source).check_ranks()

    def _terms(self) -> dict[str, Any]:
        terms = dict(zip(("worker", "workers"), this_worker(), strict=True))
        if not isinstance(self._source, Stream):
            return terms
        batch_size = SharedStream.options_of(self._source).batch_size
        return terms | {"world_size": self._source.world_size, "batch_size": batch_size}

    def _placed_source(self) -> Stream | DataLoader:
        """A copy of the source, at the start of the next iteration."""
        source = self._source
        if isinstance(source, Stream):
            source = SharedStream(source).stream
            if self._epoch >= 0:
                source.set_epoch(int(self._epoch))
        else:
            source = source._shared(number=0, of=1, past_steps=0)
        if self._is_restored:
            source.load_state_dict(self._start or {})
        return source

    def _counted(self, steps: Iterator[tuple[Any, ...]]) -> Iterator[Any]:
        for step in steps:
            self._step_count += 1
            yield from step
