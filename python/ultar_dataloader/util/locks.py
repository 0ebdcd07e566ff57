"""The lock under which one of many ranks fills a folder."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


@contextlib.contextmanager
def locked(folder: bytes) -> Iterator[bool]:
    """Hold the folder's lock, or else go on without. Give whether it is held."""
    with contextlib.ExitStack() as held:
        is_held = False
        with contextlib.suppress(OSError):
            os.makedirs(folder or b".", exist_ok=True)
            held.enter_context(file_lock(os.fsdecode(os.path.join(folder, b".ultar.lock"))))
            is_held = True
        yield is_held


def file_lock(path: str, *, timeout: float = -1) -> "BaseFileLock":
    """Where there is no flock, as on some Lustre mounts, taking it raises `OSError`."""
    import filelock  # It takes longer to import than all of this package.

    # A soft lock outlives a holder that is killed, and other machines would then wait for ever.
    return filelock.FileLock(path, timeout=timeout, fallback_to_soft=False)
