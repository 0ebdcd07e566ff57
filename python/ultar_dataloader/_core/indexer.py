"""`ultar_indexer_*`."""

import enum
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import (
    WAIT_MS,
    Problem,
    Texts,
    bytes_of,
    call_for_text,
    check,
    encode,
    error_of,
    items_of,
    own,
    raise_interruption,
)
from ultar_dataloader._core.remote import Remote, handle_of
from ultar_dataloader._core.shards import Shard, Shards, fact_column, shards_of
from ultar_dataloader._native import ffi, lib
from ultar_dataloader.util.wording import text_of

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


USABLE = bytes([Outcome.INDEXED, Outcome.CURRENT])
"""The outcomes after which a shard can be read."""


class IndexShape(NamedTuple):
    """What an index holds. Of these, an index that exists keeps each that is None."""

    fmt: str = "msgpack"
    group: str | None = None
    meta_rules: tuple[str, ...] | None = None
    salvage: bool | None = None
    checksums: bool | None = None
    key_rule: str | None = None


class RunOptions(NamedTuple):
    """As `ultar_index_options` describes them."""

    mode: str = "inspect"
    io: str = "auto"
    shape: IndexShape = IndexShape()
    out_dir: bytes | None = None
    base: bytes = b""
    keys: bool = False
    part: tuple[int, int] | None = None
    queue_depth: int = 64
    ignores_manifest: bool = False
    is_literal: bool = False
    keeps_manifests: bool = False


class ShardFailure(NamedTuple):
    outcome: int
    problem: Problem


class Delegated(NamedTuple):
    """What has become of a shard that was indexed elsewhere."""

    outcome: int
    facts: list[int]
    """The first few of `ultar_facts`, or all."""
    report: Any
    problem: Problem = Problem("")


Delegate = Callable[[Shards, bytes], Iterable[Delegated]]
"""It is given some shards and the base, and has them indexed in a run's place."""

OnWait = Callable[[int, int], object]
"""It is told now and then how many shards are finished, and of how many. It may raise."""


class IndexerRun:
    """A finished run of the indexer. `base` is the folder that its `out_dir` mirrors."""

    def __init__(
        self,
        paths: Sequence[bytes],
        options: RunOptions,
        remote: Remote | None,
        *,
        delegate: Delegate | None = None,
        on_wait: OnWait | None = None,
    ) -> None:
        texts = Texts()
        given = _native(options._replace(mode="delegate") if delegate else options, texts)
        given.inputs, given.remote = texts.of_list(paths), handle_of(remote)
        self._handle = own(lib.ultar_indexer_new(), lib.ultar_indexer_free, needs=remote)
        self._delegated: dict[bytes, Delegated] = {}
        problem, found = ffi.new("ultar_text *"), ffi.new("ultar_shards *")
        try:
            check(lib.ultar_indexer_start(self._handle, given, problem), problem)
            if delegate:
                self._delegate(delegate)
            total = ffi.new("size_t *")
            while (status := lib.ultar_indexer_wait(self._handle, WAIT_MS, found)) == _TIMEOUT:
                raise_interruption()
                if on_wait:
                    on_wait(lib.ultar_indexer_progress(self._handle, total), total[0])
            check(status)
        except BaseException:
            # A traceback would keep the handle alive, and its threads at work.
            self._release(may_wait=remote is not None)
            raise

        self.shards = shards_of(found)
        self.may_be_cut, self.key_rules = fact_column(found, 4), fact_column(found, 5)
        self.outcomes = bytes(ffi.buffer(found.outcomes, found.count))
        self.base = bytes_of(found.base)
        check(lib.ultar_indexer_warnings(self._handle, problem))
        self.warnings = bytes_of(problem).decode(errors="replace").split("\0")[:-1]
        """About the inputs, as against any one shard."""
        status = lib.ultar_indexer_keys_failure(self._handle, problem)
        self.keys_failure = None if status == lib.ULTAR_OK else error_of(status, problem)

    def report(self, shard_index: int) -> Any:
        if delegated := self._delegated.get(self.shards.paths[shard_index]):
            return delegated.report
        text = ffi.new("ultar_text *")
        check(lib.ultar_indexer_report(self._handle, shard_index, text))
        return json.loads(bytes_of(text))

    def failure(self, i: int) -> ShardFailure:
        delegated = self._delegated.get(self.shards.paths[i])
        own = bytes_of(lib.ultar_indexer_problem(self._handle, i)) or b"out of memory"
        return ShardFailure(self.outcomes[i], delegated.problem if delegated else Problem.of(own))

    def failures(self) -> list[ShardFailure]:
        return [self.failure(i) for i, x in enumerate(self.outcomes) if x not in USABLE]

    def usable(self) -> list[Shard]:
        return [self.shards.at(i) for i, x in enumerate(self.outcomes) if x in USABLE]

    def print(self, seconds: float, *, as_json: bool, quiet: bool) -> bool:
        """Write what `ultar-index` would, and return whether all has gone well."""
        return bool(lib.ultar_command_report(self._handle, as_json, quiet, int(1000 * seconds)))

    def as_delegated(self, i: int) -> Delegated:
        facts = [*self.shards.at(i)[2:], self.may_be_cut[i], self.key_rules[i]]
        return Delegated(self.outcomes[i], facts, self.report(i), self.failure(i).problem)

    def _release(self, *, may_wait: bool) -> None:
        """It brings the manifests up to date with what has been done."""
        from ultar_dataloader.util.threads import tidy_up

        if may_wait:
            tidy_up(lambda: ffi.release(self._handle))
            raise_interruption()
        else:
            ffi.release(self._handle)

    def _delegate(self, delegate: Delegate) -> None:
        found = ffi.new("ultar_shards *")
        check(lib.ultar_indexer_pending(self._handle, found))
        pending = shards_of(found)
        for i, result in enumerate(delegate(pending, bytes_of(found.base))):
            facts = ffi.new("ultar_facts *", result.facts)
            check(lib.ultar_indexer_post(self._handle, i, result.outcome, facts))
            self._delegated[pending.paths[i]] = result


def parse_command(words: Iterable[bytes]) -> tuple[list[bytes], RunOptions, dict[str, bool]] | None:
    """The inputs and options of `ultar-index`, and those for `IndexerRun.print`; None for help."""
    texts = Texts()
    if not (found := items_of(call_for_text(lib.ultar_command_parse, texts.of_list(words)))):
        return None
    given, out_dir, rest = json.loads(found[0]), found[1], found[2:]
    paths, rules = rest[: given["input_count"]], rest[given["input_count"] :]
    given["meta_rules"] = tuple(map(text_of, rules)) if given["has_meta_rules"] else None
    given |= {"shape": IndexShape(*map(given.get, IndexShape._fields)), "out_dir": out_dir or None}
    options = RunOptions(**{name: given[name] for name in given.keys() & RunOptions._fields})
    return paths, options, {"as_json": given["json"], "quiet": given["quiet"]}


def _native(options: RunOptions, texts: Texts) -> Any:
    shape, (part_number, part_count) = options.shape, options.part or (0, 0)
    same = ("queue_depth", "ignores_manifest", "keys", "is_literal", "keeps_manifests")
    fields = {name: getattr(options, name) for name in same} | {
        "meta_rules": texts.of_list(map(encode, shape.meta_rules or ())),
        "has_meta_rules": shape.meta_rules is not None,
        "out_dir": texts.of(options.out_dir or b""),
        "base": texts.of(options.base),
        "mode": texts.of(encode(options.mode)),
        "fmt": texts.of(encode(shape.fmt)),
        "group": texts.of(encode(shape.group or "")),
        "key_rule": texts.of(encode(shape.key_rule or "")),
        "io": texts.of(encode(options.io)),
        "has_part": options.part is not None,
        "part_number": part_number,
        "part_count": part_count,
        "salvage": -1 if shape.salvage is None else bool(shape.salvage),
        "checksums": -1 if shape.checksums is None else bool(shape.checksums),
    }
    return ffi.new("ultar_index_options *", fields)
