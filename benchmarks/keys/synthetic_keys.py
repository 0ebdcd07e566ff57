"""Compute the keys that `synthetic_shards.zig` writes: the truth for every contender."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.uint64]
Keys = NDArray[np.bytes_]


def keys_of(row_numbers: Numbers) -> Keys:
    bits = (row_numbers ^ row_numbers >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    digits = (bits ^ bits >> 31).astype(">u8").tobytes().hex()
    return np.frombuffer(digits.encode(), "S16")


def texts_of(keys: Keys) -> list[str]:
    # This is quicker than numpy's own conversion, and a peer does it on the clock.
    return list(map(bytes.decode, keys.tolist()))


def places_of(row_numbers: Numbers, *, rows_per_shard: int) -> Numbers:
    """Each row's (shard, row) in one integer, which is cheaper for a peer than two."""
    shard_indexes, row_indexes = np.divmod(row_numbers, np.uint64(rows_per_shard))
    places: Numbers = shard_indexes << 32 | row_indexes
    return places


def drawn_rows(*, count: int, row_count: int) -> Numbers:
    """Distinct rows in a random order, the same for every contender."""
    return np.random.default_rng(0).choice(row_count, count, replace=False).astype(np.uint64)
