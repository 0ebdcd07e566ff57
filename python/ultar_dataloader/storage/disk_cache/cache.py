"""The cache as its callers see it: one in which every failure is a miss."""

import errno
import os
import queue
import threading
import warnings
from collections import deque
from collections.abc import Sequence

from ultar_dataloader._core import read_cached
from ultar_dataloader.errors import UltarError, UltarWarning
from ultar_dataloader.storage.disk_cache.folder import Record, set_size, store
from ultar_dataloader.storage.disk_cache.index import tags_of
from ultar_dataloader.storage.disk_cache.lock import process_turn, thread_turn
from ultar_dataloader.storage.disk_cache.records import KEY, header_of
from ultar_dataloader.util.cache import note, notes

SUBFOLDER = "ultar-members"
"""The user's folder may hold other things, so nothing outside this one is touched."""

READER_COUNT_MAX = 16
"""Each has two files open. So many keep a solid-state disk busy."""

_ATTEMPT_COUNT = 3
"""Of a write whose folder is deleted under it."""

_SIZE_BYTES_MAX = (1 << 63) - 1

_PASSING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


def known_folders() -> list[bytes]:
    """Those that this user has given as `cache_dir`. A purge empties them."""
    return [paths[0] for paths in notes(b"member-folders")]


class DiskCache:
    """Members of remote objects, in a folder that any number of threads and processes share.

    The size given last holds for all who use the folder. No file stays open between calls, so there
    is nothing to close, and a deleted folder is noticed at once. After a fork, make a new one.
    """

    def __init__(self, folder: str, size_bytes: int) -> None:
        if size_bytes < 0:
            raise ValueError(f"cache_size must not be negative, and is {size_bytes}")
        self._folder = os.path.join(os.path.abspath(folder), SUBFOLDER)
        note(b"member-folders", [os.fsencode(os.path.abspath(folder))])
        self._size_bytes = min(size_bytes, _SIZE_BYTES_MAX)
        # A `threading.Semaphore` is written in Python, and a hundred threads jam on its own lock.
        self._reading_permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(READER_COUNT_MAX):
            self._reading_permits.put(None)
        self._waiting: deque[list[Record]] = deque()
        self._first_warning = threading.Lock()
        try:
            with thread_turn():
                self._change(None)
        except OSError as error:
            if error.errno not in _PASSING_ERRORS:
                raise UltarError(
                    f"{self._folder!r}: the cache cannot be kept here: {error.strerror}; "
                    "give a cache_dir= on a local disk that you can write to"
                ) from None
            self._warn(error)

    def describe(self, object_id: bytes) -> bytes:
        """What the engine needs to find an object's members itself: see `CachedObject.zig`."""
        assert len(object_id) == 16
        return object_id + os.fsencode(self._folder)

    def get(self, object_id: bytes, ranges: Sequence[tuple[int, int]]) -> list[memoryview | None]:
        """Return the data that was put at each (offset, size), or None."""
        self._reading_permits.get()
        try:
            return read_cached(self._folder, object_id, ranges)
        finally:
            self._reading_permits.put(None)

    def put(self, object_id: bytes, members: Sequence[tuple[int, bytes | memoryview]]) -> None:
        """Keep each (offset, data) that fits. On return, every process can find it."""
        assert len(object_id) == 16
        keys = [KEY.pack(object_id, offset, len(data)) for offset, data in members]
        self._waiting.append(
            [
                Record(key, tag, header_of(key, data), data)
                for key, tag, (_, data) in zip(keys, tags_of(keys), members, strict=True)
            ]
        )
        try:
            with thread_turn():
                # One thread writes for all that wait, which share the cost of locking and opening.
                records = [x for _ in range(len(self._waiting)) for x in self._waiting.popleft()]
                if records:
                    self._change(records)
        except (OSError, UltarError) as error:
            self._warn(error)

    def _change(self, records: list[Record] | None) -> None:
        """Store the records or, given None, set the folder's size."""
        for attempts_left in reversed(range(_ATTEMPT_COUNT)):
            try:
                with process_turn(self._folder):
                    if records is None:
                        set_size(self._folder, self._size_bytes)
                    else:
                        store(self._folder, records, size_bytes=self._size_bytes)
                return
            except (FileNotFoundError, FileExistsError):
                # The lock goes with a deleted folder, so another writer may be making the next.
                if not attempts_left:
                    raise

    def _warn(self, error: OSError | UltarError) -> None:
        if not self._first_warning.acquire(blocking=False):
            return
        message = str(error)
        if isinstance(error, OSError):
            message = (
                f"{self._folder!r}: the cache fails, so members will be fetched again: "
                f"{error.strerror}; make room, lower cache_size=, or give another cache_dir="
            )
        warnings.warn(message, UltarWarning, stacklevel=3)
