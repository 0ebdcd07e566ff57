"""Temporary files and folders that do not outlast a killed writer for long.

Each one's writer holds a lock on it, so that a later run can tell and clear the dead ones.
"""

import contextlib
import fcntl
import functools
import os
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_FOREIGN_IDLE_SECONDS = 3600
"""Some mounts keep each host's locks to itself, so another host's file must also be this old."""

_SWEEP_PERIOD_SECONDS = 600
_SWEPT_COUNT_MAX = 4096


@contextlib.contextmanager
def scratch_folder(parent: bytes | None = None) -> Iterator[Path]:
    """Give a private folder for the length of the block, by default among the temporary files."""
    import shutil
    import tempfile

    place = Path(os.fsdecode(parent or tempfile.gettempdir()))
    sweep_now_and_then(place)
    # NFS cannot lock a folder, so an empty file beside it holds the lock.
    with held(place, ".scratch") as lock:
        folder = Path(lock.name).with_suffix("")
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def held(folder: Path, suffix: str = ".tmp", *, buffer_bytes: int = -1) -> Iterator[BinaryIO]:
    """Give a new file, which is removed when the block ends unless it has been renamed."""
    while True:
        # A process id would not be unique among the hosts that share an NFS folder.
        path = folder / f".ultar-{_host()}-{os.urandom(8).hex()}{suffix}"
        try:
            with path.open("x+b", buffer_bytes) as file:
                # Where there are no locks, nobody can take the file for abandoned either.
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                # A sweep may have come between the file and its lock.
                if path.exists():
                    yield file
                    return
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def abandoned(folder: Path, *suffixes: str) -> Iterator[Path]:
    """The files of `held` whose writers have died. Each is locked until the next is asked for."""
    pattern = re.compile(r"\.ultar-([0-9a-f]{8})-[0-9a-f]{16}(\.\w+)")
    try:
        with os.scandir(folder) as entries:
            matches = [match for entry in entries if (match := pattern.fullmatch(entry.name))]
    except OSError:
        return
    for match in (match for match in matches if match[2] in suffixes):
        path = folder / match[0]
        with contextlib.suppress(OSError), open(path, "rb", opener=_open_plainly) as file:
            # NFS gives an exclusive lock only to those who may write.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            idle_seconds = time.time() - os.fstat(file.fileno()).st_mtime
            if match[1] == _host() or idle_seconds > _FOREIGN_IDLE_SECONDS:
                yield path


def sweep(folder: Path) -> None:
    """Remove what dead writers have left in the folder."""
    for path in abandoned(folder, ".tmp", ".scratch"):
        if path.suffix == ".scratch":
            import shutil

            shutil.rmtree(path.with_suffix(""), ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()


def sweep_now_and_then(folder: Path) -> None:
    """To list a folder for each of its files would take quadratic time."""
    _sweep_once(os.path.abspath(folder), os.getpid(), time.monotonic() // _SWEEP_PERIOD_SECONDS)


@functools.lru_cache(_SWEPT_COUNT_MAX)
def _sweep_once(folder: str, process: int, period: float) -> None:
    sweep(Path(folder))


def _open_plainly(path: str, flags: int) -> int:
    """Neither through a link, nor waiting at a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


@functools.cache
def _host() -> str:
    """The same for processes under one kernel, which see each other's locks on any mount."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        boot = os.urandom(16)
    return f"{zlib.crc32(boot):08x}"
