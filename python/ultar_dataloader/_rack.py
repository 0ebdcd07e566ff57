"""`Rack`: tables side by side, and the loaders that read them."""

import bisect
import itertools
import os
import weakref
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ultar_dataloader._core import CONTINUES, JOINED, Catalog, Loader
from ultar_dataloader._spares import note_new_reader
from ultar_dataloader._table import Table

BUDGET_BYTES_DEFAULT = 256 * 2**20

_TAKE_BUDGET_BYTES = 64 * 2**20

STATS = ("requests", "bytes_fetched", "bytes_used", "cache_hits")


class Rack:
    """Its rows are numbered through the tables.

    Any number of threads may use it. After a fork or a pickle it makes its loaders anew.
    """

    def __init__(self, tables: Sequence[Table], labels: Sequence[object] | None = None) -> None:
        self.tables = tuple(tables)
        self.labels = labels
        self._layers = [part.layer for table in self.tables for part in table.parts]
        self._is_plain = all(table.is_plain for table in self.tables)
        self._catalog: Catalog | None = None
        self._idle: list[Loader] = []
        self._kept: weakref.WeakSet[Loader] = weakref.WeakSet()
        """Those that become idle when they are given back."""
        self._loaders: weakref.WeakSet[Loader] = weakref.WeakSet()
        self._totals = Counter(dict.fromkeys(STATS, 0))
        self.is_remote = any(x.origin and x.origin.storage.has_urls for x in self._layers)
        self.describe = _Describer(self.tables, labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rack, (self.tables, self.labels)

    def new_loader(
        self, *, budget_bytes: int, thread_count: int, bypasses_cache: bool = False
    ) -> Loader:
        if self._catalog is None:
            parts = (layer.catalog_part() for layer in self._layers)
            self._catalog = Catalog(parts, keeps=[layer.origin for layer in self._layers])
        for layer in self._layers:
            layer.serve()
        loader = Loader(
            self._catalog,
            self.describe,
            io=self.tables[0].base.io,
            budget_bytes=budget_bytes,
            thread_count=thread_count,
            bypasses_cache=bypasses_cache,
            totals=self._totals,
        )
        self._loaders.add(loader)
        return loader

    def stats(self) -> dict[str, int]:
        loaders = [loader for loader in self._loaders.copy() if not loader.is_inherited]
        return {x: self._totals[x] + sum(each.stats()[x] for each in loaders) for x in STATS}

    def requests(self, row_numbers: "array[int]") -> "array[int]":
        """What to push into a loader for those rows: the catalog's row for each part of each."""
        if self._is_plain:
            return row_numbers
        import numpy as np

        numbers = np.frombuffer(row_numbers, np.int64)
        grid = np.full((len(numbers), max(len(table.parts) for table in self.tables)), -1, np.int64)
        table_start = layer_start = 0
        for table in self.tables:
            is_own = (numbers >= table_start) & (numbers < table_start + table.row_count)
            own = numbers[is_own] - table_start
            for i, part in enumerate(table.parts):
                rows = own if part.rows is None else part.rows[own].astype(np.int64)
                flags = 0 if i == table.base_index else JOINED
                grid[is_own, i] = np.where(rows < 0, -1, rows + layer_start + flags)
                layer_start += part.layer.row_count
            table_start += table.row_count
        is_present = grid >= 0
        requests = grid[is_present].view(np.uint64) | np.uint64(CONTINUES)
        requests[np.cumsum(is_present.sum(axis=1)) - 1] ^= np.uint64(CONTINUES)
        return array("Q", requests.tobytes())

    def take(self, row_numbers: Sequence[int]) -> list[dict[str, Any]]:
        """Read the rows on the calling thread, and raise at the first that fails."""
        loader = self.borrow()
        samples: list[dict[str, Any]] = []
        try:
            loader.push(self.requests(array("Q", row_numbers)), together=self.is_remote)
            while len(samples) < len(row_numbers):
                loader.advance()
                samples += loader.rows
                if loader.rows.index < loader.row_count and (failure := loader.failure()):
                    raise failure[0]
        except BaseException:
            loader.close()
            raise
        self.give_back(loader)
        return samples

    def borrow(self) -> Loader:
        """A loader without threads, for this thread's use until it is given back."""
        try:
            while (loader := self._idle.pop()).is_inherited:
                pass
        except IndexError:
            budget_bytes = BUDGET_BYTES_DEFAULT if self.is_remote else _TAKE_BUDGET_BYTES
            note_new_reader(self._release_loaders)
            loader = self.new_loader(budget_bytes=budget_bytes, thread_count=0)
            self._kept.add(loader)
        return loader

    def give_back(self, loader: Loader) -> None:
        """All rows that were pushed must have been loaded."""
        if loader in self._kept:
            self._idle.append(loader)

    def _release_loaders(self) -> None:
        self._kept, self._idle = weakref.WeakSet(), []


class _Describer:
    """Gives the items that all samples of a shard share. Loaders refer to it, so not it to them."""

    def __init__(self, tables: Sequence[Table], labels: Sequence[object] | None) -> None:
        self._layers = [(i, part.layer) for i, table in enumerate(tables) for part in table.parts]
        counts = (len(layer.shards.paths) for _, layer in self._layers)
        self._shard_starts = list(itertools.accumulate(counts, initial=0))
        self._labels = labels

    def __call__(self, shard_index: int) -> dict[str, Any]:
        layer_index = bisect.bisect_right(self._shard_starts, shard_index) - 1
        table_index, layer = self._layers[layer_index]
        path = layer.shards.paths[shard_index - self._shard_starts[layer_index]]
        items = {"__key__": "", "__url__": os.fsdecode(path)}
        return items | {"__source__": self._labels[table_index]} if self._labels else items
