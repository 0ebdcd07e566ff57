"""`ultar_remote_*`."""

import enum
import errno
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import (
    Texts,
    handle_signals_in_waits,
    own,
    raise_interruption,
    take_text,
)
from ultar_dataloader._native import ffi, lib

_new_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


class Kind(enum.IntEnum):
    STAT = lib.ULTAR_TICKET_STAT
    READ = lib.ULTAR_TICKET_READ
    PUT = lib.ULTAR_TICKET_PUT
    UPLOAD = lib.ULTAR_TICKET_UPLOAD
    LIST = lib.ULTAR_TICKET_LIST
    REMOVE = lib.ULTAR_TICKET_REMOVE
    KEEP = lib.ULTAR_TICKET_KEEP


class Ticket(NamedTuple):
    """`ultar_ticket`."""

    id: int
    kind: int
    url: str
    offset: int
    size: int
    data: bytes


@dataclass(slots=True)
class Answer:
    """`ultar_answer`, with its data. It is filled in as the work goes on."""

    data: Any = b""
    error_number: int = 0
    size: int = 0
    stamp: int = 0
    request_count: int = 0
    fetched_bytes: int = 0
    hit_count: int = 0


class Remote:
    """The engine's queue of operations on URLs. Any thread may use it."""

    def __init__(self) -> None:
        self.handle = own(lib.ultar_remote_new(), lib.ultar_remote_free)

    def take(self, seconds: float) -> Ticket | None:
        """Wait for a ticket. Raises `EOFError` once the remote is closed."""
        taken = ffi.new("ultar_ticket *")
        status = lib.ultar_remote_take(self.handle, int(1000 * seconds), taken)
        if status == lib.ULTAR_STOPPED:
            raise EOFError
        if status == lib.ULTAR_TIMEOUT:
            return None
        text, url_bytes = take_text(ffi.addressof(taken, "text")), taken.url_bytes
        url = text[:url_bytes].decode(errors="surrogateescape")
        return Ticket(taken.id, taken.kind, url, taken.offset, taken.size, text[url_bytes:])

    def is_wanted(self, ticket: Ticket) -> bool:
        return bool(lib.ultar_remote_is_wanted(self.handle, ticket.id))

    def answer(self, ticket: Ticket, answer: Answer) -> None:
        cost = answer.request_count, answer.fetched_bytes, answer.hit_count
        given = ffi.new("ultar_answer *", (answer.error_number, answer.size, answer.stamp, cost))
        data = ffi.from_buffer(answer.data)
        lib.ultar_remote_answer(self.handle, ticket.id, given, data, len(data))

    def connect(
        self,
        library_path: str,
        options: Mapping[int, int | str | None],
        *,
        silence_seconds: float,
        transfer_count: int,
    ) -> None:
        """Give it libcurl, and the options for all requests."""
        handle_signals_in_waits()
        given = [
            (option, x, ffi.NULL)
            if isinstance(x, int)
            else (option, 0, ffi.NULL if x is None else ffi.new("char[]", os.fsencode(x)))
            for option, x in options.items()
        ]
        limits = round(1000 * silence_seconds), transfer_count
        path = os.fsencode(library_path)
        if lib.ultar_remote_connect(self.handle, path, given, len(given), *limits):
            raise ValueError("libcurl refuses an option; check storage_options=, or upgrade pycurl")

    def get(
        self, request: Sequence[bytes], span: tuple[int, int] | None, body_bytes_max: int
    ) -> tuple[int, int, bytes, memoryview]:
        """Make one GET. Return libcurl's code, the status, the head and the body."""
        texts, reply = Texts(), _new_uncleared("ultar_reply *")
        body = _new_uncleared("char[]", body_bytes_max)
        status = lib.ultar_remote_get(
            self.handle, texts.of_list(request), span or ffi.NULL, body, len(body), reply
        )
        raise_interruption()
        if status == lib.ULTAR_STOPPED:
            raise OSError(errno.ECANCELED, "the request was cancelled")
        if status != lib.ULTAR_OK:
            raise OSError(errno.EMFILE, "too many files or threads are open; see ulimit -n and -u")
        head = ffi.unpack(reply.head, reply.head_bytes)
        assert isinstance(head, bytes)
        return reply.code, reply.status, head, memoryview(ffi.buffer(body))[: reply.body_bytes]

    def grant(
        self, url: str, request: Sequence[bytes], *, size: int, tag: str, seconds: float
    ) -> None:
        texts = Texts()
        route = texts.of(os.fsencode(url)), texts.of_list(request), texts.of(os.fsencode(tag))
        lib.ultar_remote_grant(self.handle, *route, size, round(1000 * seconds))

    def set_cost(self, request_bytes: int) -> None:
        lib.ultar_remote_set_cost(self.handle, request_bytes)

    def reset(self) -> None:
        """Call it in a forked child, before anything else."""
        lib.ultar_remote_reset(self.handle)

    def close(self) -> None:
        lib.ultar_remote_close(self.handle)


def handle_of(remote: Remote | None) -> Any:
    return remote.handle if remote else ffi.NULL


def read_cached(
    folder: str, object_id: bytes, ranges: Sequence[tuple[int, int]]
) -> list[memoryview | None]:
    """What the member cache has in that folder, for each offset and size of an object."""
    ends = list(itertools.accumulate(size for _, size in ranges))
    data, hits = memoryview(bytearray(ends[-1] if ends else 0)), ffi.new("bool[]", len(ranges))
    parts = ffi.new("uint64_t[]", list(itertools.chain.from_iterable(ranges)))
    texts = Texts()
    description = texts.of(object_id + os.fsencode(folder))
    lib.ultar_cache_read(description, parts, len(ranges), ffi.from_buffer(data), hits)
    spans = itertools.pairwise([0, *ends])
    return [data[start:end] if hit else None for hit, (start, end) in zip(hits, spans, strict=True)]
