"""Shares a limit on requests among processes, through a file of eight bytes."""

import contextlib
import fcntl
import os
import struct
import tempfile
import time

from ultar_dataloader.util.hashing import short_hash


class SharedClock:
    """When the next request to a host is due, for all of this user's processes on the machine."""

    def __init__(self, host: str) -> None:
        name = short_hash(host.encode(errors="surrogateescape"))[:16]
        self._name = f"ultar-{os.getuid()}-{name}.pace"
        self._next_at = 0.0

    def reserve(self, interval: float) -> float:
        """Return the monotonic time of a turn."""
        folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
        with contextlib.suppress(OSError):
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(os.path.join(folder, self._name), flags, 0o600)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    return self._reserve_in(descriptor, interval)
            finally:
                os.close(descriptor)
        return self._advance(self._next_at, interval)

    def _reserve_in(self, descriptor: int, interval: float) -> float:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            (stored,) = struct.unpack("d", os.pread(descriptor, 8, 0).ljust(8, b"\0"))
            # Each process reserves one turn at a time. Anything later is from before a reboot.
            due = self._advance(
                stored if stored < time.monotonic() + 1024 * interval else 0, interval
            )
            os.pwrite(descriptor, struct.pack("d", self._next_at), 0)
            return due
        finally:
            # A forked child shares the lock, so closing alone would not free it.
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _advance(self, next_at: float, interval: float) -> float:
        due = max(next_at, time.monotonic())
        self._next_at = due + interval
        return due
