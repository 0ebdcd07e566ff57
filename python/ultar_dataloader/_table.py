"""The rows of a dataset by number: all that streams and mixes need to know of one."""

import functools
import hashlib
import itertools
import math
import os
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from ultar_dataloader._core import Catalog, Loader, Shards

BUDGET_BYTES_DEFAULT = 256 * 2**20

_TAKE_BUDGET_BYTES = 64 * 2**20
_SPELLINGS_MAX = 256


class Table:
    """Shards, and the fields to read of them. It is immutable, and can be pickled."""

    def __init__(self, shards: Shards, *, fields: tuple[str, ...] | None, io: str) -> None:
        self.shards = shards
        self.fields = fields
        self.io = io
        self.row_count: int = sum(shards.facts[1::3])
        self.shard_bytes: int = sum(shards.facts[0::3])
        # Relative paths must keep their meaning when the process changes its folder.
        is_relative = any(path[:1] != b"/" for paths in shards[:2] for path in paths)
        self._anchor = os.path.join(os.getcwdb(), b"") if is_relative else b""

    @property
    def row_bytes(self) -> int:
        """The average, with headers and all fields."""
        return max(1, self.shard_bytes // max(1, self.row_count))

    @functools.cached_property
    def identity(self) -> str:
        """A hash of the rows in their order, whatever the shards' names and places."""
        pairs = zip(self.shards.facts[1::3], self.shards.facts[2::3], strict=True)
        numbers = array("Q", [number for pair in pairs if pair[0] for number in pair])
        return hashlib.sha256(numbers).hexdigest()[:32]

    def catalog_part(self) -> tuple[Shards, Iterable[str] | None]:
        shards = self.shards
        if self._anchor:
            paths, index_paths = (
                [path if path[:1] == b"/" else self._anchor + path for path in column]
                for column in shards[:2]
            )
            shards = Shards(paths, index_paths, shards.facts)
        if self.fields is None:
            return shards, None
        return shards, {form for name in self.fields for form in _spellings(name)}


def _spellings(field: str) -> set[str]:
    """The engine ignores the case of ASCII letters only, so it is told the others in each case."""
    letters = [{c} if c.isascii() else {c, c.lower(), c.upper()} for c in field]
    if math.prod(map(len, letters)) > _SPELLINGS_MAX:
        return {field, field.lower(), field.upper(), field.title(), field.capitalize()}
    return set(map("".join, itertools.product(*letters)))


class Rack:
    """Tables side by side, with their rows numbered through, and the loaders that read them.

    Any number of threads may use it. After a fork or a pickle it makes its loaders anew.
    """

    def __init__(self, tables: Sequence[Table], labels: Sequence[object] | None = None) -> None:
        self.tables = tuple(tables)
        self.labels = labels
        self._catalog: Catalog | None = None
        self._idle: list[Loader] = []
        self.describe = _Describer(self.tables, labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rack, (self.tables, self.labels)

    def new_loader(
        self, *, budget_bytes: int, thread_count: int, bypasses_cache: bool = False
    ) -> Loader:
        if self._catalog is None:
            self._catalog = Catalog(table.catalog_part() for table in self.tables)
        io = self.tables[0].io
        return Loader(
            self._catalog,
            self.describe,
            io=io,
            budget_bytes=budget_bytes,
            thread_count=thread_count,
            bypasses_cache=bypasses_cache,
        )

    def take(self, row_numbers: Sequence[int]) -> list[dict[str, Any]]:
        """Read the rows on the calling thread, and raise at the first that fails."""
        loader = self.borrow()
        samples: list[dict[str, Any]] = []
        try:
            loader.push(array("Q", row_numbers))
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
            return self.new_loader(budget_bytes=_TAKE_BUDGET_BYTES, thread_count=0)
        return loader

    def give_back(self, loader: Loader) -> None:
        """All rows that were pushed must have been loaded."""
        self._idle.append(loader)


class _Describer:
    """Gives the items that all samples of a shard share. Loaders refer to it, so not it to them."""

    def __init__(self, tables: Sequence[Table], labels: Sequence[object] | None) -> None:
        self._tables = tables
        self._labels = labels

    def __call__(self, shard_index: int) -> dict[str, Any]:
        for position, table in enumerate(self._tables):
            if shard_index < len(table.shards.paths):
                items = {"__key__": "", "__url__": os.fsdecode(table.shards.paths[shard_index])}
                return items | {"__source__": self._labels[position]} if self._labels else items
            shard_index -= len(table.shards.paths)
        raise AssertionError("the loader knows more shards than its tables")
