"""`ultar_catalog_*`, `ultar_loader_*` and the host's side of `ultar_script_*`."""

import enum
import functools
import os
import sys
import threading
import weakref
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import WAIT_MS, Texts, bytes_of, check, encode, error_of, own
from ultar_dataloader._core.remote import Remote, handle_of
from ultar_dataloader._core.shards import Shards
from ultar_dataloader._native import Rows, ffi, lib

JOINED = 1 << 62
CONTINUES = 1 << 63
"""The flags of a row number, as `ultar_loader_push` describes them."""

_loaders: "weakref.WeakSet[Loader]" = weakref.WeakSet()


def slice_flags(
    *, column: int = 0, item_bytes: int = 0, opens_document: Any = 0, skips_headers: bool = False
) -> Any:
    """The last four fields of `ultar_slice` as one number, or an array of such."""
    return opens_document * 2**16 + (column | item_bytes << 8 | skips_headers << 24)


class Caching(enum.IntEnum):
    """`ultar_caching`."""

    KEEP = lib.ULTAR_CACHING_KEEP
    BYPASS = lib.ULTAR_CACHING_BYPASS
    BYPASS_REMOTE = lib.ULTAR_CACHING_BYPASS_REMOTE


class CatalogPart(NamedTuple):
    shards: Shards
    fields: Iterable[str] | None
    renames: Iterable[tuple[str, str]]
    has_own_keys: bool
    is_sliced: bool
    packs: bytes
    remote: Remote | None


class Catalog:
    """The shards of one dataset or several. `keeps` lives as long as anything reads through it."""

    def __init__(self, parts: Iterable[CatalogPart], *, keeps: object) -> None:
        # It is plain memory, so a forked child may go on using it.
        self.handle = own(lib.ultar_catalog_new(), lib.ultar_catalog_free, needs=keeps)
        for shards, fields, renames, has_own_keys, is_sliced, packs, remote in parts:
            texts = Texts()
            given = {
                "count": len(shards.paths),
                "paths": texts.of_list(shards.paths),
                "index_paths": texts.of_list(shards.index_paths),
                "facts": (facts := ffi.from_buffer("ultar_facts[]", shards.native_facts())),
            }
            names = ffi.NULL
            if fields is not None:
                names = ffi.new("ultar_text *", texts.of_list(map(encode, fields)))
            added = ffi.new("ultar_shards *", given)
            pairs = texts.of_list(encode(name) for pair in renames for name in pair)
            rest = pairs, has_own_keys, is_sliced, texts.of(packs), handle_of(remote)
            check(lib.ultar_catalog_add(self.handle, added, names, *rest))
            ffi.release(facts)


class Loader:
    """The read engine. `rows` gives the rows of the batch that `advance` has loaded.

    `remote` is for a script's URLs. A loader that is dropped adds its counts to all `totals`.
    """

    def __init__(
        self,
        catalog: Catalog | None,
        maker: type | Callable[[int], dict[str, Any]],
        *,
        io: str,
        budget_bytes: int,
        thread_count: int,
        is_shuffled: bool = False,
        caching: Caching = Caching.KEEP,
        remote: Remote | None = None,
        totals: Sequence[Counter[str]] = (),
    ) -> None:
        texts, made, problem = Texts(), ffi.new("ultar_loader **"), ffi.new("ultar_text *")
        shards = catalog.handle if catalog else ffi.NULL
        backend = texts.of(encode(io))
        settings = (budget_bytes, thread_count, is_shuffled, caching)
        check(lib.ultar_loader_new(shards, backend, *settings, made, problem), problem)
        # The engine writes into these until it has stopped.
        self._destinations: dict[int, bytes] = {}
        self._handle = own(
            made[0], _counting_free(totals), needs=(catalog, remote, self._destinations)
        )
        self._address = int(ffi.cast("uintptr_t", made[0]))
        self._remote = remote
        if thread_count > 0:
            _keep_freed_memory()
        self._process_id = os.getpid()
        # Another thread may close the loader while one waits in it.
        self._lock = threading.RLock()
        self._batch = ffi.new("ultar_batch *")
        self._batch_address = int(ffi.cast("uintptr_t", self._batch))
        self.rows = Rows(maker, self._destinations)
        self.row_count = 0
        """Of the loaded batch."""
        self.offers_destinations = thread_count > 0
        """Whether to read ahead into `bytes`, which is of no use if rows go into columns."""
        _loaders.add(self)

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
            check(lib.ultar_loader_push(self._handle, numbers, len(row_numbers), together))

    def push_slices(self, slices: Any) -> None:
        """A buffer of 64-bit numbers, four for each slice. `slice_flags` gives the last."""
        items = ffi.from_buffer("ultar_slice[]", slices)
        with self._lock:
            check(lib.ultar_loader_push_slices(self._handle, items, len(items)))

    def read_row(self, parts: "array[int]") -> dict[str, Any] | None:
        """For a loader without threads that does nothing else. None if another thread is in it.

        After an error, it must not be used again.
        """
        outcome = self.rows.try_row(self._address, self._batch_address, parts)
        if not isinstance(outcome, int):
            return outcome
        if outcome == lib.ULTAR_TIMEOUT:
            self.advance()
        else:
            check(outcome)
            self._load()
        if failure := self.failure():
            raise failure[0]
        sample: dict[str, Any] = next(self.rows)
        self.rows.is_taken = False
        return sample

    def advance(self) -> bool:
        """Wait for the next batch. False after a script's last, and once closed."""
        status = lib.ULTAR_TIMEOUT
        while status == lib.ULTAR_TIMEOUT:
            with self._lock:
                self._unload()
                if self.offers_destinations:
                    self.rows.offer_destinations(self._address)
                status = lib.ultar_loader_next(self._handle, WAIT_MS, self._batch)
                if status == lib.ULTAR_OK:
                    self._load()
                    return True
        if status != lib.ULTAR_END:
            check(status)
        return False

    def failure(self) -> tuple[Exception, str] | None:
        """If `rows` stands at a row that could not be read, the error and the row's key."""
        with self._lock:
            if self.rows.index >= self.row_count or not self._batch.rows[self.rows.index].failure:
                return None
            row, message = self._batch.rows[self.rows.index], ffi.new("ultar_text *")
            status = lib.ultar_loader_failure(self._handle, self.rows.index, message)
            key = ffi.unpack(self._batch.text + row.key_offset, row.key_bytes)
            return error_of(status, message), key.decode(errors="surrogateescape")

    def stats(self) -> dict[str, int]:
        return _stats_of(self._handle)

    def wanted_ahead_count(self) -> int:
        """How many rows it would like to be pushed ahead, to read its indexes less often."""
        return int(lib.ultar_loader_stats(self._handle).wanted_ahead_count)

    def new_script(self, *, first: int, step: int) -> int:
        """Return the address of the `ultar_script`, which lives as long as this object."""
        made, problem = ffi.new("ultar_script **"), ffi.new("ultar_text *")
        remote = handle_of(self._remote)
        check(lib.ultar_script_new(self._handle, remote, first, step, made, problem), problem)
        return int(ffi.cast("uintptr_t", made[0]))

    def close(self) -> None:
        if self.is_inherited:
            self._unload()
            return
        with self._lock:
            self._unload()
            lib.ultar_loader_stop(self._handle)
            self._destinations.clear()

    def _load(self) -> None:
        self.row_count = self._batch.row_count
        self.rows.load(self._batch_address)

    def _unload(self) -> None:
        self.rows.load(0)
        self.row_count = 0


def _unload_inherited() -> None:
    """A forked child does not get the memory that batches were read into."""
    for loader in _loaders:
        loader.close()


os.register_at_fork(after_in_child=_unload_inherited)


@functools.cache
def _keep_freed_memory() -> None:
    """Have glibc keep some freed memory, since fresh pages cost as much as reading into them.

    It keeps twice the largest block that it has unmapped. This one is never touched.
    """
    bytes(8 << 20)


def _stats_of(handle: Any) -> dict[str, int]:
    stats = lib.ultar_loader_stats(handle)
    return {
        "requests": stats.cost.request_count,
        "bytes_fetched": stats.cost.fetched_bytes,
        "bytes_used": stats.used_bytes,
        "cache_hits": stats.cost.hit_count,
        "index_requests": stats.index_request_count,
    }


def _counting_free(totals: Sequence[Counter[str]]) -> Callable[[Any], None]:
    """In a collection the handle may go before its `Loader`, so it is counted as it is freed."""
    # As Python exits, this module's names may be gone already.
    is_finalizing, free = sys.is_finalizing, lib.ultar_loader_free

    def count_and_free(handle: Any) -> None:
        for counter in () if is_finalizing() else totals:
            counter.update(_stats_of(handle))
        free(handle)

    return count_and_free


def complete_script(address: int) -> int:
    """Tell the consumer that no more rows will come; return how many the script has finished."""
    return int(lib.ultar_script_complete(ffi.cast("ultar_script *", address)))


def header() -> bytes:
    return bytes_of(lib.ultar_header())
