"""Holds scripts still while the process forks.

LuaJIT raises errors, and gives up traces, through libgcc's unwinder, which takes a lock. A child
that inherits this lock from a script's thread would hang in its own first script.
"""

import os
import threading
import time
from array import array

_POLL_SECONDS = 0.001
_POLL_COUNT_MAX = 200
"""A script that finishes no row must not hold up the fork."""
_ASLEEP_POLL_COUNT = 5
"""A thread that is asleep this often in a row waits for its budget, not just for a mutex."""

_is_forking = array("B", [0])
_fork_lock = threading.Lock()

FLAG_ADDRESS = _is_forking.buffer_info()[0]
"""A script reads this byte after each row, and calls `wait_for_fork` if it is set."""

threads: set[threading.Thread] = set()
"""The threads of the scripts that still have a consumer."""


def wait_for_fork() -> None:
    with _fork_lock:
        pass


def _is_running(thread: threading.Thread) -> bool:
    try:
        with open(f"/proc/self/task/{thread.native_id}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1] != b"S"
    except OSError:
        return False


def _before_fork() -> None:
    _fork_lock.acquire()
    _is_forking[0] = 1
    others = threads - {threading.current_thread()}
    asleep_count = 0
    for _ in range(_POLL_COUNT_MAX if others else 0):
        time.sleep(_POLL_SECONDS)
        asleep_count = 0 if any(map(_is_running, others)) else asleep_count + 1
        if asleep_count == _ASLEEP_POLL_COUNT:
            break


def _after_fork() -> None:
    _is_forking[0] = 0
    _fork_lock.release()


def _after_fork_in_child() -> None:
    threads.clear()
    _after_fork()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
)
