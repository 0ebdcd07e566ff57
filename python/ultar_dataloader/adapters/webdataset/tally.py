"""`Tally`: runs stages, and knows at each of their outputs how far the sources have been used."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch.utils.data import default_collate, default_convert
from webdataset import filters

from ultar_dataloader.adapters.webdataset.stages import Stage

Mark = tuple[str | None, Any]
"""The name of a stage that holds samples back, if one does; and the counts."""

_ORDERLY = (None, filters.default_collation_fn, default_collate)


class Tally:
    """Stages that hold nothing back have used all that they have taken, which `taken` counts.

    Only within a batch that is being taken apart is more needed: a mark for each of its samples.
    """

    def __init__(self, taken: Callable[[], Any], *, marks_samples: bool) -> None:
        self._taken, self._marks_samples = taken, marks_samples
        self._within: dict[object, Mark] = {}
        """For each stage that is in the middle of a batch."""
        self.inner: Sequence[Mark] | None = None
        """For each sample of the latest batch, if they are known to be in that order."""
        self.has_branches = False
        """Whether other sources can move while a stage is in the middle of a batch."""

    def mark(self) -> Mark:
        if not self._within:
            return None, self._taken()
        return next(reversed(self._within.values()))

    def through(self, stages: Sequence[Stage], samples: Any) -> Any:
        for stage in stages:
            if stage.kind == "batch":
                samples = self._batched(samples, **stage.arguments)
            elif stage.kind == "unbatch":
                samples = self._unbatched(samples, stage)
            else:
                samples = stage(samples)
                if self._marks_samples and not _keeps_order(stage):
                    samples = self._unordered(samples)
        return samples

    def _batched(
        self, samples: Iterable[Any], batchsize: int, collation_fn: Any, partial: bool
    ) -> Iterator[Any]:
        """Unlike webdataset's, it gives a batch before it takes the sample that follows."""
        marks_samples = self._marks_samples and collation_fn in _ORDERLY
        batch, marks = [], []
        for sample in samples:
            batch.append(sample)
            if marks_samples:
                marks.append(self.mark())
            if len(batch) >= batchsize:
                self.inner = marks
                yield batch if collation_fn is None else collation_fn(batch)
                batch, marks = [], []
        if batch and partial:
            self.inner = marks
            yield batch if collation_fn is None else collation_fn(batch)

    def _unbatched(self, batches: Iterable[Any], stage: Stage) -> Iterator[Any]:
        key = object()
        for batch in batches:
            samples, marks, whole = list(stage([batch])), self.inner, self.mark()
            if self.has_branches or not marks or len(marks) != len(samples):
                marks = [(f"{stage.name}, in the middle of a batch,", whole[1])] * len(samples)
            for sample, mark in zip(samples[:-1], marks, strict=False):
                self._within[key], self.inner = mark, None
                yield sample
            self._within.pop(key, None)
            self.inner = None
            yield from samples[-1:]

    def _unordered(self, items: Iterable[Any]) -> Iterator[Any]:
        """A program's function may have sorted a batch."""
        for item in items:
            self.inner = None
            yield item


def _keeps_order(stage: Stage) -> bool:
    is_conversion = getattr(stage.given, "convert", None) is default_convert
    return is_conversion or stage.function in (filters._to_tuple, filters._select)
