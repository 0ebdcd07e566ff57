"""Columns of a part's rows, from its shard set's indexes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader._core import Listing
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.views.view import Numbers, Part


class Distinct:
    """The rows that a part has of its shards, each once and in order, as indexes are read."""

    def __init__(self, part: Part) -> None:
        self.shard_set = part.shard_set
        self.rows: range | Numbers = range(part.shard_set.row_count)
        self.has_gaps = False
        """Whether some rows of the view lack this part."""
        self._places: Numbers | None = None
        if part.rows is not None:
            rows = np.asarray(part.rows)
            if not len(rows) or (rows[0] >= 0 and (rows[1:] > rows[:-1]).all()):
                self.rows = rows.astype(np.int64)
                return
            rows, places = np.unique(rows, return_inverse=True)
            self.has_gaps = len(rows) > 0 and rows[0] < 0
            self.rows = rows[int(self.has_gaps) :].astype(np.int64)
            self._places = places - int(self.has_gaps)

    def listings(self, **wants: Any) -> Iterator[Listing]:
        return self.shard_set.lister().listings(self.rows, **wants)

    def hashes(self, seeds: Sequence[int]) -> NDArray[np.uint64]:
        """An array for each seed, with the hash of each row's key."""
        hashes = np.empty((len(seeds), len(self.rows)), np.uint64)
        start = 0
        for listing in self.listings(seeds=seeds):
            chunk = np.frombuffer(listing.hashes, np.uint64).reshape(-1, len(seeds))
            hashes[:, start : start + len(chunk)] = chunk.T
            start += len(chunk)
        return hashes

    def fields(self) -> set[str]:
        """Those that any of the rows has, as samples name them."""
        return {
            text_of(field).lower()
            for listing in self.listings(layout=True)
            for field, count in zip(listing.fields, listing.field_counts, strict=True)
            if count
        }

    def key(self, place: int) -> str:
        (listing,) = self.shard_set.lister().listings(self.rows[place : place + 1], keys=True)
        return text_of(listing.keys[0])

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn a value for each of `rows` into one for each of the view's. Gaps get the last."""
        return values if self._places is None else values[self._places]
