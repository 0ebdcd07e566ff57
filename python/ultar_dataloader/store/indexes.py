"""A store's placed indexes and key index, and the plain indexes from which they are made."""

import itertools
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ultar_dataloader._core import (
    PIECE,
    USABLE,
    Delegated,
    Lister,
    Outcome,
    RunOptions,
    Shards,
    place,
)
from ultar_dataloader.errors import UltarError
from ultar_dataloader.shards.containers import is_tar
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.store.chunk_map import ChunkMap
from ultar_dataloader.store.chunker import PAYLOAD, whole
from ultar_dataloader.store.packs import Packs
from ultar_dataloader.versions.record import File
from ultar_dataloader.versions.shards import rescan


class ShardIndex(NamedTuple):
    """What a shard's index says."""

    content: bytes
    facts: tuple[int, int]
    meta_rules: tuple[str, ...]
    has_checksums: bool
    edges: "array[int]"


def shard_index(path: bytes, file: File, storage: Storage, scratch: bytes) -> ShardIndex | None:
    """Use the shard's own index if it is the version's, or else scan. None if it is no tar."""
    inputs = Inputs([path], None, storage)
    looking = RunOptions(io="threads", keeps_manifests=True)
    for options in (looking, inputs.in_cache(looking)):
        found = inputs.run(options, [path])
        if found.outcomes[0] in USABLE and file.fits(found.shards.at(0)):
            try:
                if result := _read(found.shards, inputs):
                    return result
            except UltarError:
                break
    forcing = RunOptions("force", out_dir=scratch, keeps_manifests=True)
    found = rescan(inputs, path, file.shape, forcing)
    if found.outcomes[0] in (Outcome.UNAVAILABLE, Outcome.UNWRITABLE):
        refuse(found.failures())
    return _read(found.shards, inputs) if found.outcomes[0] in USABLE else None


def _read(shards: Shards, inputs: Inputs) -> ShardIndex | None:
    """None for an index of an older format."""
    shard_set = ShardSet(shards, fields=None, io="threads", inputs=inputs)
    lister = shard_set.lister()
    if (summary := lister.summary(0)) is None:
        return None
    # A packed member has no place in the file, and a pair's document may be as short as the entry
    # that a chunk of its own would need.
    row_count = shard_set.row_count
    edges = _payload_edges(lister, row_count) if is_tar(summary) else whole(shards.facts[0])
    index = locate(shards.index_paths[0], inputs.storage).read()
    facts, rules = (shards.facts[1], shards.facts[2]), tuple(summary["meta_rules"])
    return ShardIndex(index, facts, rules, bool(summary.get("checksums")), edges)


def _payload_edges(lister: Lister, row_count: int) -> "array[int]":
    edges, is_ascending = array("Q"), True
    for listing in lister.listings(range(row_count), members=True):
        for offset, size in zip(listing.member_offsets, listing.member_sizes, strict=True):
            if size:
                is_ascending = is_ascending and (not edges or edges[-1] <= offset)
                edges.extend((offset, offset + size))
    if not is_ascending:
        # Rows may be scattered, and a hard link repeats its target's span.
        spans = sorted(set(zip(edges[::2], edges[1::2], strict=True)))
        edges = array("Q", itertools.chain.from_iterable(spans))
    return edges


def placed(index: bytes, chunk_map: ChunkMap, packs: Packs) -> bytes:
    """The index with the places of the chunk map's chunks. A misfit is a `ValueError`.

    A shard that is cut as a whole keeps its plain index, which tells its keys and sizes.
    """
    if chunk_map.edges == whole(chunk_map.size):
        return index
    pieces = bytearray()
    edges = iter(chunk_map.edges)
    offset = stop = 0
    for span in chunk_map.tracks[PAYLOAD]:
        pack = span.pack_in(packs)
        for i in range(span.first, span.first + span.chunk_count):
            if offset == stop:
                offset, stop = next(edges, 0), next(edges, 0)
            _, stored_size, raw_size, check = pack.entry(i)
            pieces += PIECE.pack(offset, pack.id, pack.offsets[i], stored_size, raw_size, check)
            offset += raw_size
    return place(index, pieces)


def update_keys(folder: bytes, facts: Mapping[str, Sequence[int]], storage: Storage) -> None:
    """Have the key index in a folder of placed indexes cover those with these keys, too."""

    def vouch(pending: Shards, _base: bytes) -> Iterator[Delegated]:
        for path in pending.paths:
            yield Delegated(Outcome.CURRENT, list(facts[os.path.basename(path).decode()]), {})

    if paths := [os.path.join(folder, key.encode()) for key in sorted(facts)]:
        options = RunOptions("update", keys=True, keeps_manifests=True)
        run = Inputs(paths, None, storage).run(options, paths, delegate=vouch)
        if run.keys_failure:
            raise run.keys_failure
