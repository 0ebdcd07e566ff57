"""What an index says of the kind of file that its shard is. The name of a shard does not tell.

In a *packed* shard the offsets of members are those of an unpacked tar, and no places in the file.
"""

from typing import Any

_PACKED = {"zip": "a zip", "gzip": "a gzipped tar"}


def is_tar(summary: Any) -> bool:
    """Whether it is a plain one. `summary` is None for an index of an older format."""
    return "container" not in (summary or ())


def packed_kind(summary: Any) -> str | None:
    """As a message calls it; None unless the shard is packed."""
    return _PACKED.get((summary or {}).get("container", ""))
