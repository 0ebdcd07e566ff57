"""What the name of a file tells of whether it is a shard. Only the indexer knows for sure."""

import os
from typing import AnyStr

ARCHIVE_SUFFIXES = (".tar",)
"""A file with one of these, in any case, is a shard."""

PAIR_SUFFIXES = (".bin", ".idx")
"""Either names a token pair. Files of many other kinds have them too."""

_KEYS_SUFFIX = ".keys"


def is_archive(name: bytes | str) -> bool:
    return os.fsdecode(name).lower().endswith(ARCHIVE_SUFFIXES)


def may_name_shard(name: bytes | str) -> bool:
    return is_archive(name) or os.fsdecode(name).endswith(PAIR_SUFFIXES)


def shard_of(name: str) -> str | None:
    """The shard that a file is, or is a part of, if there is such a shard."""
    if name.endswith((*PAIR_SUFFIXES, _KEYS_SUFFIX)):
        return name.rpartition(".")[0] + PAIR_SUFFIXES[0]
    return name if is_archive(name) else None


def archive_stem(name: AnyStr) -> AnyStr:
    """Without an archive's suffix, if that is in lower case. Any other name stays whole."""
    text = os.fsdecode(name)
    return name[: len(name) - next((len(x) for x in ARCHIVE_SUFFIXES if text.endswith(x)), 0)]
