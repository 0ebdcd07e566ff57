"""The one module that uses ultar.h. It wraps handles and turns statuses into exceptions.

Waits are cut into short calls, between which Python can raise KeyboardInterrupt.
"""

import enum
import json
import os
import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ultar_dataloader import _native
from ultar_dataloader._native import Entries, Rows, ffi, lib
from ultar_dataloader.errors import (
    DamagedIndexError,
    DamagedShardError,
    StaleIndexError,
    UltarError,
)

__all__ = ["Entries", "Rows"]

LIBRARY_PATH = _native.__file__

_WAIT_MS = 50

ERRORS: dict[int, type[Exception]] = {
    lib.ULTAR_OUT_OF_MEMORY: MemoryError,
    lib.ULTAR_UNAVAILABLE: UltarError,
    lib.ULTAR_DAMAGED_SHARD: DamagedShardError,
    lib.ULTAR_DAMAGED_INDEX: DamagedIndexError,
    lib.ULTAR_STALE_INDEX: StaleIndexError,
}
"""By status. An invalid argument is the caller's to name."""


class Outcome(enum.IntEnum):
    INDEXED = lib.ULTAR_OUTCOME_INDEXED
    CURRENT = lib.ULTAR_OUTCOME_CURRENT
    UNREADABLE = lib.ULTAR_OUTCOME_UNREADABLE
    DAMAGED_SHARD = lib.ULTAR_OUTCOME_DAMAGED_SHARD
    UNWRITABLE = lib.ULTAR_OUTCOME_UNWRITABLE
    MISSING_INDEX = lib.ULTAR_OUTCOME_MISSING_INDEX
    STALE_INDEX = lib.ULTAR_OUTCOME_STALE_INDEX
    DAMAGED_INDEX = lib.ULTAR_OUTCOME_DAMAGED_INDEX


class Shards(NamedTuple):
    """Shards as columns, which stay small and quick to pickle for 100,000 of them."""

    paths: list[bytes]
    index_paths: list[bytes]
    facts: "array[int]"
    """Three numbers a shard: its bytes, its rows, and their digest."""


class IndexerRun:
    """A finished run of the indexer. `base` is the folder that its `out_dir` mirrors."""

    def __init__(
        self,
        inputs: Sequence[bytes],
        *,
        mode: str,
        io: str,
        out_dir: bytes | None = None,
        base: bytes = b"",
        fmt: str = "msgpack",
        group: str = "key",
        meta_rules: Sequence[str] = (),
        salvage: bool = False,
        ignores_manifest: bool = False,
        part: tuple[int, int] | None = None,
        queue_depth: int = 64,
    ) -> None:
        texts = _Texts()
        options = {
            "inputs": texts.of_list(inputs),
            "meta_rules": texts.of_list(map(_encode, meta_rules)),
            "out_dir": texts.of(out_dir or b""),
            "base": texts.of(base),
            "mode": texts.of(mode.encode()),
            "fmt": texts.of(_encode(fmt)),
            "group": texts.of(_encode(group)),
            "io": texts.of(_encode(io)),
            "queue_depth": queue_depth,
            "has_part": part is not None,
            "part_number": part[0] if part else 0,
            "part_count": part[1] if part else 0,
            "salvage": salvage,
            "ignores_manifest": ignores_manifest,
        }
        self._handle = _own(lib.ultar_indexer_new(), lib.ultar_indexer_free)
        problem, found = ffi.new("ultar_text *"), ffi.new("ultar_shards *")
        try:
            given = ffi.new("ultar_index_options *", options)
            _check(lib.ultar_indexer_start(self._handle, given, problem), problem)
            status = lib.ULTAR_TIMEOUT
            while status == lib.ULTAR_TIMEOUT:
                status = lib.ultar_indexer_wait(self._handle, _WAIT_MS, found)
            _check(status)
        except BaseException:
            # A traceback would keep the handle alive, and its threads at work.
            ffi.release(self._handle)
            raise

        facts = array("Q")
        facts.frombytes(ffi.buffer(found.facts, found.count * ffi.sizeof("ultar_facts")))
        paths, index_paths = (_bytes(x).split(b"\0")[:-1] for x in (found.paths, found.index_paths))
        self.shards = Shards(paths, index_paths, facts)
        self.outcomes = bytes(ffi.buffer(found.outcomes, found.count))
        self.base = _bytes(found.base)

    def report(self, shard_index: int) -> Any:
        text = ffi.new("ultar_text *")
        _check(lib.ultar_indexer_report(self._handle, shard_index, text))
        return json.loads(_bytes(text))


class Catalog:
    """The shards of one dataset or several, each with the fields to read of it."""

    def __init__(self, parts: Iterable[tuple[Shards, Iterable[str] | None]]) -> None:
        # It is plain memory, so a forked child may go on using it.
        self.handle = _own(lib.ultar_catalog_new(), lib.ultar_catalog_free)
        for shards, fields in parts:
            texts = _Texts()
            given = {
                "count": len(shards.paths),
                "paths": texts.of_list(shards.paths),
                "index_paths": texts.of_list(shards.index_paths),
                "facts": (facts := ffi.from_buffer("ultar_facts[]", shards.facts)),
            }
            names = ffi.NULL
            if fields is not None:
                names = ffi.new("ultar_text *", texts.of_list(map(_encode, fields)))
            _check(lib.ultar_catalog_add(self.handle, ffi.new("ultar_shards *", given), names))
            ffi.release(facts)


class Loader:
    """The read engine. `rows` gives the rows of the batch that `advance` has loaded."""

    def __init__(
        self,
        catalog: Catalog | None,
        maker: type | Callable[[int], dict[str, Any]],
        *,
        io: str,
        budget_bytes: int,
        thread_count: int,
        bypasses_cache: bool = False,
    ) -> None:
        texts, made, problem = _Texts(), ffi.new("ultar_loader **"), ffi.new("ultar_text *")
        shards = catalog.handle if catalog else ffi.NULL
        backend = texts.of(_encode(io))
        _check(
            lib.ultar_loader_new(
                shards, backend, budget_bytes, thread_count, bypasses_cache, made, problem
            ),
            problem,
        )
        self._handle = _own(made[0], lib.ultar_loader_free, needs=catalog)
        self._process_id = os.getpid()
        # Another thread may close the loader while one waits in it.
        self._lock = threading.RLock()
        self._batch = ffi.new("ultar_batch *")
        self._batch_address = int(ffi.cast("uintptr_t", self._batch))
        self.rows = Rows(maker)
        self.row_count = 0
        """Of the loaded batch."""

    def __del__(self) -> None:
        # An iterator may outlive us, and must not outlive the batch.
        if hasattr(self, "rows"):
            self.rows.load(0)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the loader's. It then has none of its threads."""
        return os.getpid() != self._process_id

    def push(self, row_numbers: "array[int]", *, together: bool = False) -> None:
        numbers = ffi.from_buffer("uint64_t[]", row_numbers)
        with self._lock:
            _check(lib.ultar_loader_push(self._handle, numbers, len(row_numbers), together))

    def advance(self) -> bool:
        """Wait for the next batch. False after a script's last, and once closed."""
        status = lib.ULTAR_TIMEOUT
        while status == lib.ULTAR_TIMEOUT:
            with self._lock:
                self._unload()
                status = lib.ultar_loader_next(self._handle, _WAIT_MS, self._batch)
                if status == lib.ULTAR_OK:
                    self.row_count = self._batch.row_count
                    self.rows.load(self._batch_address)
                    return True
        if status != lib.ULTAR_END:
            _check(status)
        return False

    def failure(self) -> tuple[Exception, str] | None:
        """If `rows` stands at a row that could not be read, the error and the row's key."""
        with self._lock:
            if self.rows.index >= self.row_count or not self._batch.rows[self.rows.index].failure:
                return None
            row, message = self._batch.rows[self.rows.index], ffi.new("ultar_text *")
            status = lib.ultar_loader_failure(self._handle, self.rows.index, message)
            key = ffi.unpack(self._batch.text + row.key_offset, row.key_bytes)
            return _error(status, message), key.decode(errors="surrogateescape")

    def stats(self) -> dict[str, int]:
        with self._lock:
            stats = lib.ultar_loader_stats(self._handle)
        return {
            "requests": stats.read_count,
            "bytes_fetched": stats.read_bytes,
            "bytes_used": stats.used_bytes,
        }

    def new_script(self, *, first: int, step: int) -> int:
        """Return the address of the `ultar_script`, which lives as long as this object."""
        made, problem = ffi.new("ultar_script **"), ffi.new("ultar_text *")
        _check(lib.ultar_script_new(self._handle, first, step, made, problem), problem)
        return int(ffi.cast("uintptr_t", made[0]))

    def close(self) -> None:
        if self.is_inherited:
            self._unload()
            return
        with self._lock:
            self._unload()
            lib.ultar_loader_stop(self._handle)

    def _unload(self) -> None:
        self.rows.load(0)
        self.row_count = 0


def complete_script(address: int) -> int:
    """Tell the consumer that no more rows will come; return how many the script has finished."""
    return int(lib.ultar_script_complete(ffi.cast("ultar_script *", address)))


def header() -> bytes:
    return _bytes(lib.ultar_header())


class Order(NamedTuple):
    """`ultar_order`."""

    row_count: int
    seed: int
    shuffle: int = lib.ULTAR_SHUFFLE_NONE
    run_rows: int = 1
    lane_count: int = 1
    lane_runs: int = 1


SHUFFLES = {
    False: lib.ULTAR_SHUFFLE_NONE,
    True: lib.ULTAR_SHUFFLE_ROWS,
    "blocks": lib.ULTAR_SHUFFLE_BLOCKS,
}


class Source(NamedTuple):
    """`ultar_source`."""

    order: Order
    first_row: int = 0
    place: int = 0
    weight: int = 1


class Blend:
    """Maps positions to the rows of one source, or of several in proportion."""

    def __init__(self, sources: Sequence[Source], seed: int) -> None:
        self._arguments = (ffi.new("ultar_source[]", list(sources)), len(sources), seed)

    def rows(self, positions: range) -> "array[int]":
        rows = array("Q", bytes(8 * len(positions)))
        view = ffi.from_buffer("uint64_t[]", rows)
        first, step = positions.start, positions.step
        _check(lib.ultar_blend_rows(*self._arguments, first, step, view, len(rows)))
        ffi.release(view)
        return rows

    def places(self, position: int) -> list[int]:
        places = ffi.new("uint64_t[]", self._arguments[1])
        _check(lib.ultar_blend_places(*self._arguments, position, places))
        return list(places)


class _Texts:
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


def _own(handle: Any, free: Callable[[Any], None], *, needs: object = None) -> Any:
    """Free `handle` with its last reference, but not in a fork, which lacks its threads."""
    if not handle:
        raise MemoryError
    get_process_id, owner_id = os.getpid, os.getpid()

    def release(handle: Any, _kept_alive: object = needs) -> None:
        if get_process_id() == owner_id:
            free(handle)

    return ffi.gc(handle, release)


def _encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a string, not {text!r}")
    return text.encode(errors="surrogateescape")


def _bytes(text: Any) -> bytes:
    return bytes(ffi.buffer(text.data, text.size)) if text.size else b""


def _error(status: int, problem: Any = None) -> Exception:
    message = _bytes(problem).decode(errors="replace") if problem else ""
    if status == lib.ULTAR_OUT_OF_MEMORY:
        return MemoryError("out of memory; if rows are being read, lower budget_bytes")
    return ERRORS.get(status, ValueError)(message or "a count or position is out of range")


def _check(status: int, problem: Any = None) -> None:
    if status != lib.ULTAR_OK:
        raise _error(status, problem)
