"""Chooses the rows of a page: in order or at random, of all or of those that pass a filter."""

import random
from typing import NamedTuple

from ultar_dataloader.errors import MissingKeyIndexError
from ultar_dataloader.keys.lookup import shard_index_of, typed_shard
from ultar_dataloader.viewer.web import matches
from ultar_dataloader.viewer.web.matches import AllRows, Matches, matches_of
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset

PAGE_ROWS = 48

PARAMETERS = (*matches.PARAMETERS, "random")
"""Those of a URL that choose rows. The links from a page to its samples and back keep them."""

_UNINDEXED_ROWS_MAX = 5_000_000
"""Up to here, a key is found within a second or so without a key index."""


class Page(NamedTuple):
    rows: list[int]
    next_start: int | None = None
    """The first row of the next page, if there is one."""
    previous_start: int | None = None
    matches: Matches | None = None
    """If there is a filter."""
    place: int = 0
    """How many rows pass before these."""


def page_of(viewed: ViewedDataset, query: Query) -> Page:
    found = matches_of(viewed, query)
    filtered = found if isinstance(found, Matches) else None
    if query.text("random"):
        return Page(_drawn(found, query), matches=filtered)
    place = found.count_below(query.whole("start", 0, most=max(0, viewed.view.row_count - 1)))
    rows = found.rows_at(range(place, min(place + PAGE_ROWS, found.count)))
    previous = _row_at(found, max(0, place - PAGE_ROWS)) if place else None
    return Page(rows, _row_at(found, place + PAGE_ROWS), previous, filtered, place)


def neighbours(viewed: ViewedDataset, query: Query, row: int) -> tuple[int | None, int | None]:
    """The rows before and after one, in the order of the page that leads to it."""
    found = matches_of(viewed, query)
    if query.text("random") and row in (drawn := _drawn(found, query)):
        padded, i = [None, *drawn, None], drawn.index(row)
        return padded[i], padded[i + 2]
    return _row_at(found, found.count_below(row) - 1), _row_at(found, found.count_below(row + 1))


def _drawn(found: AllRows, query: Query) -> list[int]:
    draws = random.Random(query.whole("random", 0))
    return found.rows_at(draws.sample(range(found.count), min(found.count, PAGE_ROWS)))


def _row_at(found: AllRows, place: int) -> int | None:
    return found.rows_at([place])[0] if 0 <= place < found.count else None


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
