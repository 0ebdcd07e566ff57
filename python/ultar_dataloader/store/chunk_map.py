"""`ChunkMap`: which chunks make up a file, and where in it they go."""

import itertools
import operator
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field

from ultar_dataloader.store.objects import parse
from ultar_dataloader.store.packs import Pack, Packs
from ultar_dataloader.versions.envelope import Count, Digest, json_of, require, require_digests

PackId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class ChunkRange(NamedTuple):
    """Chunks that follow one another, both in a pack and in a track."""

    pack_id: int
    first: int
    chunk_count: int
    raw_bytes: int

    def chunks(self, packs: Packs, offset: int) -> Iterator[tuple[int, bytes, int, int]]:
        """Each one's index, hash, offset in the track and size, if the range starts at `offset`."""
        pack, stop = self.pack_in(packs), offset + self.raw_bytes
        for index in range(self.first, self.first + self.chunk_count):
            digest, _, size, _ = pack.entry(index)
            is_last = index + 1 == self.first + self.chunk_count
            if offset + size > stop or (is_last and offset + size < stop):
                raise packs.damaged(pack.id, "it does not fit a chunk map")
            yield index, digest, offset, size
            offset += size

    def pack_in(self, packs: Packs) -> Pack:
        pack = packs[self.pack_id]
        if not self.first < self.first + self.chunk_count <= len(pack):
            raise packs.damaged(pack.id, "it does not fit a chunk map")
        return pack


class ChunkRanges:
    """The chunks of a track, in order."""

    def __init__(self, numbers: "array[int] | None" = None) -> None:
        self.numbers = array("Q") if numbers is None else numbers

    def __iter__(self) -> Iterator[ChunkRange]:
        return map(ChunkRange._make, zip(*[iter(self.numbers)] * 4, strict=True))

    def add(self, pack_id: int, index: int, raw_size: int) -> None:
        numbers = self.numbers
        if numbers and numbers[-4] == pack_id and numbers[-3] + numbers[-2] == index:
            numbers[-2] += 1
            numbers[-1] += raw_size
        else:
            numbers.extend((pack_id, index, 1, raw_size))


class _Stored(Struct, omit_defaults=True):
    """A chunk map as a bundle has it."""

    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    lengths: list[Count]
    packs: list[PackId]
    tracks: tuple[list[Count], list[Count]] = field(name="lanes")
    facts: tuple[Count, Digest] | None = None
    meta_rules: tuple[str, ...] | None = None
    checksums: bool = False

    def __post_init__(self) -> None:
        require_digests(self.facts or ())
        lengths = self.lengths
        require(len(lengths) % 2 and sum(lengths) < 2**64, "its lengths are not those of a file")
        for numbers, own in zip(self.tracks, (lengths[1::2], lengths[::2]), strict=True):
            is_whole = len(numbers) % 4 == 0 and sum(numbers[3::4]) == sum(own)
            require(is_whole, "its chunks do not add up to its lengths")
            require(max(numbers[::4], default=-1) < len(self.packs), "a chunk has no pack")


@dataclass
class ChunkMap:
    size: int
    sha256: str
    edges: "array[int]"
    """Where the payloads start and stop, in turn."""
    tracks: list[ChunkRanges]
    facts: tuple[int, int] | None = None
    """Those of a shard's placed index."""
    meta_rules: tuple[str, ...] = ()
    has_checksums: bool = False

    @property
    def pack_ids(self) -> set[int]:
        return {pack_id for ranges in self.tracks for pack_id in ranges.numbers[::4]}

    def ranges(self) -> Iterator[tuple[int, ChunkRange, int]]:
        """Each with its track, and its offset in that."""
        for track, ranges in enumerate(self.tracks):
            offset = 0
            for span in ranges:
                yield track, span, offset
                offset += span.raw_bytes

    def encode(self) -> bytes:
        places = {pack_id: place for place, pack_id in enumerate(sorted(self.pack_ids))}
        payloads, rest = (
            [x for span in ranges for x in (places[span.pack_id], *span[1:])]
            for ranges in self.tracks
        )
        packs = [f"{pack_id:016x}" for pack_id in places]
        shard = (self.facts, self.meta_rules, self.has_checksums) if self.facts else ()
        lengths = _lengths(self.edges, self.size)
        return json_of(_Stored(self.sha256, lengths, packs, (payloads, rest), *shard))

    @classmethod
    def decode(cls, text: bytes, label: str) -> "ChunkMap":
        stored = parse(text, _Stored, label)
        edges = array("Q", itertools.accumulate(stored.lengths))
        pack_ids = [int(name, 16) for name in stored.packs]
        for numbers in stored.tracks:
            numbers[::4] = map(pack_ids.__getitem__, numbers[::4])
        tracks = [ChunkRanges(array("Q", numbers)) for numbers in stored.tracks]
        shard = stored.facts, stored.meta_rules or (), stored.checksums
        return cls(edges.pop(), stored.sha256, edges, tracks, *shard)


def _lengths(edges: "array[int]", size: int) -> list[int]:
    return list(map(operator.sub, itertools.chain(edges, [size]), itertools.chain([0], edges)))
