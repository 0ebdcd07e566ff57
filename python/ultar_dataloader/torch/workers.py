"""What runs in a `StreamLoader`'s workers, and how they talk to it."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import data

from ultar_dataloader.stream.delivery import COUNTS, TIMES
from ultar_dataloader.stream.failures import Failure
from ultar_dataloader.stream.sharing import SharedStream
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.util.log import warn
from ultar_dataloader.util.wording import listed

COUNTERS = ("rows", *COUNTS, *TIMES)

Step = tuple[Sequence[Any], list[Failure]]
"""What a worker sends: a batch, or none if all its rows were skipped, and the new failures."""


class Channel:
    """Shared memory, as persistent workers have their own copy of everything else.

    It takes the state at which a pass starts to the workers, and their counters back.
    """

    def __init__(self, example: Mapping[str, Any], worker_count: int) -> None:
        # A state's numbers grow, and resuming within a round adds a few.
        self._bytes = shared(torch.zeros(2 * len(json.dumps(example)) + 2**14, dtype=torch.uint8))
        self.counters = shared(torch.zeros(worker_count, len(COUNTERS), dtype=torch.float64))

    def fits(self, state: Mapping[str, Any]) -> bool:
        return len(json.dumps(state)) <= len(self._bytes)

    def write(self, state: Mapping[str, Any]) -> None:
        text = bytearray(json.dumps(state).encode().ljust(len(self._bytes)))
        self._bytes.copy_(torch.frombuffer(text, dtype=torch.uint8))

    def read(self) -> Any:
        return json.loads(self._bytes.numpy().tobytes())

    def totals(self) -> Counter[str]:
        return Counter(dict(zip(COUNTERS, self.counters.sum(0).tolist(), strict=True)))


class Steps(data.IterableDataset[Any]):
    """One worker's steps from the state in the channel."""

    def __init__(self, source: SharedStream, channel: Channel) -> None:
        self._source = source
        self._channel = channel

    def __iter__(self) -> Iterator[Any]:
        source, (number, of) = SharedStream(self._source.stream), this_worker()
        source.stream.load_state_dict(self._channel.read())
        source.read_as(number=number, of=of)
        return self._counted(source, number)

    def _counted(self, source: SharedStream, number: int) -> Iterator[Step]:
        counters, options = self._channel.counters[number].numpy(), source.options
        before, row_count, failure_count = counters.copy(), 0, 0
        for batches in source.steps():
            if options.batch_size or options.plan:
                groups = batches[0] if options.batch_size and options.plan and batches else batches
                row_count += sum(map(_row_count if options.columns else len, groups))
            else:
                row_count += len(batches)
            stats = Stream.stats(source.stream)  # A mix would count each of its sources too.
            counters[:] = before + [row_count, *(stats[name] for name in COUNTERS[1:])]  # noqa: RUF005
            failures = source.failures_after(failure_count)
            failure_count += len(failures)
            yield batches, failures


def _row_count(columns: dict[str, Any]) -> int:
    return max(map(len, columns.values()), default=0)


def collate_step(collate_fn: Callable[[Any], Any], step: Step) -> Step:
    return list(map(collate_fn, step[0])), step[1]


def shared(tensor: torch.Tensor) -> torch.Tensor:
    tensor.share_memory_()  # type: ignore[no-untyped-call]
    return tensor


def this_worker() -> tuple[int, int]:
    """This worker's number, and how many there are."""
    info = data.get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)


def collate_groups(groups: list[list[Any]]) -> list[Any]:
    return list(map(collate, groups))


def collate(batch: list[Any]) -> Any:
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
            warn(message)
    return data.default_collate(batch)
