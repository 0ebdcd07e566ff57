"""`ultar_indexer_*`."""

import enum
import json
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import WAIT_MS, Texts, bytes_of, check, encode, error_of, own
from ultar_dataloader._core.remote import Remote, handle_of
from ultar_dataloader._native import ffi, lib

_TIMEOUT = lib.ULTAR_TIMEOUT


class Outcome(enum.IntEnum):
    INDEXED = lib.ULTAR_OUTCOME_INDEXED
    CURRENT = lib.ULTAR_OUTCOME_CURRENT
    UNREADABLE = lib.ULTAR_OUTCOME_UNREADABLE
    DAMAGED_SHARD = lib.ULTAR_OUTCOME_DAMAGED_SHARD
    UNWRITABLE = lib.ULTAR_OUTCOME_UNWRITABLE
    MISSING_INDEX = lib.ULTAR_OUTCOME_MISSING_INDEX
    STALE_INDEX = lib.ULTAR_OUTCOME_STALE_INDEX
    DAMAGED_INDEX = lib.ULTAR_OUTCOME_DAMAGED_INDEX
    UNAVAILABLE = lib.ULTAR_OUTCOME_UNAVAILABLE


FACT_COUNT = ffi.sizeof("ultar_facts") // 8


class Shard(NamedTuple):
    """Where a shard and its index are, and what that index says of it."""

    path: bytes
    index_path: bytes
    size: int
    row_count: int
    digest: int
    payload_digest: int = 0


class Shards(NamedTuple):
    """Shards as columns, which stay small and quick to pickle for 100,000 of them."""

    paths: list[bytes]
    index_paths: list[bytes]
    facts: "array[int]"
    """Three numbers a shard: its bytes, its rows, and their digest."""
    payload_digests: Sequence[int] = ()
    """One for each shard, which is 0 if it is not known; or none at all."""

    @classmethod
    def of(cls, shards: Iterable[Shard]) -> "Shards":
        every = list(shards)
        return cls(
            [shard.path for shard in every],
            [shard.index_path for shard in every],
            array("Q", [fact for shard in every for fact in shard[2:5]]),
            array("Q", [shard.payload_digest for shard in every]),
        )

    def facts_of(self, shard_index: int) -> "array[int]":
        return self.facts[3 * shard_index : 3 * shard_index + 3]

    def at(self, i: int) -> Shard:
        numbers = [*self.facts_of(i), *self.payload_digests[i : i + 1]]
        return Shard(self.paths[i], self.index_paths[i], *numbers)

    def native_facts(self) -> "array[int]":
        """As an array of `ultar_facts`."""
        native = array("Q", bytes(8 * FACT_COUNT * len(self.paths)))
        for i in range(3):
            native[i::FACT_COUNT] = self.facts[i::3]
        if self.payload_digests:
            native[3::FACT_COUNT] = array("Q", self.payload_digests)
        return native


class Delegated(NamedTuple):
    """What has become of a shard that was indexed elsewhere."""

    outcome: int
    facts: list[int]
    """The first few of `ultar_facts`, or all."""
    report: Any


class IndexerRun:
    """A finished run of the indexer. `base` is the folder that its `out_dir` mirrors.

    `delegate` is given the shards and the base, and has them indexed in the run's place. `on_wait`
    is told now and then how many shards are finished, and of how many; it may raise. Of `group`,
    `meta_rules`, `salvage` and `checksums`, an index keeps each that is None.
    """

    def __init__(
        self,
        inputs: Sequence[bytes],
        *,
        mode: str,
        io: str,
        out_dir: bytes | None = None,
        base: bytes = b"",
        fmt: str = "msgpack",
        group: str | None = None,
        meta_rules: Sequence[str] | None = None,
        salvage: bool | None = None,
        checksums: bool | None = None,
        ignores_manifest: bool = False,
        keys: bool = False,
        part: tuple[int, int] | None = None,
        queue_depth: int = 64,
        is_literal: bool = False,
        keeps_manifests: bool = False,
        remote: Remote | None = None,
        delegate: Callable[[Shards, bytes], Iterable[Delegated]] | None = None,
        on_wait: Callable[[int, int], object] | None = None,
    ) -> None:
        texts = Texts()
        options = {
            "inputs": texts.of_list(inputs),
            "meta_rules": texts.of_list(map(encode, meta_rules or ())),
            "has_meta_rules": meta_rules is not None,
            "out_dir": texts.of(out_dir or b""),
            "base": texts.of(base),
            "mode": texts.of(b"delegate" if delegate else mode.encode()),
            "fmt": texts.of(encode(fmt)),
            "group": texts.of(encode(group or "")),
            "io": texts.of(encode(io)),
            "queue_depth": queue_depth,
            "has_part": part is not None,
            "part_number": part[0] if part else 0,
            "part_count": part[1] if part else 0,
            "salvage": -1 if salvage is None else bool(salvage),
            "checksums": -1 if checksums is None else bool(checksums),
            "ignores_manifest": ignores_manifest,
            "keys": keys,
            "is_literal": is_literal,
            "keeps_manifests": keeps_manifests,
            "remote": handle_of(remote),
        }
        self._handle = own(lib.ultar_indexer_new(), lib.ultar_indexer_free, needs=remote)
        self._reports: dict[bytes, Any] = {}
        problem, found = ffi.new("ultar_text *"), ffi.new("ultar_shards *")
        try:
            given = ffi.new("ultar_index_options *", options)
            check(lib.ultar_indexer_start(self._handle, given, problem), problem)
            if delegate:
                self._delegate(delegate)
            total = ffi.new("size_t *")
            while (status := lib.ultar_indexer_wait(self._handle, WAIT_MS, found)) == _TIMEOUT:
                if on_wait:
                    on_wait(lib.ultar_indexer_progress(self._handle, total), total[0])
            check(status)
        except BaseException:
            # A traceback would keep the handle alive, and its threads at work.
            if remote and keys:
                remote.close()  # Nothing else ends a key index's wait for its requests.
            ffi.release(self._handle)
            raise

        self.shards = _shards_of(found)
        self.may_be_cut = _native_facts(found)[4::FACT_COUNT]
        self.outcomes = bytes(ffi.buffer(found.outcomes, found.count))
        self.base = bytes_of(found.base)
        check(lib.ultar_indexer_warnings(self._handle, problem))
        self.warnings = bytes_of(problem).decode(errors="replace").split("\0")[:-1]
        """About the inputs, as against any one shard."""
        status = lib.ultar_indexer_keys_failure(self._handle, problem)
        self.keys_failure = None if status == lib.ULTAR_OK else error_of(status, problem)

    def report(self, shard_index: int) -> Any:
        if delegated := self._reports.get(self.shards.paths[shard_index]):
            return delegated
        text = ffi.new("ultar_text *")
        check(lib.ultar_indexer_report(self._handle, shard_index, text))
        return json.loads(bytes_of(text))

    def as_delegated(self, i: int) -> Delegated:
        facts = [*self.shards.at(i)[2:], self.may_be_cut[i]]
        return Delegated(self.outcomes[i], facts, self.report(i))

    def _delegate(self, delegate: Callable[[Shards, bytes], Iterable[Delegated]]) -> None:
        found = ffi.new("ultar_shards *")
        check(lib.ultar_indexer_pending(self._handle, found))
        pending = _shards_of(found)
        for i, (outcome, facts, report) in enumerate(delegate(pending, bytes_of(found.base))):
            check(lib.ultar_indexer_post(self._handle, i, outcome, ffi.new("ultar_facts *", facts)))
            self._reports[pending.paths[i]] = report


def _native_facts(found: Any) -> "array[int]":
    return array("Q", ffi.buffer(found.facts, 8 * FACT_COUNT * found.count)[:])


def _shards_of(found: Any) -> Shards:
    native, facts = _native_facts(found), array("Q", bytes(24 * found.count))
    for i in range(3):
        facts[i::3] = native[i::FACT_COUNT]
    paths, index_paths = (bytes_of(x).split(b"\0")[:-1] for x in (found.paths, found.index_paths))
    return Shards(paths, index_paths, facts, native[3::FACT_COUNT])
