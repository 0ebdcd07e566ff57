"""`ultar_indexer_*`."""

import enum
import json
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import WAIT_MS, Texts, bytes_of, check, encode, error_of, own
from ultar_dataloader._native import ffi, lib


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
        keys: bool = False,
        part: tuple[int, int] | None = None,
        queue_depth: int = 64,
    ) -> None:
        texts = Texts()
        options = {
            "inputs": texts.of_list(inputs),
            "meta_rules": texts.of_list(map(encode, meta_rules)),
            "out_dir": texts.of(out_dir or b""),
            "base": texts.of(base),
            "mode": texts.of(mode.encode()),
            "fmt": texts.of(encode(fmt)),
            "group": texts.of(encode(group)),
            "io": texts.of(encode(io)),
            "queue_depth": queue_depth,
            "has_part": part is not None,
            "part_number": part[0] if part else 0,
            "part_count": part[1] if part else 0,
            "salvage": salvage,
            "ignores_manifest": ignores_manifest,
            "keys": keys,
        }
        self._handle = own(lib.ultar_indexer_new(), lib.ultar_indexer_free)
        problem, found = ffi.new("ultar_text *"), ffi.new("ultar_shards *")
        try:
            given = ffi.new("ultar_index_options *", options)
            check(lib.ultar_indexer_start(self._handle, given, problem), problem)
            status = lib.ULTAR_TIMEOUT
            while status == lib.ULTAR_TIMEOUT:
                status = lib.ultar_indexer_wait(self._handle, WAIT_MS, found)
            check(status)
        except BaseException:
            # A traceback would keep the handle alive, and its threads at work.
            ffi.release(self._handle)
            raise

        facts = array("Q")
        facts.frombytes(ffi.buffer(found.facts, found.count * ffi.sizeof("ultar_facts")))
        paths, index_paths = (
            bytes_of(x).split(b"\0")[:-1] for x in (found.paths, found.index_paths)
        )
        self.shards = Shards(paths, index_paths, facts)
        self.outcomes = bytes(ffi.buffer(found.outcomes, found.count))
        self.base = bytes_of(found.base)
        status = lib.ultar_indexer_keys_failure(self._handle, problem)
        self.keys_failure = None if status == lib.ULTAR_OK else error_of(status, problem)

    def report(self, shard_index: int) -> Any:
        text = ffi.new("ultar_text *")
        check(lib.ultar_indexer_report(self._handle, shard_index, text))
        return json.loads(bytes_of(text))
