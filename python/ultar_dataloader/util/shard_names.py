"""What the name of a file tells of whether it is a shard. Only the indexer knows for sure."""

import os
from collections.abc import Collection
from typing import AnyStr

_TAR_SUFFIX = ".tar"
_PACKED_SUFFIXES = (".tar.gz", ".tgz", ".zip")

ARCHIVE_SUFFIXES = (_TAR_SUFFIX, *_PACKED_SUFFIXES)
"""A file with one of these, in any case, is a shard."""

PAIR_SUFFIXES = (".bin", ".idx")
"""Either names a token pair. Files of many other kinds have them too."""

_KEYS_SUFFIX = ".keys"


def is_archive(name: bytes | str) -> bool:
    return os.fsdecode(name).lower().endswith(ARCHIVE_SUFFIXES)


def has_packed_name(name: bytes | str) -> bool:
    """Whether it is named as a zip or a gzipped tar. A `.tar` may be either, too."""
    return os.fsdecode(name).lower().endswith(_PACKED_SUFFIXES)


def archives_among(names: Collection[str]) -> list[str]:
    """Those that a folder gives: `a.tar.gz` beside `a.tar` has the same rows, and is left out."""
    stems = {x: _stem(x) for x in names if is_archive(x)}
    plain = {stem for x, stem in stems.items() if not has_packed_name(x)}
    return [x for x, stem in stems.items() if not (has_packed_name(x) and stem in plain)]


def _stem(name: str) -> str:
    return name[: -next(len(x) for x in ARCHIVE_SUFFIXES if name.lower().endswith(x))]


def may_name_shard(name: bytes | str) -> bool:
    return is_archive(name) or os.fsdecode(name).endswith(PAIR_SUFFIXES)


def shard_of(name: str) -> str | None:
    """The shard that a file is, or is a part of, if there is such a shard."""
    if name.endswith((*PAIR_SUFFIXES, _KEYS_SUFFIX)):
        return name.rpartition(".")[0] + PAIR_SUFFIXES[0]
    return name if is_archive(name) else None


def archive_stem(name: AnyStr) -> AnyStr:
    """Without `.tar` in lower case. Any other name stays whole: `a.zip` is not `a.tgz`."""
    return name[: -len(_TAR_SUFFIX)] if os.fsdecode(name).endswith(_TAR_SUFFIX) else name
