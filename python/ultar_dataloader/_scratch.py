"""Scratch folders, which the next run clears if their owner is killed."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ultar_dataloader._temporaries import abandoned, held

_SUFFIX = ".scratch"
"""Of the empty file beside a folder, which holds its lock: NFS cannot lock a folder."""


@contextlib.contextmanager
def scratch_folder(parent: bytes | None = None) -> Iterator[Path]:
    """Give a private folder for the length of the block, by default among the temporary files."""
    place = Path(os.fsdecode(parent or tempfile.gettempdir()))
    _sweep_once(place, os.getpid())
    with held(place, _SUFFIX) as lock:
        folder = Path(lock.name).with_suffix("")
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@functools.lru_cache(16)
def _sweep_once(parent: Path, process_id: int) -> None:
    for lock in abandoned(parent, _SUFFIX):
        shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
        with contextlib.suppress(OSError):
            lock.unlink()
