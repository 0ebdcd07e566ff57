"""Chooses the rows of a page: in order, at random, or those that pass a filter."""

import itertools
import math
import random
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ultar_dataloader.errors import MissingKeyIndexError
from ultar_dataloader.keys.lookup import shard_index_of, typed_shard
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset
from ultar_dataloader.views.members import meanings

PAGE_ROWS = 48

_SCAN_ROWS = 2048
_SCAN_SECONDS = 0.1
"""A filter may match nothing in a billion rows. Its page then says how far it has got."""

_UNINDEXED_ROWS_MAX = 5_000_000
"""Up to here, a key is found within a second or so without a key index."""


class Page(NamedTuple):
    rows: list[int]
    next_start: int | None = None
    """Where the next page goes on, if any rows are left."""


class Filter:
    def __init__(self, viewed: ViewedDataset, query: Query) -> None:
        self._viewed = viewed
        self._field, self._query = query.text("having"), query.text("by")
        self._least, self._most = query.number("least", -math.inf), query.number("most", math.inf)
        if not self._query and (query.text("least") or query.text("most")):
            raise PageError("A range needs the metadata that it is for.")

    def __bool__(self) -> bool:
        return bool(self._field or self._query)

    def passing(self, rows: Sequence[int]) -> list[int]:
        kept = list(rows)
        if self._query:
            pairs = zip(kept, self._viewed.values(kept, self._query).tolist(), strict=True)
            kept = [
                x
                for x, value in pairs
                if isinstance(value, int | float) and self._least <= value <= self._most
            ]
        if self._field and kept:
            names = meanings(self._field)
            kept = [
                row
                for row, found in zip(kept, self._viewed.members(kept), strict=True)
                # A row that cannot be listed is shown, with its error.
                if isinstance(found, Exception)
                or any(text_of(x).lower() in names for x, _ in found[1])
            ]
        return kept


def page_of(viewed: ViewedDataset, query: Query) -> Page:
    count, kept = viewed.view.row_count, Filter(viewed, query)
    if query.text("random"):
        draws = random.Random(query.whole("random", 0))
        drawn = draws.sample(range(count), min(count, 2**14 if kept else PAGE_ROWS))
        return Page(_first_passing(drawn, kept, 2 * PAGE_ROWS)[0])
    start = query.whole("start", 0, most=max(0, count - 1))
    rows, seen_count = _first_passing(range(start, count), kept, _SCAN_ROWS if kept else PAGE_ROWS)
    stop = rows[-1] + 1 if len(rows) == PAGE_ROWS else start + seen_count
    return Page(rows, stop if stop < count else None)


def _first_passing(rows: Sequence[int], kept: Filter, step: int) -> tuple[list[int], int]:
    """Also how many were looked at."""
    deadline, seen_count = time.monotonic() + _SCAN_SECONDS, 0

    def passing() -> Iterator[int]:
        nonlocal seen_count
        while seen_count < len(rows) and (not seen_count or time.monotonic() < deadline):
            chunk = rows[seen_count : seen_count + step]
            seen_count += len(chunk)
            yield from kept.passing(chunk)

    return list(itertools.islice(passing(), PAGE_ROWS)), seen_count


def rows_of_key(viewed: ViewedDataset, typed: str) -> list[int]:
    """A key may really have spaces around it, so it is tried as it is first."""
    lookup = viewed.dataset._lookup
    if viewed.view.row_count > _UNINDEXED_ROWS_MAX:
        try:
            lookup.key_index.open()
        except MissingKeyIndexError as error:
            raise PageError(str(error)) from None
    found = lookup.rows_by_key([typed, typed.strip()])
    if not found:
        raise PageError(f"No row has the key {typed.strip()!r}.", 404)
    return found.get(typed) or found[typed.strip()]


def first_row_of_shard(viewed: ViewedDataset, typed: str) -> int:
    view = viewed.view
    try:
        i = shard_index_of(view.base, typed_shard(typed))
    except (IndexError, ValueError):
        problem = f"No one shard is called {typed!r}. Give its name, or its number from 0."
        raise PageError(problem, 404) from None
    start, stop = view.shard_starts()[i : i + 2]
    if start == stop:
        raise PageError(f"The shard {typed!r} has no rows.", 404)
    return int(start)
