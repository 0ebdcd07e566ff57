"""`RowReader`: views side by side, and the loaders that read them."""

import bisect
import itertools
import time
import weakref
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core import Caching, Catalog, Loader, slice_flags
from ultar_dataloader.util import machine
from ultar_dataloader.util.spares import note_new_reader
from ultar_dataloader.views.attached import AttachedFields
from ultar_dataloader.views.numbering import Describer, Numbering
from ultar_dataloader.views.view import SlicedView, View

_BUDGET_BYTES = 256 * 2**20

_SMALL_ROW_BYTES = 2**18
"""Copying one takes too little time to let other threads run meanwhile."""

_PAUSE_SECONDS, _PAUSE_SECONDS_MAX = 1e-4, 5e-3
_PAUSE_ROWS = 16
"""The shared loader must give so many rows for each pause, so slow storage has hardly any."""
_CREDIT_ROWS_MAX = 1024 * _PAUSE_ROWS

STATS = ("requests", "bytes_fetched", "bytes_used", "cache_hits", "index_requests")


def default_budget_bytes() -> int:
    return min(_BUDGET_BYTES, machine.rank_memory_bytes() // 8)


class _Tally(NamedTuple):
    loaders: "weakref.WeakSet[Loader]"
    totals: Counter[str]
    """Of the loaders that are gone."""


class RowReader:
    """Its rows are numbered through the views.

    Any number of threads may use it. After a fork or a pickle it makes its loaders anew.
    """

    def __init__(self, views: Sequence[View], labels: Sequence[object] | None = None) -> None:
        self.views = tuple(views)
        self.labels = labels
        self._starts = list(itertools.accumulate((x.row_count for x in self.views), initial=0))
        self._shard_sets = [part.shard_set for view in self.views for part in view.parts]
        self._numbering = None if all(x.is_plain for x in self.views) else Numbering(self.views)
        self._has_small_rows = all(view.row_bytes < _SMALL_ROW_BYTES for view in self.views)
        named = zip(labels or [None], self.views, strict=False)
        self._sliced = {label: view for label, view in named if isinstance(view, SlicedView)}
        self.has_slices = bool(self._sliced)
        forms = {x.column_form if isinstance(x, SlicedView) else None for x in self.views}
        self.has_columns = not self.has_slices or (len(forms) == 1 and None not in forms)
        """Whether the engine can gather its rows into columns."""
        self.attached = AttachedFields(self._shard_sets)
        self.has_columns &= not self.attached
        self.needs_finish = self.has_slices or bool(self.attached)
        self._catalog: Catalog | None = None
        self._shared: Loader | None = None
        self._credit_rows = _CREDIT_ROWS_MAX
        self._idle: list[Loader] = []
        self._kept: weakref.WeakSet[Loader] = weakref.WeakSet()
        """Those that become idle when they are given back."""
        self._tallies = [_Tally(weakref.WeakSet(), Counter())]
        """Its own, and then those of the readers that it was made of."""
        self.is_remote = any(x.inputs and x.inputs.storage.has_urls for x in self._shard_sets)
        self.describe = Describer(self.views, labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self.views, self.labels)

    def of_views(
        self, views: Sequence[View], labels: Sequence[object] | None = None
    ) -> "RowReader":
        """Another reader, whose reads also count as this one's."""
        other = RowReader(views, labels)
        other._tallies += self._tallies
        return other

    def locate(self, row_number: int) -> tuple[int, int]:
        """Which view has the row, and its number there."""
        i = bisect.bisect_right(self._starts, row_number) - 1
        return i, row_number - self._starts[i]

    def new_loader(
        self,
        *,
        budget_bytes: int,
        thread_count: int,
        is_shuffled: bool = False,
        caching: Caching = Caching.KEEP,
    ) -> Loader:
        if self._catalog is None:
            parts = (shard_set.catalog_part(has_suffixes=True) for shard_set in self._shard_sets)
            self._catalog = Catalog(
                parts, keeps=[shard_set.inputs for shard_set in self._shard_sets]
            )
        for shard_set in self._shard_sets:
            shard_set.serve()
        loader = Loader(
            self._catalog,
            self.describe,
            io=self.views[0].base.io,
            budget_bytes=budget_bytes,
            thread_count=thread_count,
            is_shuffled=is_shuffled,
            caching=caching,
            totals=[tally.totals for tally in self._tallies],
        )
        for tally in self._tallies:
            tally.loaders.add(loader)
        return loader

    def stats(self) -> dict[str, int]:
        loaders, totals = self._tallies[0]
        live = [loader.stats() for loader in loaders.copy() if not loader.is_inherited]
        return {name: totals[name] + sum(each[name] for each in live) for name in STATS}

    def push(self, loader: Loader, row_numbers: "array[int]", *, together: bool = False) -> None:
        requests, slices = self._requests(row_numbers)
        if slices is not None:
            loader.push_slices(slices)
        loader.push(requests, together=together)

    def finish(self, sample: dict[str, Any]) -> dict[str, Any]:
        """With `needs_finish`, every sample must pass through this."""
        sample = self.attached.finish(sample) if self.attached else sample
        view = self._sliced.get(sample.get("__source__"))
        return view.finish(sample, self.views) if view else sample

    def finish_columns(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The same for a batch, with `has_columns`."""
        return next(iter(self._sliced.values())).finish_columns(batch) if self._sliced else batch

    def _requests(self, row_numbers: "array[int]") -> tuple["array[int]", Any]:
        return self._numbering.requests(row_numbers) if self._numbering else (row_numbers, None)

    def take(self, row_numbers: Sequence[int]) -> list[dict[str, Any]]:
        """Read the rows on the calling thread, and raise at the first that fails."""
        numbers = array("Q", row_numbers)
        is_quick = len(numbers) == 1 and self._has_small_rows and not self.needs_finish
        if is_quick and (sample := self._read_row(self._requests(numbers)[0])):
            return [sample]
        samples = self._read(numbers)
        return list(map(self.finish, samples)) if self.needs_finish else samples

    def take_unfinished(self, row_numbers: Sequence[int]) -> list[dict[str, Any]]:
        return self._read(array("Q", row_numbers))

    def take_slice(self, row_number: int, start: int, size: int, *, is_checked: bool) -> bytes:
        """Part of a row's payload, if the reader's one view is a whole shard set that is sliced.

        With `is_checked`, the member's headers are not read again.
        """
        cut = array("Q", [start, size, 0, slice_flags(skips_headers=is_checked)])
        (sample,) = self._read(array("Q", [row_number]), cut)
        payload: bytes = sample["#0"]
        return payload

    def take_starts(self, row_numbers: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """The same for the first bytes of many."""
        slices = array("Q", [number for size in sizes for number in (0, size, 0, 0)])
        return [sample["#0"] for sample in self._read(array("Q", row_numbers), slices)]

    def _read(self, numbers: "array[int]", slices: Any = None) -> list[dict[str, Any]]:
        loader = self.borrow()
        samples: list[dict[str, Any]] = []
        try:
            if slices:
                loader.push_slices(slices)
            self.push(loader, numbers, together=self.is_remote)
            while len(samples) < len(numbers):
                loader.advance()
                samples += loader.rows
                if loader.rows.index < loader.row_count and (failure := loader.failure()):
                    raise failure[0]
        except BaseException:
            loader.close()
            raise
        self.give_back(loader)
        return samples

    def _read_row(self, parts: "array[int]") -> dict[str, Any] | None:
        """All threads share one loader and its index blocks, unless they wait for storage in it.

        A thread that is in it mostly waits for Python's lock alone, so the others pause for it.
        With loaders of their own they would hand that lock around at every call.
        """
        loader = self._shared
        if loader is None or loader.is_inherited:
            loader = self._shared = self.borrow()
        pause_seconds = _PAUSE_SECONDS
        try:
            while not (sample := loader.read_row(parts)):
                if self._credit_rows < _PAUSE_ROWS or self.is_remote or loader is not self._shared:
                    return None
                self._credit_rows -= _PAUSE_ROWS
                time.sleep(pause_seconds)
                pause_seconds = min(2 * pause_seconds, _PAUSE_SECONDS_MAX)
        except BaseException:
            self._shared = None
            raise
        if self._credit_rows < _CREDIT_ROWS_MAX:
            self._credit_rows += 1
        return sample

    def borrow(self) -> Loader:
        """A loader without threads, for this thread's use until it is given back."""
        try:
            while (loader := self._idle.pop()).is_inherited:
                pass
        except IndexError:
            budget_bytes = default_budget_bytes() // (1 if self.is_remote else 4)
            note_new_reader(self._release_loaders)
            loader = self.new_loader(budget_bytes=budget_bytes, thread_count=0)
            self._kept.add(loader)
        return loader

    def give_back(self, loader: Loader) -> None:
        """All rows that were pushed must have been loaded."""
        if loader in self._kept:
            self._idle.append(loader)

    def _release_loaders(self) -> None:
        self._kept, self._idle, self._shared = weakref.WeakSet(), [], None
