"""`Matches`: the rows that pass a page's filter, each by its place among them."""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np

from ultar_dataloader.viewer.web import conditions
from ultar_dataloader.viewer.web.columns import (
    Columns,
    Values,
    chunks_of,
    columns_of,
    size_column,
    worked_through,
)
from ultar_dataloader.viewer.web.conditions import Condition
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset

PARAMETERS = ("having", "by", *conditions.PARAMETERS, "within")


class AllRows:
    """Without a filter, a row's place is its number."""

    def __init__(self, count: int) -> None:
        self.count = count

    def count_below(self, row: int) -> int:
        return min(row, self.count)

    def rows_at(self, places: Sequence[int]) -> list[int]:
        return list(places)


class Matches(AllRows):
    """Among the first `reach` rows. Until all of those are searched, it has none."""

    def __init__(self, columns: Columns, asked: Sequence[Condition], query: Query) -> None:
        def search(rows: range) -> tuple[int, bytes]:
            mask = np.logical_and.reduce([x.mask(columns.values(x.column, rows)) for x in asked])
            count = int(np.count_nonzero(mask))
            return count, np.packbits(mask).tobytes() if count else b""

        pace = min(x.column.pace for x in asked)
        self.row_count = columns.view.row_count
        self.reach = pace.reach(query, self.row_count)
        self.next_reach = min(self.row_count, self.reach + pace.step_rows)
        self._chunk_rows = pace.chunk_rows
        chunks = chunks_of(self.reach, pace)
        key = tuple((x.column.name, *x[1:]) for x in asked)
        known: dict[range, tuple[int, bytes]] = columns.results.get(key, dict)
        known.update(worked_through([x for x in chunks if x not in known], search))
        self.searched_count = sum(len(x) for x in chunks if x in known)
        self.is_pending = self.searched_count < self.reach
        found = [] if self.is_pending else [known[x] for x in chunks]
        self._bits = [bits for _, bits in found]
        self._starts = list(itertools.accumulate((count for count, _ in found), initial=0))
        super().__init__(self._starts[-1])
        if found and not self.count:
            asked[-1].require_fit(columns.values(asked[-1].column, chunks[0]))

    def count_below(self, row: int) -> int:
        i, offset = divmod(row, self._chunk_rows)
        if i >= len(self._bits):
            return self.count
        return self._starts[i] + int(self._offsets(i).searchsorted(offset))

    def rows_at(self, places: Sequence[int]) -> list[int]:
        owners = [bisect.bisect(self._starts, place) - 1 for place in places]
        offsets = {i: self._offsets(i) for i in set(owners)}
        return [
            i * self._chunk_rows + int(offsets[i][place - self._starts[i]])
            for i, place in zip(owners, places, strict=True)
        ]

    def _offsets(self, chunk_index: int) -> Values:
        bits = np.frombuffer(self._bits[chunk_index], np.uint8)
        return np.flatnonzero(np.unpackbits(bits).view(bool))


def matches_of(viewed: ViewedDataset, query: Query) -> AllRows:
    asked = [Condition(size_column(query.text("having")))] if query.text("having") else []
    if name := query.text("by"):
        asked.append(Condition.of(columns_of(viewed).named(name), query))
    elif any(map(query.text, conditions.PARAMETERS)):
        raise PageError("Choose the column that the value or range is for.")
    return Matches(columns_of(viewed), asked, query) if asked else AllRows(viewed.view.row_count)
