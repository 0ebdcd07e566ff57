"""The sizes of a view's payloads, and so which rows have a field, from the indexes alone."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.fields import alternatives
from ultar_dataloader.views.view import Part, View


def sizes(view: View, text: str) -> NDArray[np.int64]:
    """Those of the first of the alternatives that each row has, or -1."""
    return _first_of(sizes_of(view, field) for field in alternatives(text))


def sizes_of(view: View, *spellings: str) -> NDArray[np.int64]:
    return _first_of(map(first_sizes, view.narrowed(spellings).parts))


def fields_of(view: View) -> list[str]:
    return sorted({field for part in view.parts for field in Distinct(part).fields()})


def first_sizes(part: Part) -> NDArray[np.int64]:
    """For each of the view's rows, that of the first field that the part reads."""
    rows = Distinct(part)
    found = np.full(len(rows.rows) + rows.has_gaps, -1, np.int64)
    start = 0
    for listing in rows.listings(sizes=True) if part.shard_set.fields != () else ():
        found[start : start + listing.row_count] = np.frombuffer(listing.sizes, np.int64)
        start += listing.row_count
    return rows.spread(found)


def _first_of(candidates: Iterable[NDArray[Any]]) -> NDArray[Any]:
    others = iter(candidates)
    found = next(others)
    for other in others:
        np.copyto(found, other, where=found < 0)
    return found
