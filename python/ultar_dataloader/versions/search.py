"""Finds the rows that have some keys: through the key index, or else from the shards' indexes."""

import contextlib
from collections.abc import Collection, Iterator

from ultar_dataloader._layer import Layer
from ultar_dataloader._wording import text_of
from ultar_dataloader.errors import DamagedIndexError, MissingKeyIndexError, StaleIndexError
from ultar_dataloader.keyed.key_index import KeyIndex


def rows_by_key(
    layer: Layer, keys: Collection[str], shard_indexes: Collection[int]
) -> dict[str, list[int]]:
    """Return the ascending rows, in those shards, of each key that has any."""
    wanted = {key.encode(errors="surrogateescape"): key for key in keys if "\0" not in key}
    if not wanted or not shard_indexes:
        return {}
    matches = None
    with contextlib.suppress(MissingKeyIndexError, DamagedIndexError, StaleIndexError):
        matches = list(_looked_up(layer, list(wanted), set(shard_indexes)))
    found: dict[str, list[int]] = {}
    for key, row in sorted(_listed(layer, wanted, shard_indexes) if matches is None else matches):
        found.setdefault(wanted[key], []).append(row)
    return found


def keys_of(layer: Layer) -> list[str]:
    listings = layer.lister().listings(range(layer.row_count), keys=True)
    return [text_of(key) for each in listings for key in each.keys]


def _looked_up(layer: Layer, keys: list[bytes], shards: set[int]) -> Iterator[tuple[bytes, int]]:
    for place, row in zip(*KeyIndex(layer).find(keys, None), strict=True):
        if layer.shard_of(row) in shards:
            yield keys[place], row


def _listed(
    layer: Layer, wanted: dict[bytes, str], shard_indexes: Collection[int]
) -> Iterator[tuple[bytes, int]]:
    lister = layer.lister()
    for rows in map(layer.shard_rows, shard_indexes):
        start = rows.start
        for listing in lister.listings(rows, keys=True):
            if not wanted.keys().isdisjoint(listing.keys):
                yield from ((k, row) for row, k in enumerate(listing.keys, start) if k in wanted)
            start += listing.row_count
