"""`ViewedDataset`: a dataset at one version, and what a sample of its rows says of it."""

import functools
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import DataError
from ultar_dataloader.shards.inputs import absolute_folder, upwards
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.versions.past import Histories, names_in
from ultar_dataloader.views import metadata
from ultar_dataloader.views.members import Members, keys_and_members, shard_of

_RUN_ROWS = 256
"""One block of an index."""

_WHOLE_ROW_BYTES_MAX = 1 << 20


def is_small(members: Members) -> bool:
    """Such a row is read whole, and so checked. Of a larger one, only ranges are read."""
    return sum(size for _, size in members) <= _WHOLE_ROW_BYTES_MAX


class FieldSizes(NamedTuple):
    row_count: int
    """Of those that were looked at."""
    sizes: dict[str, list[int]]
    """By field, the commonest first."""


class Address(NamedTuple):
    row: int
    shard: str
    key: bytes
    """It is empty if the index does not tell."""


class ViewedDataset:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.view = dataset, dataset._view
        self._found: dict[tuple[str, str], list[int]] = {}

    @functools.cached_property
    def top(self) -> bytes:
        """The folder in which versions are made, and by their place in which shards are named."""
        base = self.view.base
        if isinstance(base.past, Histories) and len(base.past.tops) == 1:
            return base.past.tops[0]
        folders = {absolute_folder(os.path.dirname(x)) for x in base.anchored_shards().paths}
        given = [absolute_folder(base.inputs.paths[0])] if base.inputs else []
        candidates = [*given, *reversed(upwards(min(folders, default=b"/")))]
        return next((x for x in candidates if all(y.startswith(x) for y in folders)), b"/")

    @functools.cached_property
    def _shard_names(self) -> list[str]:
        base = self.view.base
        names = names_in(base.anchored_shards().paths, self.top)
        return [names.get(i) or base.label(i) for i in range(len(base.shards.paths))]

    @functools.cached_property
    def _shard_indexes(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self._shard_names)}

    def shard_name(self, row: int) -> str:
        """It is the same in each version, and wherever the dataset lies."""
        return self._shard_names[shard_of(self.view, row)]

    def address(self, row: int) -> Address:
        (found,) = self.members([row])
        return Address(row, self.shard_name(row), b"" if isinstance(found, Exception) else found[0])

    def rows_in(self, shard: str, keys: Iterable[str]) -> dict[str, list[int]]:
        """Of each key that has any. It needs no key index. Each page asks about the same ticks."""
        if shard not in self._shard_indexes:
            return {}
        wanted = list(keys)
        if new := [key for key in wanted if (shard, key) not in self._found]:
            found = self.dataset._lookup.rows_by_key(new, [self._shard_indexes[shard]])
            self._found.update({(shard, key): found.get(key, []) for key in new})
        return {key: rows for key in wanted if (rows := self._found[shard, key])}

    def members(self, rows: Sequence[int]) -> list[tuple[bytes, Members] | DataError]:
        """Each row's key and members, or why its index does not tell."""
        try:
            return [(key, members) for _, key, members in keys_and_members(self.view, rows)]
        except DataError as error:
            return [error] if len(rows) == 1 else [self.members([row])[0] for row in rows]

    def open(self, row: int, field: str, members: Members) -> IO[bytes]:
        if is_small(members):
            return io.BytesIO(self.dataset[row][field])
        file = self.dataset._files.open(row, field)
        assert file, "it has been listed"
        return file

    def values(self, rows: Sequence[int], query: str) -> Any:
        return metadata.column(self.view.subset(np.array(rows, np.int64)), query)

    @functools.cached_property
    def queries(self) -> list[str]:
        try:
            return list(metadata.queries(self.view.parts[self.view.base_index]))
        except DataError:
            return []

    @functools.cached_property
    def glance(self) -> FieldSizes:
        """Quick enough for the first page."""
        return self.survey(self.spread(8))

    def spread(self, run_count: int) -> list[range]:
        """Runs of rows from all over the dataset, or all rows if those are no more."""
        count = self.view.row_count
        step = max(_RUN_ROWS, count // run_count // _RUN_ROWS * _RUN_ROWS)
        starts = range(0, count, step)[: 2 * run_count]
        return [range(start, min(count, start + _RUN_ROWS)) for start in starts]

    def survey(self, runs: Sequence[range]) -> FieldSizes:
        sizes: dict[str, list[int]] = defaultdict(list)
        row_count = 0
        for rows in runs:
            try:
                listed = list(keys_and_members(self.view, rows))
            except DataError:
                continue  # The tiles of those rows say why.
            row_count += len(listed)
            for field, size in (member for _, _, members in listed for member in members):
                sizes[text_of(field).lower()].append(size)
        return FieldSizes(row_count, dict(sorted(sizes.items(), key=lambda x: (-len(x[1]), x[0]))))
