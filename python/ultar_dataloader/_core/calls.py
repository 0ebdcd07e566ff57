"""What all wrappers share: texts, the ownership of handles, and statuses as exceptions."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from ultar_dataloader._native import ffi, lib
from ultar_dataloader.errors import (
    DamagedIndexError,
    DamagedShardError,
    StaleIndexError,
    UltarError,
)

WAIT_MS = 50
"""Waits are cut into short calls, between which Python can raise KeyboardInterrupt."""

_needed: dict[object, object] = {}
"""What handles point to. Were they its only holders, a collection could free it before them."""

ERRORS: dict[int, type[Exception]] = {
    lib.ULTAR_OUT_OF_MEMORY: MemoryError,
    lib.ULTAR_UNAVAILABLE: UltarError,
    lib.ULTAR_DAMAGED_SHARD: DamagedShardError,
    lib.ULTAR_DAMAGED_INDEX: DamagedIndexError,
    lib.ULTAR_STALE_INDEX: StaleIndexError,
}
"""By status. An invalid argument is the caller's to name."""


class Texts:
    """Makes `ultar_text`s, whose bytes stay alive as long as this object."""

    def __init__(self) -> None:
        self._buffers: list[Any] = []

    def of(self, data: bytes) -> tuple[Any, int]:
        self._buffers.append(ffi.from_buffer(data))
        return self._buffers[-1], len(data)

    def of_list(self, items: Iterable[bytes]) -> tuple[Any, int]:
        ended = [*items, b""]
        data = b"\0".join(ended)
        if data.count(0) != len(ended) - 1:
            raise ValueError("a path, field or rule cannot hold a NUL byte")
        return self.of(data)


def own(handle: Any, free: Callable[[Any], None], *, needs: object = None) -> Any:
    """Free `handle` with its last reference, but not in a fork, which lacks its threads."""
    if not handle:
        raise MemoryError
    get_process_id, owner_id, needed, token = os.getpid, os.getpid(), _needed, object()
    needed[token] = needs

    def release(handle: Any) -> None:
        if get_process_id() == owner_id:
            free(handle)
        del needed[token]

    return ffi.gc(handle, release)


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a string, not {text!r}")
    return text.encode(errors="surrogateescape")


def bytes_of(text: Any) -> bytes:
    return bytes(ffi.buffer(text.data, text.size)) if text.size else b""


def error_of(status: int, problem: Any = None) -> Exception:
    message = bytes_of(problem).decode(errors="replace") if problem else ""
    if status == lib.ULTAR_OUT_OF_MEMORY:
        return MemoryError("out of memory; if rows are being read, lower budget_bytes")
    return ERRORS.get(status, ValueError)(message or "a count or position is out of range")


def check(status: int, problem: Any = None) -> None:
    if status != lib.ULTAR_OK:
        raise error_of(status, problem)


def take_text(text: Any) -> bytes:
    """Copy and free a text that is the caller's."""
    try:
        return bytes_of(text)
    finally:
        lib.ultar_text_free(text[0])
