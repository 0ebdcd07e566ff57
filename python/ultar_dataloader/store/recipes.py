"""`Recipe`: which chunks make up a file, and where in it they go."""

import itertools
import json
import operator
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ultar_dataloader.store.cutting import LANES
from ultar_dataloader.store.packs import Pack, Packs, pack_name
from ultar_dataloader.store.sealing import damaged
from ultar_dataloader.versions.record import require


class Run(NamedTuple):
    """Chunks that follow one another, both in a pack and in a lane."""

    pack_id: int
    first: int
    chunk_count: int
    raw_bytes: int

    def chunks(self, packs: Packs, offset: int) -> Iterator[tuple[int, bytes, int, int]]:
        """Each one's index, hash, offset in the lane and size, if the run starts at `offset`."""
        pack, stop = self.pack_in(packs), offset + self.raw_bytes
        for index in range(self.first, self.first + self.chunk_count):
            digest, _, size, _ = pack.entry(index)
            if offset + size > stop:
                raise damaged(packs.store.label(pack_name(pack.id)), "it does not fit a recipe")
            yield index, digest, offset, size
            offset += size

    def pack_in(self, packs: Packs) -> Pack:
        pack = packs[self.pack_id]
        if self.first + self.chunk_count > len(pack):
            raise damaged(packs.store.label(pack_name(pack.id)), "it does not fit a recipe")
        return pack


class Runs:
    """The chunks of a lane, in order."""

    def __init__(self, numbers: "array[int] | None" = None) -> None:
        self.numbers = array("Q") if numbers is None else numbers

    def __iter__(self) -> Iterator[Run]:
        return map(Run._make, zip(*[iter(self.numbers)] * 4, strict=True))

    def with_offsets(self) -> Iterator[tuple[Run, int]]:
        return zip(self, itertools.accumulate(self.numbers[3::4], initial=0), strict=False)

    def add(self, pack_id: int, index: int, raw_size: int) -> None:
        numbers = self.numbers
        if numbers and numbers[-4] == pack_id and numbers[-3] + numbers[-2] == index:
            numbers[-2] += 1
            numbers[-1] += raw_size
        else:
            numbers.extend((pack_id, index, 1, raw_size))


@dataclass
class Recipe:
    size: int
    sha256: str
    edges: "array[int]"
    """Where the payloads start and stop, in turn."""
    lanes: list[Runs]
    facts: tuple[int, int] | None = None
    """Those of a shard's placed index."""
    meta_rules: tuple[str, ...] = ()
    has_checksums: bool = False

    @property
    def pack_ids(self) -> set[int]:
        return {pack_id for runs in self.lanes for pack_id in runs.numbers[::4]}

    def encode(self) -> bytes:
        places = {pack_id: place for place, pack_id in enumerate(sorted(self.pack_ids))}
        body = {
            "sha256": self.sha256,
            "lengths": _lengths(self.edges, self.size),
            "packs": [f"{pack_id:016x}" for pack_id in places],
            "lanes": [
                [x for run in runs for x in (places[run[0]], *run[1:])] for runs in self.lanes
            ],
        }
        shard: dict[str, Any] = {"facts": self.facts, "meta_rules": self.meta_rules}
        shard |= {"checksums": True} if self.has_checksums else {}
        return json.dumps(body | (shard if self.facts else {}), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, text: bytes, label: str) -> "Recipe":
        try:
            body = json.loads(text)
            lengths = array("Q", body["lengths"])
            edges = array("Q", itertools.accumulate(lengths))
            size = edges.pop()
            pack_ids = [int(name, 16) for name in body["packs"]]
            lanes = [Runs(array("Q", numbers)) for numbers in body["lanes"]]
            require(len(edges) % 2 == 0 and len(lanes) == len(LANES))
            for runs, own in zip(lanes, (lengths[1::2], lengths[::2]), strict=True):
                numbers = runs.numbers
                require(len(numbers) % 4 == 0 and sum(numbers[3::4]) == sum(own))
                numbers[::4] = array("Q", map(pack_ids.__getitem__, numbers[::4]))
            recipe = cls(size, bytes.fromhex(body["sha256"]).hex(), edges, lanes)
            if "facts" in body:
                row_count, digest = array("Q", body["facts"])
                recipe.facts = row_count, digest
                recipe.meta_rules = tuple(map(str, body["meta_rules"]))
                recipe.has_checksums = bool(body.get("checksums"))
        except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
            raise damaged(label, "a recipe is malformed") from None
        return recipe


def _lengths(edges: "array[int]", size: int) -> list[int]:
    return list(map(operator.sub, itertools.chain(edges, [size]), itertools.chain([0], edges)))
