"""The threads that answer the engine's tickets. They start as they are needed.

While a thread waits for a ticket, the engine uses it to read the members that the cache has.
"""

import errno
import functools
import os
import struct
import threading

from ultar_dataloader._core import Answer, Kind, Remote, Ticket
from ultar_dataloader.storage.disk_cache import READER_COUNT_MAX
from ultar_dataloader.storage.remote import faults
from ultar_dataloader.storage.remote.client import Errand
from ultar_dataloader.storage.remote.indexes import Indexes, is_index
from ultar_dataloader.storage.remote.keeper import Keeper
from ultar_dataloader.storage.remote.objects import Objects
from ultar_dataloader.util.shard_names import shard_of

_IDLE_SECONDS = 5.0


class Service:
    """It belongs to one process, and runs until its remote is closed."""

    def __init__(
        self, remote: Remote, objects: Objects, indexes: Indexes, *, thread_count_max: int
    ) -> None:
        self.objects = objects
        self.indexes = indexes
        self.listed: set[str] = set()
        """Folders of whose objects all are known, so that a missing index costs no request."""
        self.hidden: dict[str, set[str]] = {}
        """For each folder ever listed, the names in it that tell of versions."""
        self.was_denied = False
        """Whether a write has been refused, other than of a manifest, which is only a cache."""
        self._remote, self._keeper = remote, Keeper(remote, objects)
        self._thread_count_max = thread_count_max
        self._lock = threading.Lock()
        self._idle_count_min = min(thread_count_max, READER_COUNT_MAX if objects.cache else 1)
        self._thread_count = self._idle_count = 1
        self._start_thread()

    def _start_thread(self) -> None:
        threading.Thread(target=self._run, name="ultar-remote", daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                ticket = self._remote.take(_IDLE_SECONDS)
            except EOFError:
                return
            if ticket and ticket.kind == Kind.KEEP:
                self._keeper.add(ticket)
                continue
            if ticket:
                self._leave_some_idle()
                self._remote.answer(ticket, self._answer(ticket))
            with self._lock:
                if ticket:
                    self._idle_count += 1
                elif self._idle_count > self._idle_count_min:
                    self._idle_count -= 1
                    self._thread_count -= 1
                    return

    def _leave_some_idle(self) -> None:
        with self._lock:
            self._idle_count -= 1
            room = self._thread_count_max - self._thread_count
            if (count := min(room, self._idle_count_min - self._idle_count)) <= 0:
                return
            self._thread_count += count
            self._idle_count += count
        for _ in range(count):
            try:
                self._start_thread()
            except RuntimeError:
                # Under a limit on threads, slow is better than failed.
                with self._lock:
                    self._thread_count -= 1
                    self._idle_count -= 1

    def _answer(self, ticket: Ticket) -> Answer:
        answer = Answer()
        try:
            is_wanted = functools.partial(self._remote.is_wanted, ticket)
            self._perform(ticket, Errand(answer, is_wanted, is_queued=True))
        except OSError as error:
            answer.error_number, answer.data = (
                error.errno or errno.EIO,
                str(error.strerror).encode(),
            )
        except MemoryError:
            answer.error_number, answer.data = errno.ENOMEM, b"out of memory; lower budget_bytes"
        except BaseException as error:
            # The engine would wait for ever for a ticket without an answer.
            cause = self.objects.settings.scrubbed(f"{type(error).__name__}: {error}")
            answer.error_number, answer.data = errno.EIO, cause.encode()
        return answer

    def _perform(self, ticket: Ticket, errand: Errand) -> None:
        objects, url, answer = self.objects, ticket.url, errand.answer
        if ticket.kind == Kind.READ and is_index(url):
            answer.data = self.indexes.read(url, (ticket.offset, ticket.size), errand)
        elif ticket.kind == Kind.READ:
            parts = list(struct.iter_unpack("QQ", ticket.data)) if objects.cache else []
            answer.data = objects.read(url, (ticket.offset, ticket.size), parts, errand)
            objects.grant(url)
        elif ticket.kind == Kind.STAT:
            if self._is_known_absent(url):
                raise faults.error_of(faults.ABSENT, url)
            version = (self.indexes.look_up if is_index(url) else objects.pin)(url, errand)
            answer.size, answer.stamp = version.size, objects.stamp(url, version)
            if is_index(url):
                return
            objects.grant(url)
            if objects.cache:
                answer.data = objects.cache.describe(objects.cache_id(url, version))
        elif ticket.kind == Kind.LIST:
            answer.data = "".join(f"{name}\0" for name in self._list(url, errand)).encode()
        else:
            self._write(ticket, errand)

    def _list(self, folder: str, errand: Errand) -> list[str]:
        folder = os.path.join(folder, "")
        listed = self.objects.list(folder, errand)
        for name, version in listed.items():
            if is_index(url := folder + name):
                self.indexes.versions[url] = version
            elif shard_of(name):
                self.objects.pins.setdefault(url, version)
        self.hidden[folder] = {name for name in listed if "ultar." in name or ".ultar" in name}
        self.listed.add(folder)
        return list(listed)

    def _is_known_absent(self, url: str) -> bool:
        is_unseen = is_index(url) and url not in self.indexes.versions
        return is_unseen and url.startswith(tuple(self.listed.copy()))

    def _write(self, ticket: Ticket, errand: Errand) -> None:
        self.indexes.versions.pop(ticket.url, None)
        if ticket.kind == Kind.REMOVE:
            self.objects.remove(ticket.url, errand)
            return
        content = ticket.data if ticket.kind == Kind.PUT else os.fsdecode(ticket.data)
        try:
            self.indexes.versions[ticket.url] = self.objects.put(ticket.url, content, errand)
        except PermissionError as error:
            self.was_denied |= not ticket.url.endswith("/ultar.manifest")
            error.strerror = f"it cannot be written: {error.strerror}"
            raise
