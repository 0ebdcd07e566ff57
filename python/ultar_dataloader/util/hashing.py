"""The hash that names identities and cached files. States hold it, so it must never change."""

from typing import Any


def short_hash(*buffers: Any) -> str:
    """128 bits of the SHA-256 of the buffers, one after the other, in hexadecimal."""
    import hashlib  # It loads OpenSSL, which reading does not need.

    hasher = hashlib.sha256()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.hexdigest()[:32]
