"""Arrays of an edition that are kept in the user's cache, for when they cannot be made again.

A purge erases what told a row's split or a document's length, and a bare array of weights says
nothing of the rows that have gone since. And the viewer has a job's state, but not its program.
"""

import contextlib
from collections.abc import Callable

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
    keep_as(digest, lambda: numbers)


def kept(digest: str | None) -> "Numbers | None":
    numbers = kept_as(digest)
    return numbers if numbers is not None and digest_of(numbers) == digest else None


def keep_as(name: str, make: Callable[[], Numbers]) -> None:
    """For an array that is known by its name, so that only one process has to make it."""

    def packed() -> bytes:
        steps = np.diff(make().astype("<i8"), prepend=0)
        return zstandard.ZstdCompressor(1, write_checksum=True).compress(steps.tobytes())

    computed_once(_KIND, name, packed, len, is_mapped=True)


def kept_as(name: str | None) -> "Numbers | None":
    with contextlib.suppress(zstandard.ZstdError, ValueError):
        data = zstandard.decompress(computed_before(_KIND, name) or b"")
        numbers: Numbers = np.frombuffer(data, "<i8").cumsum()
        return numbers
    return None
