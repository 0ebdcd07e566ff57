"""What a folder's shards hold already, from their indexes."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ultar_dataloader._core import Shards
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.writing.names import folded
from ultar_dataloader.writing.pack.input_files import read_range


class Payload(NamedTuple):
    shard: bytes
    offset: int
    size: int

    def pieces(self) -> Iterator[bytes]:
        descriptor = os.open(self.shard, os.O_RDONLY)
        try:
            yield from read_range(descriptor, self.offset, self.size)
        finally:
            os.close(descriptor)


def packed_rows(shards: Shards) -> Iterator[tuple[bytes, dict[bytes, Payload]]]:
    """Give each row's key, and its payloads by field in lower case."""
    shard_set = ShardSet(shards, fields=None, io="auto")
    lister = shard_set.lister()
    for shard_index, path in enumerate(shards.paths):
        for listing in lister.listings(shard_set.shard_rows(shard_index), keys=True, members=True):
            for key, members in listing.rows():
                yield key, {folded(field): Payload(path, *place) for field, *place in members}
