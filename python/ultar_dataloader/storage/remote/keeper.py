"""`Keeper`: puts into the disk cache what the engine has fetched by itself."""

import contextlib
import struct
import threading
from collections import defaultdict, deque

from ultar_dataloader._core import Answer, Remote, Ticket
from ultar_dataloader.storage.remote.objects import Objects


class Keeper:
    """One thread at a time writes for all, so that the others need not wait, and wake again."""

    def __init__(self, remote: Remote, objects: Objects) -> None:
        self._remote, self._objects = remote, objects
        self._tickets: deque[Ticket] = deque()
        self._writing = threading.Lock()

    def add(self, ticket: Ticket) -> None:
        """The ticket is answered once it is written, by this thread or by another."""
        self._tickets.append(ticket)
        while self._tickets and self._writing.acquire(blocking=False):
            tickets = [self._tickets.popleft() for _ in range(len(self._tickets))]
            # The reads have succeeded, and what the cache lacks is fetched again.
            with contextlib.suppress(Exception):
                self._write(tickets)
            self._writing.release()
            for each in tickets:
                self._remote.answer(each, Answer(fetched_bytes=each.size))

    def _write(self, tickets: list[Ticket]) -> None:
        members: dict[str, list[tuple[int, memoryview]]] = defaultdict(list)
        for _, _, url, offset, size, text in tickets:
            data = memoryview(text)[-size:]
            for start, count in struct.iter_unpack("QQ", text[:-size]):
                if 0 < count <= offset + size - start:
                    members[url].append((start, data[start - offset :][:count]))
        for url, own in members.items():
            self._objects.keep(url, own)
