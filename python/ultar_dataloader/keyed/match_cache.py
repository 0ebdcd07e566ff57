"""Keeps the matches of joins in the user's cache, so that one of many ranks computes each.

A match is loaded whole, so one that is removed is only computed again.
"""

import contextlib
import io
import os
import shutil
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ultar_dataloader._atomic import write_atomically
from ultar_dataloader._cache import cache_folder, locked
from ultar_dataloader._hashing import short_hash
from ultar_dataloader._table import Numbers, Table

_VERSION = 1
_FILE_NAME = "match.npz"

_KEPT_BYTES_MAX = 2**30
_SPARED_SECONDS = 24 * 3600
"""A job may need more than the bound, and its ranks should not remove each other's matches."""


class Match(NamedTuple):
    partners: Numbers
    """The right side's row for each of the left's."""
    clashes: list[str]


def cached_match(left: Table, right: Table, compute: Callable[[Table, Table], Match]) -> Match:
    sides = [(x.layout_identity, [part.layer.fields for part in x.parts]) for x in (left, right)]
    name = short_hash(ascii((_VERSION, sides)).encode())
    folder = Path(os.fsdecode(cache_folder(b"joins")), name)
    if found := _load(folder):
        return found
    with locked(bytes(folder)):
        if found := _load(folder):
            return found
        found = compute(left, right)
        content = io.BytesIO()
        np.savez(content, partners=found.partners, clashes=np.array(found.clashes, str))
        # Without a cache, a join only takes longer.
        with contextlib.suppress(OSError):
            write_atomically(folder / _FILE_NAME, content.getvalue())
            _trim(folder.parent)
        return found


def _load(folder: Path) -> Match | None:
    """The archive has a checksum for each array, so damage shows as one of these errors."""
    with contextlib.suppress(OSError):
        # A folder's mtime is the time of its match's last use.
        os.utime(folder)
    try:
        with open(folder / _FILE_NAME, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return Match(arrays["partners"], arrays["clashes"].tolist())
    except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile):
        return None


def _trim(top: Path) -> None:
    """Remove the matches that do not fit beside those that were used later."""
    matches = []
    for folder in top.iterdir():
        with contextlib.suppress(OSError):
            matches.append((folder.stat().st_mtime, (folder / _FILE_NAME).stat().st_size, folder))
    total_bytes = 0
    for used, size, folder in sorted(matches, reverse=True):
        total_bytes += size
        if total_bytes > _KEPT_BYTES_MAX and time.time() - used > _SPARED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
