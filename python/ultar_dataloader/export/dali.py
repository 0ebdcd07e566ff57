"""DALI's index: `SHARD.idx` beside each shard, for `fn.readers.webdataset(index_paths=...)`.

It gives each payload's place, so members that lie apart, hard links and long names are all right.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from ultar_dataloader.export.destination import Destination
from ultar_dataloader.export.shard import RENAME, ExportedShard, members_by_row
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted

_SPACE = re.compile(rb"\s")


def export(shards: Sequence[ExportedShard], destination: Destination) -> None:
    with progress("exporting", sum(shard.row_count for shard in shards)) as advance:
        for shard in shards:
            destination.add(index_name(shard), _index(shard, advance))
    example = destination.label(index_name(shards[0]))
    destination.notes.append(f"index_paths are beside the shards, such as {example}")


def index_name(shard: ExportedShard) -> str:
    return shard.name.removesuffix(".tar") + ".idx"


def _index(shard: ExportedShard, advance: Callable[[int], object]) -> Iterator[bytes]:
    yield b"v1.2 %d\n" % shard.row_count
    for first, listing in shard.listings(members=True):
        fields = [listing.fields[i] for i in listing.member_fields]
        offsets, sizes = listing.member_offsets, listing.member_sizes
        has_fault = _SPACE.search(b"".join(listing.keys)) or any(
            _fault(b"", field) for field in listing.fields
        )
        lines = []
        for row_number, key, members in members_by_row(first, listing):
            for i in members if has_fault else ():
                if fault := _fault(key, fields[i]):
                    reason = f"the name {quoted(key + b'.' + fields[i])} {fault}"
                    raise shard.refusal(row_number, reason, RENAME)
            words = [
                b"%s %d %d %s.%s" % (fields[i], offsets[i], sizes[i], key, fields[i])
                for i in members
            ]
            lines.append(b" ".join(words))
        yield b"\n".join(lines) + b"\n"
        advance(listing.row_count)


def _fault(key: bytes, field: bytes) -> str | None:
    if _SPACE.search(key + field):
        return "has white space, which separates the words of DALI's index"
    if not field:
        return "has nothing after its dot, and DALI's index needs a word there"
    if b";" in field:
        return "has a semicolon in its field, which DALI's `ext` takes for a choice"
    return None
