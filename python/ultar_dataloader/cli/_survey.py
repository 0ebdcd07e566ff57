"""`Survey`: the state of each shard's index, and of the key index. It changes nothing on disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from ultar_dataloader._core import Finder, IndexerRun, Listing, Outcome, RunOptions, Shard, Shards
from ultar_dataloader.errors import (
    DamagedIndexError,
    DamagedShardError,
    DamagedStoreError,
    MissingKeyIndexError,
    StaleIndexError,
)
from ultar_dataloader.keys.advice import index_command
from ultar_dataloader.keys.key_index import KeyIndex
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import is_store
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import counted

SHARD_ERRORS = (DamagedIndexError, DamagedShardError, DamagedStoreError, StaleIndexError)
"""These concern one shard, and say nothing of the next."""

_INSPECTING = RunOptions(keeps_manifests=True)

_STATES: dict[object, str] = {
    Outcome.MISSING_INDEX: "missing",
    Outcome.STALE_INDEX: "stale",
    StaleIndexError: "stale",
    Outcome.DAMAGED_INDEX: "damaged",
    DamagedIndexError: "damaged",
}


class ShardProblem(TypedDict):
    shard: str
    state: str
    """The index is `missing`, `stale` or `damaged`; or the shard itself is `unreadable`."""
    error: str


@dataclass(frozen=True)
class Surveyed:
    """A shard whose index could be read whole. `summary` is None for the older formats."""

    path: str
    summary: dict[str, Any] | None
    digests: list[Any]


class Survey:
    """`problems` grows as the shards are looked into; the others are `sound`."""

    def __init__(self, inputs: Inputs, version: int | str | None = None) -> None:
        self.inputs = inputs
        run = inputs.run(_INSPECTING._replace(ignores_manifest=True))
        self.problems: list[ShardProblem] = []
        self.warnings = run.warnings
        self._sound: dict[bytes, Shard] = {}
        self._packs = b""
        self.is_store = bool(version or Outcome.CURRENT not in run.outcomes) and is_store(inputs)
        if self.is_store:
            from ultar_dataloader.store.stored_version import open_version

            stored = open_version(inputs, version, fields=None, io="auto")[1]
            self._sound = {x: stored.shards.at(i) for i, x in enumerate(stored.shards.paths)}
            self.shard_count, self._packs = len(self._sound), stored.packs
            return
        only = None if version is None else _shard_paths(inputs, version)
        self.shard_count = len(run.outcomes if only is None else only)

        cached = {} if inputs.index_dir else _find_cached(inputs, run)
        for i, path in enumerate(run.shards.paths):
            if only is not None and path not in only:
                continue
            if run.outcomes[i] == Outcome.CURRENT:
                self._sound[path] = run.shards.at(i)
            elif path in cached:
                self._sound[path] = cached[path]
            else:
                self._note(path, run.outcomes[i], run.failure(i).problem.message)

    def sound(self) -> ShardSet:
        """The shards with which nothing has been found wrong so far."""
        return ShardSet(
            Shards.of(self._sound.values()),
            fields=None,
            io="auto",
            inputs=self.inputs,
            packs=self._packs,
        )

    def reject(self, path: bytes, error: Exception) -> None:
        del self._sound[path]
        self._note(path, type(error), str(error))

    def read_indexes(self, digest: Callable[[Listing], Any] | None = None) -> Iterator[Surveyed]:
        """Read every block and summary, and compare each shard's size and end with its index.

        `digest` reduces a chunk's members to what the caller keeps, should its shard prove sound.
        """
        shard_set = self.sound()
        lister = shard_set.lister()
        with progress("reading indexes", shard_set.row_count) as advance:
            for i, path in enumerate(shard_set.shards.paths):
                rows, digests = shard_set.shard_rows(i), []
                try:
                    lister.check_shards(range(i, i + 1))
                    summary = lister.summary(i)
                    for listing in lister.listings(rows, members=True):
                        digests += [digest(listing)] if digest else []
                        advance(listing.row_count)
                except SHARD_ERRORS as error:
                    self.reject(path, error)
                    continue
                yield Surveyed(shard_set.label(i), summary, digests)

    def check_manifest(self) -> None:
        """A `Dataset` believes the manifest, and fails on a shard where that is wrong."""
        if self.is_store:
            return
        run = self.inputs.run(_INSPECTING)
        for i, path in enumerate(run.shards.paths):
            is_listed = run.outcomes[i] == Outcome.CURRENT and path in self._sound
            if is_listed and not _agrees(run.shards.at(i), self._sound[path]):
                fault = "ultar.manifest is older than its index", "run `ultar-index` on the folder"
                self.reject(path, StaleIndexError._about(os.fsdecode(path), *fault))

    def _note(self, path: bytes, cause: object, message: str) -> None:
        state = _STATES.get(cause, "unreadable")
        self.problems.append(ShardProblem(shard=os.fsdecode(path), state=state, error=message))


class KeyIndexState(TypedDict):
    state: str
    """`current`, `missing`, `outdated` or `damaged`; `unknown` without any indexed row."""
    segments: int | None
    bytes: int | None
    error: str | None


def key_index_state(survey: Survey, check: Callable[[Finder], None] | None = None) -> KeyIndexState:
    """`check` may look further into one that covers the sound shards, and raise."""
    shard_set = survey.sound()
    if not shard_set.row_count:
        return _unusable("unknown", "no shard has a current index with rows")
    try:
        finder = KeyIndex(shard_set).open()
        # Only a read shows that a segment is there.
        for bucket in _spread(finder.cover.bucket_count):
            finder.verify(range(bucket, bucket + 1))
        if check:
            check(finder)
    except MissingKeyIndexError as error:
        if error.is_outdated:
            return _unusable("outdated", str(error))
        return _unusable("missing", error.remedy)
    except SHARD_ERRORS as error:
        return _unusable("damaged", str(error))
    if count := sum(x["state"] in ("missing", "stale") for x in survey.problems):
        cause = f"there is no current index for {counted(count, 'shard')}"
        return _unusable("outdated", f"{cause}; run {index_command(shard_set, 0, ['--keys'])}")
    cover = finder.cover
    return KeyIndexState(
        state="current", segments=cover.segment_count, bytes=cover.bytes, error=None
    )


def _spread(bucket_count: int) -> Iterable[int]:
    """A few buckets, at doubling distances from both ends, where the small segments lie."""
    distances = [2**i - 1 for i in range(bucket_count.bit_length())]
    return sorted({*distances, *(bucket_count - 1 - x for x in distances)})


def _unusable(state: str, error: str) -> KeyIndexState:
    return KeyIndexState(state=state, segments=None, bytes=None, error=error)


def _shard_paths(inputs: Inputs, version: int | str) -> set[bytes]:
    from ultar_dataloader.versions.folder import Folder

    folder = Folder(inputs)
    return set(map(folder.path, folder.history.version(version).shard_names))


def _find_cached(inputs: Inputs, run: IndexerRun) -> dict[bytes, Shard]:
    """The indexes that a `Dataset` has built in the user's cache, for a read-only folder."""
    outcomes = zip(run.shards.paths, run.outcomes, strict=True)
    missing = [path for path, outcome in outcomes if outcome == Outcome.MISSING_INDEX]
    if not missing:
        return {}
    return {x.path: x for x in inputs.run(inputs.in_cache(_INSPECTING), missing).usable()}


def _agrees(listed: Shard, found: Shard) -> bool:
    """A manifest of version 1 has no digests of payloads."""
    return listed in (found, found._replace(payload_digest=0))
