"""What runs in a `StreamLoader`'s workers, and how they talk to it."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from ultar_dataloader.errors import UltarWarning
from ultar_dataloader.stream.sharing import SharedStream
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.util.wording import listed
from ultar_dataloader.views.reader import STATS

COUNTERS = ("rows", *STATS, "errors")


class Channel:
    """Shared memory, as persistent workers have their own copy of everything else.

    It takes the state at which a pass starts to the workers, and their counters back.
    """

    def __init__(self, example: Mapping[str, Any], worker_count: int) -> None:
        # A state's numbers grow, and resuming within a round adds a few.
        self._bytes = shared(torch.zeros(2 * len(json.dumps(example)) + 2**14, dtype=torch.uint8))
        self.counters = shared(torch.zeros(worker_count, len(COUNTERS), dtype=torch.int64))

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
        return self._counted(source.read_as(number=number, of=of), number)

    def _counted(self, stream: Stream, number: int) -> Iterator[Any]:
        counters, options = self._channel.counters[number].numpy(), self._source.options
        before, row_count = counters.copy(), 0
        for step in stream:
            if options.batch_size or options.plan:
                groups = step if options.batch_size and options.plan else [step]
                row_count += sum(len(x["__key__"] if options.columns else x) for x in groups)
            else:
                row_count += 1
            stats = Stream.stats(stream)  # A mix would count each of its sources too.
            counters[:] = before + [row_count, *(stats[name] for name in COUNTERS[1:])]  # noqa: RUF005
            yield step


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
            warnings.warn(message, UltarWarning, stacklevel=1)
    return data.default_collate(batch)
