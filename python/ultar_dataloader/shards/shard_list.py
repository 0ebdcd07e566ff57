"""The ways to name shards that the indexer does not know: `file://` URLs, and files of paths."""

import os
import re

from ultar_dataloader.errors import DamagedShardError
from ultar_dataloader.storage.urls import is_url, local_path
from ultar_dataloader.util.shard_names import may_name_shard
from ultar_dataloader.util.text import lines_of

_COMPRESSED = re.compile(rb"(?i)\.tar\.\w+\Z")
"""The indexer says what to do about these."""

_QUERY = re.compile(rb"\?\S*\Z")
_HEAD_BYTES = 4096


def expand(given: bytes) -> list[bytes]:
    """The shards that a text file lists, one a line; for any other input, that alone."""
    path = local_path(given)
    if may_name_shard(path) or is_url(path) or not os.path.isfile(path):
        return [path]
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
            if not _is_shard_line(next(iter(_entries(head)), b"")):
                return [path]
            return [_located(entry, path) for entry in _entries(head + file.read())]
    except OSError:
        # The indexer says what is wrong with it.
        return [path]


def _is_shard_line(line: bytes) -> bool:
    names = () if b"\t" in line else (line, _QUERY.sub(b"", line))
    return any(may_name_shard(name) or _COMPRESSED.search(name) for name in names)


def _entries(data: bytes) -> list[bytes]:
    lines = (line.strip().strip(b'"') for line in lines_of(data) or ())
    return [local_path(line) for line in lines if line and not line.startswith(b"#")]


def _located(entry: bytes, listing: bytes) -> bytes:
    """Some tools mean a relative path from the working folder, and some from the list's."""
    beside = entry if is_url(entry) else os.path.join(os.path.dirname(listing), entry)
    if beside == entry or not os.path.exists(entry):
        return beside if os.path.isdir(os.path.dirname(beside)) else entry
    if os.path.exists(beside) and not os.path.samefile(beside, entry):
        cause = (
            f"it lists {os.fsdecode(entry)!r}, and there is such a shard both beside the list and "
            "in the working folder"
        )
        raise DamagedShardError._about(os.fsdecode(listing), cause, "list absolute paths")
    return entry
