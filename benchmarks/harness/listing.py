"""List the members of shards with `tarfile`: the truth that is independent of every contender."""

import json
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Member(NamedTuple):
    name: str
    header_offset: int
    payload_offset: int
    payload_bytes: int
    last_byte: int


class Tally(NamedTuple):
    """What a reader saw, in a form that does not depend on the order of the rows."""

    row_count: int
    byte_count: int
    last_byte_sum: int


def shards_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.tar"))


def write_listing(shard: Path, listing_folder: Path) -> None:
    members = []
    with open(shard, "rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for info in tar:
            (last_byte,) = os.pread(file.fileno(), 1, info.offset_data + info.size - 1)
            members.append(Member(info.name, info.offset, info.offset_data, info.size, last_byte))
    (listing_folder / f"{shard.name}.json").write_text(json.dumps(members))


def listed_rows(
    shard: Path, listing_folder: Path, field_count: int
) -> Iterator[tuple[Member, ...]]:
    """Every row of a workload has the same fields, so a fixed number of members makes one."""
    members = map(Member._make, json.loads((listing_folder / f"{shard.name}.json").read_text()))
    return zip(*[members] * field_count, strict=True)


def span_bytes(row: tuple[Member, ...]) -> int:
    """The bytes from the first member's payload to the end of the last."""
    return row[-1].payload_offset + row[-1].payload_bytes - row[0].payload_offset
