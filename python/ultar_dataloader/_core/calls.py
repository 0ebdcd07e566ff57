"""What all wrappers share: texts, the ownership of handles, and statuses as exceptions."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ultar_dataloader._native import ffi, lib
from ultar_dataloader.errors import (
    DamagedIndexError,
    DamagedShardError,
    DataError,
    StaleIndexError,
    UnavailableError,
)

WAIT_MS = 50
"""Waits are cut into short calls, between which Python can raise KeyboardInterrupt."""

_needed: dict[object, object] = {}
"""What handles point to. Were they its only holders, a collection could free it before them."""

_interruptions: list[BaseException] = []
"""What a signal's handler has raised within a call of the engine, until that call has returned."""

os.register_at_fork(after_in_child=_interruptions.clear)

ERRORS: dict[int, type[Exception]] = {
    lib.ULTAR_OUT_OF_MEMORY: MemoryError,
    lib.ULTAR_UNAVAILABLE: UnavailableError,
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


class Problem(NamedTuple):
    """As ultar.h describes it."""

    message: str
    cause: str = ""
    remedy: str = ""
    offset: str = ""
    path: str = ""
    errno: str = ""

    @classmethod
    def of(cls, text: bytes) -> "Problem":
        parts = text.split(b"\0", 5)
        return cls(*(x.decode(errors="replace") for x in parts[:4]), *map(os.fsdecode, parts[4:]))

    def as_error(self, kind: type[Exception], message: str = "") -> Exception:
        error = kind(message or self.message)
        if isinstance(error, DataError):
            offset = int(self.offset) if self.offset else None
            error._with(path=self.path, offset=offset, cause=self.cause, remedy=self.remedy)
            error._errno = int(self.errno) if self.errno else None
        elif isinstance(error, UnavailableError):
            error.path, error.cause, error.remedy = self.path or None, self.cause, self.remedy
        elif isinstance(error, InvalidError):
            error.problem = self
        return error


class InvalidError(ValueError):
    """The engine refuses an argument."""

    problem = Problem("")


def error_of(status: int, problem: Any = None) -> Exception:
    if status == lib.ULTAR_OUT_OF_MEMORY:
        return MemoryError("out of memory; if rows are being read, lower budget_bytes")
    text = (problem and bytes_of(problem)) or b"a count or position is out of range"
    return Problem.of(text).as_error(ERRORS.get(status, InvalidError))


@functools.cache
def handle_signals_in_waits() -> None:
    """Have the engine call into Python while it waits for a server. Any call runs the handlers."""

    def keep(kind: object, error: BaseException, traceback: object) -> None:
        _interruptions.append(error)

    @ffi.def_extern(error=True, onerror=keep)  # type: ignore[untyped-decorator]
    def is_interrupted() -> bool:
        return bool(_interruptions)

    lib.ultar_set_interrupt_check(lib.is_interrupted)


def raise_interruption() -> None:
    """It must follow each call that may wait for a server, as it does in `check`."""
    if _interruptions and threading.current_thread() is threading.main_thread():
        error = _interruptions[0]
        _interruptions.clear()
        raise error


def check(status: int, problem: Any = None) -> None:
    if _interruptions:
        raise_interruption()
    if status != lib.ULTAR_OK:
        raise error_of(status, problem)


def take_text(text: Any) -> bytes:
    """Copy and free a text that is the caller's."""
    try:
        return bytes_of(text)
    finally:
        lib.ultar_text_free(text[0])


def call_for_text(function: Any, *arguments: Any) -> bytes:
    """Call a function whose last argument gets the result or the problem, which is ours."""
    text = ffi.new("ultar_text *")
    try:
        check(function(*arguments, text), text)
    finally:
        result = take_text(text)
    return result


def items_of(data: bytes) -> list[bytes]:
    return data.split(b"\0")[:-1]
