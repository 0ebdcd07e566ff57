"""`ultar_shards` and `ultar_facts`."""

import zlib
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import bytes_of, items_of
from ultar_dataloader._native import ffi

FACT_COUNT = ffi.sizeof("ultar_facts") // 8


class Shard(NamedTuple):
    """Where a shard and its index are, and what that index says of it."""

    path: bytes
    index_path: bytes
    size: int
    row_count: int
    digest: int
    payload_digest: int = 0


class Shards(NamedTuple):
    """Shards as columns, which stay small and quick to pickle for 100,000 of them."""

    paths: list[bytes]
    index_paths: list[bytes]
    facts: "array[int]"
    """Three numbers a shard: its bytes, its rows, and their digest."""
    payload_digests: Sequence[int] = ()
    """One for each shard, which is 0 if it is not known; or none at all."""

    @classmethod
    def of(cls, shards: Iterable[Shard]) -> "Shards":
        every = list(shards)
        return cls(
            [shard.path for shard in every],
            [shard.index_path for shard in every],
            array("Q", [fact for shard in every for fact in shard[2:5]]),
            array("Q", [shard.payload_digest for shard in every]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Each worker gets a pickle, and the paths differ in a few characters each."""
        paths = zlib.compress(b"\0".join([*self.paths, *self.index_paths]), 1)
        return _unpickled, (paths, self.facts, self.payload_digests)

    def facts_of(self, shard_index: int) -> "array[int]":
        return self.facts[3 * shard_index : 3 * shard_index + 3]

    def at(self, i: int) -> Shard:
        numbers = [*self.facts_of(i), *self.payload_digests[i : i + 1]]
        return Shard(self.paths[i], self.index_paths[i], *numbers)

    def native_facts(self) -> "array[int]":
        """As an array of `ultar_facts`."""
        native: array[int] = array("Q", [0]) * (FACT_COUNT * len(self.paths))
        for i in range(3):
            native[i::FACT_COUNT] = self.facts[i::3]
        if self.payload_digests:
            native[3::FACT_COUNT] = array("Q", self.payload_digests)
        return native


def _unpickled(paths: bytes, facts: "array[int]", payload_digests: Sequence[int]) -> Shards:
    names, count = zlib.decompress(paths).split(b"\0"), len(facts) // 3
    return Shards(names[:count], names[count : 2 * count], facts, payload_digests)


def fact_column(found: Any, i: int) -> "array[int]":
    """One of the `ultar_facts` of each shard."""
    facts = memoryview(ffi.buffer(found.facts, 8 * FACT_COUNT * found.count)).cast("Q")
    return array("Q", facts[i::FACT_COUNT].tobytes())


def shards_of(found: Any) -> Shards:
    facts = array("Q", [0]) * (3 * found.count)
    for i in range(3):
        facts[i::3] = fact_column(found, i)
    paths, index_paths = (items_of(bytes_of(x)) for x in (found.paths, found.index_paths))
    return Shards(paths, index_paths, facts, fact_column(found, 3))
