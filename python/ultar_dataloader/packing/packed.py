"""What a folder's shards hold already, from their indexes."""

import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from ultar_dataloader._core import Shards
from ultar_dataloader._layer import Layer
from ultar_dataloader.packing.files import read_range
from ultar_dataloader.packing.names import folded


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
    layer = Layer(shards, fields=None, io="auto")
    lister = layer.lister()
    for shard_index, path in enumerate(shards.paths):
        for listing in lister.listings(layer.shard_rows(shard_index), keys=True, members=True):
            fields = [folded(field) for field in listing.fields]
            spans = itertools.pairwise([0, *listing.member_ends])
            for key, (start, end) in zip(listing.keys, spans, strict=True):
                payloads = {
                    fields[listing.member_fields[i]]: Payload(
                        path, listing.member_offsets[i], listing.member_sizes[i]
                    )
                    for i in range(start, end)
                }
                yield key, payloads
