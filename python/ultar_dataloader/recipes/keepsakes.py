"""Arrays of an edition that are kept in the user's cache, for when they cannot be made again.

A purge erases what told a row's split or a document's length, and a bare array of weights says
nothing of the rows that have gone since. And the viewer has a job's state, but not its program.
"""

import contextlib

import numpy as np
import zstandard

from ultar_dataloader.util.cache import computed_before, computed_once
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.views.view import Numbers

_KIND = b"editions"

REPLAYED_ROWS_MAX = 2**24
"""An array that only the viewer needs is kept up to here, which takes under a second."""

REMEDY = "keep XDG_CACHE_HOME across restarts, or finish the epoch before such a change"


def digest_of(numbers: Numbers) -> str:
    return short_hash(np.ascontiguousarray(numbers, "<i8").data)


def keep(numbers: Numbers, digest: str) -> None:
    def packed() -> bytes:
        return zstandard.compress(np.diff(numbers.astype("<i8"), prepend=0).tobytes(), 1)

    computed_once(_KIND, digest, packed, bytes)


def kept(digest: str | None) -> "Numbers | None":
    with contextlib.suppress(zstandard.ZstdError, ValueError):
        data = zstandard.decompress(computed_before(_KIND, digest) or b"")
        numbers = np.frombuffer(data, "<i8").cumsum()
        return numbers if digest_of(numbers) == digest else None
    return None
