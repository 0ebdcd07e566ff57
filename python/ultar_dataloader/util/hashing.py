"""The hash that names identities and cached files. States hold it, so it must never change."""

from collections.abc import Iterable
from typing import Any


def short_hash(*buffers: Any) -> str:
    """128 bits of the SHA-256 of the buffers, one after the other, in hexadecimal."""
    return hash_of_all(buffers)


def hash_of_all(buffers: Iterable[Any]) -> str:
    """The same, for more than fit in memory at once."""
    import hashlib  # It loads OpenSSL, which reading does not need.

    hasher = hashlib.sha256()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.hexdigest()[:32]
