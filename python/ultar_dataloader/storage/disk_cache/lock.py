"""The writers' lock, which a forked child neither holds, waits for in vain, nor releases.

An `flock` belongs to a descriptor, so a child would keep it alive after its parent was killed. A
POSIX record lock belongs to the process. It does not keep threads apart, though, and closing any
descriptor of its file releases it, so the threads of a process take turns at having that file open.
"""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator

# One for all folders, since two paths may name the same one.
_turn = threading.Lock()


def _renew_turn() -> None:
    global _turn
    _turn = threading.Lock()


os.register_at_fork(after_in_child=_renew_turn)


def thread_turn() -> threading.Lock:
    return _turn


@contextlib.contextmanager
def process_turn(folder: str) -> Iterator[None]:
    """Make the folder if need be, and keep other processes out. Hold `thread_turn()` first."""
    assert _turn.locked()
    path = os.path.join(folder, "lock")
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
