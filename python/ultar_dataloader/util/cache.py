"""The user's cache folder, in which one of many ranks computes what all of them need."""

import contextlib
import functools
import mmap
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ultar_dataloader.util.atomic import write_atomically
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.locks import locked

_KEPT_BYTES_MAX = 2**30
_ENTRY_BYTES_MIN = 8192
"""What a folder and a file take on disk."""

_SPARED_SECONDS = 24 * 3600
"""A job may need more than the bound, and its ranks should not remove each other's entries."""

_Value = TypeVar("_Value")


def cache_folder(name: bytes) -> bytes:
    """The absolute path of one of our folders in the cache. It may not exist yet."""
    home = os.environb.get(b"XDG_CACHE_HOME") or os.path.expanduser(b"~/.cache")
    return os.path.abspath(os.path.join(home, b"ultar", name))


def computed_once(
    kind: bytes,
    key: object,
    compute: Callable[[], bytes],
    load: Callable[[bytes], _Value],
    *,
    is_mapped: bool = False,
) -> _Value:
    """Load the bytes that are kept for the key, computing them first if need be.

    `load` raises `ValueError` for bytes that are of no use. Without a cache, all takes longer.
    With `is_mapped` it may get a mapping, which is safe as no entry is written in place.
    """
    folder = _folder_of(kind, key)

    def kept() -> _Value:
        with contextlib.suppress(OSError):
            os.utime(folder)  # A folder's mtime is the time of its entry's last use.
        with (folder / "value").open("rb") as file:
            content: Any = (
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if is_mapped else file.read()
            )
        return load(content)

    with contextlib.suppress(OSError, ValueError):
        return kept()
    with locked(bytes(folder)):
        with contextlib.suppress(OSError, ValueError):
            return kept()
        content = compute()
        with contextlib.suppress(OSError):
            write_atomically(folder / "value", content)
            _trim(folder.parent, time.monotonic() // 60)
        return load(content)


def computed_before(kind: bytes, key: object) -> bytes | None:
    with contextlib.suppress(OSError):
        return (_folder_of(kind, key) / "value").read_bytes()
    return None


def note(kind: bytes, paths: Sequence[bytes]) -> None:
    """Remember some paths that belong together, if the cache can be written."""
    content = b"\0".join(paths)
    path = Path(os.fsdecode(cache_folder(kind)), short_hash(content))
    with contextlib.suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)


def notes(kind: bytes) -> list[list[bytes]]:
    files = Path(os.fsdecode(cache_folder(kind))).glob("[!.]*")
    return [file.read_bytes().split(b"\0") for file in files]


def _folder_of(kind: bytes, key: object) -> Path:
    return Path(os.fsdecode(cache_folder(kind)), short_hash(ascii(key).encode()))


@functools.lru_cache(16)
def _trim(top: Path, minute: float) -> None:
    """Remove the entries that do not fit beside those that were used later, once a minute."""
    import shutil

    entries = []
    for folder in top.iterdir():
        with contextlib.suppress(OSError):
            size = sum(file.stat().st_size for file in folder.iterdir())
            entries.append((folder.stat().st_mtime, max(size, _ENTRY_BYTES_MIN), folder))
    total_bytes = 0
    for used, size, folder in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > _KEPT_BYTES_MAX and time.time() - used > _SPARED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
