"""`TableKeys`: finds the keys of a table, which has no key index, by hashes in memory."""

from array import array
from collections.abc import Sequence

import numpy as np

from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.members import Listers
from ultar_dataloader.views.runs import spread


class TableKeys:
    """It takes 16 bytes a row. The hashes are Python's, so it must not be pickled."""

    def __init__(self, shard_set: ShardSet) -> None:
        self._shard_set = shard_set
        self._listers = Listers([shard_set])
        listings = shard_set.lister().listings(range(shard_set.row_count), keys=True)
        hashes = np.fromiter((hash(key) for x in listings for key in x.keys), np.int64)
        self._rows = hashes.argsort(kind="stable")
        self._hashes = hashes[self._rows]

    def find(
        self, keys: Sequence[bytes], shard_index: int | None
    ) -> "tuple[array[int], array[int]]":
        """For each row that has one of the keys: that key's place among them, and the row."""
        hashes = np.fromiter(map(hash, keys), np.int64)
        firsts = self._hashes.searchsorted(hashes)
        counts = self._hashes.searchsorted(hashes, "right") - firsts
        places, rows = np.repeat(np.arange(len(keys)), counts), self._rows[spread(firsts, counts)]
        if shard_index is not None:
            own = self._shard_set.shard_rows(shard_index)
            is_own = (own.start <= rows) & (rows < own.stop)
            places, rows = places[is_own], rows[is_own]
        with self._listers.lent() as (lister,):
            stored = [key for listing in lister.listings(rows, keys=True) for key in listing.keys]
        is_same = [key == keys[place] for key, place in zip(stored, places.tolist(), strict=True)]
        return array("Q", places[is_same].tobytes()), array("Q", rows[is_same].tobytes())
