"""wids's description of a dataset: `shardindex.json`, with the row count of each shard.

wids scans each shard itself, and knows only the name and size in a member's last header block.
"""

import json
import os
import re
from collections.abc import Callable, Sequence

from ultar_dataloader._core import Listing
from ultar_dataloader.export.adjacency import Adjacency
from ultar_dataloader.export.destination import Destination
from ultar_dataloader.export.shard import (
    BLOCK_BYTES,
    RENAME,
    ExportedShard,
    is_utf8,
    members_by_row,
)
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted

_FILE = "shardindex.json"
_NAME_BYTES_MAX = 100
_SIZE_MAX = 8**11 - 1

_URL_SYNTAX = re.compile(r"^ |^[^/]*:|[;?#\x00-\x1f\udc80-\udcff]")
"""wids takes a path for a URL and never unquotes it. One that starts with `pipe:` it would run."""


def export(shards: Sequence[ExportedShard], destination: Destination) -> None:
    with progress("checking", sum(shard.row_count for shard in shards)) as advance:
        for shard in shards:
            if found := _URL_SYNTAX.search(shard.name):
                sign = quoted(found[0][-1])
                raise shard.name_refusal(f"wids reads paths as URLs, where {sign} cannot stand")
            _Check(shard).run(advance)
    listed = [{"url": x.name, "nsamples": x.row_count, "filesize": x.shard_bytes} for x in shards]
    description = {"wids_version": 1, "shardlist": listed}
    destination.add(_FILE, [json.dumps(description, indent=2).encode(), b"\n"])
    destination.notes.append(f"give {destination.label(_FILE)} to wids.ShardListDataset")


class _Check:
    def __init__(self, shard: ExportedShard) -> None:
        self._shard = shard
        self._names: set[bytes] = set()

    def run(self, advance: Callable[[int], object]) -> None:
        adjacency = Adjacency(self._shard, tool="wids", objection=self._objection)
        for first, listing in self._shard.listings(members=True):
            adjacency.check(first, listing)
            for row_number, key, members in members_by_row(first, listing):
                for i in members:
                    self._check_member(row_number, key, listing, i)
            advance(listing.row_count)
        adjacency.finish()

    def _objection(self, name: str) -> str | None:
        if "." in name:
            return "would take for part of a sample"
        seen = os.fsencode(name)[:_NAME_BYTES_MAX]
        if seen in self._names or not is_utf8(seen):
            return "cannot count, as its name repeats or is not UTF-8"
        self._names.add(seen)
        return None

    def _check_member(self, row_number: int, key: bytes, listing: Listing, i: int) -> None:
        name = key + b"." + listing.fields[listing.member_fields[i]]
        way_out = RENAME
        if len(name) > _NAME_BYTES_MAX:
            fault = f"has a name of over {_NAME_BYTES_MAX} bytes, of which wids sees only a part"
        elif b"\n" in name or not (name.isascii() or is_utf8(name)):
            fault = "has a line break in its name, or bytes that are not UTF-8, which wids fails on"
        elif name in self._names:
            fault = "is in the shard twice, which makes wids give other members' bytes"
        elif listing.member_sizes[i] > _SIZE_MAX:
            fault, way_out = "has 8 GiB or more, a size that wids cannot read", "split it"
        # Writers differ only over names beyond ASCII, or else in every header.
        elif (i == 0 or not name.isascii()) and not self._header_says(name, listing, i):
            fault = "has another name, type or size in the one header block that wids reads"
            way_out = "unpack the shard and pack it again with `tar --format=gnu --sort=name`"
        else:
            self._names.add(name)
            return
        raise self._shard.refusal(row_number, f"{quoted(name)} {fault}", way_out)

    def _header_says(self, name: bytes, listing: Listing, i: int) -> bool:
        first = self._shard.block_at(listing.member_starts[i])
        last = self._shard.block_at(listing.member_offsets[i] - BLOCK_BYTES)
        return (
            last[:_NAME_BYTES_MAX].strip(b"\0") == name
            and last[156:157] in b"0\0"
            and last[124:135].strip(b"\0 ").zfill(11) == b"%011o" % listing.member_sizes[i]
            # A pax header is named after its member, and may be cut inside a character.
            and is_utf8(first[:_NAME_BYTES_MAX])
        )
