"""Finds the state of each shard's index and of the key index, and changes nothing on disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from ultar_dataloader._core import Finder, IndexerRun, Listing, Outcome, Shard, Shards
from ultar_dataloader._layer import Layer
from ultar_dataloader._markers import is_store
from ultar_dataloader._origin import Origin
from ultar_dataloader._progress import progress
from ultar_dataloader._wording import counted
from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.cli._messages import message_of
from ultar_dataloader.errors import (
    DamagedIndexError,
    DamagedShardError,
    MissingKeyIndexError,
    StaleIndexError,
)
from ultar_dataloader.keyed.advice import index_command
from ultar_dataloader.keyed.key_index import KeyIndex

SHARD_ERRORS = (DamagedIndexError, DamagedShardError, StaleIndexError)
"""These concern one shard, and say nothing of the next."""

_INSPECTING: dict[str, Any] = {"mode": "inspect", "io": "auto", "keeps_manifests": True}

_STATES: dict[object, str] = {
    Outcome.MISSING_INDEX: "missing",
    Outcome.STALE_INDEX: "stale",
    StaleIndexError: "stale",
    Outcome.DAMAGED_INDEX: "damaged",
    DamagedIndexError: "damaged",
}


class Problem(TypedDict):
    shard: str
    state: str
    """The index is `missing`, `stale` or `damaged`; or the shard itself is `unreadable`."""
    error: str


class KeyIndexState(TypedDict):
    state: str
    """`current`, `missing`, `outdated` or `damaged`; `unknown` without any indexed row."""
    segments: int | None
    bytes: int | None
    error: str | None


@dataclass(frozen=True)
class Surveyed:
    """A shard whose index could be read whole. `summary` is None for the older formats."""

    path: str
    summary: dict[str, Any] | None
    digests: list[Any]


class Survey:
    """`problems` grows as the shards are looked into; the others are `sound`."""

    def __init__(self, origin: Origin, version: int | None = None) -> None:
        self.origin = origin
        run = origin.run(**_INSPECTING, ignores_manifest=True)
        if (version or Outcome.CURRENT not in run.outcomes) and is_store(origin):
            raise CommandError(
                f"{os.fsdecode(origin.inputs[0])!r} is a store; `log` and `ls` show what it holds, "
                "and `pull` checks every byte"
            )
        only = None if version is None else _shard_paths(origin, version)
        self.shard_count = len(run.outcomes if only is None else only)
        self.problems: list[Problem] = []
        self.warnings = run.warnings
        self._sound: dict[bytes, Shard] = {}

        cached = {} if origin.index_dir else _find_cached(origin, run)
        for i, path in enumerate(run.shards.paths):
            if only is not None and path not in only:
                continue
            if run.outcomes[i] == Outcome.CURRENT:
                self._sound[path] = run.shards.at(i)
            elif path in cached:
                self._sound[path] = cached[path]
            else:
                self._note(path, run.outcomes[i], run.report(i)["error"])

    def sound(self) -> Layer:
        """The shards with which nothing has been found wrong so far."""
        return Layer(Shards.of(self._sound.values()), fields=None, io="auto", origin=self.origin)

    def reject(self, path: bytes, error: Exception) -> None:
        del self._sound[path]
        self._note(path, type(error), str(error))

    def read_indexes(self, digest: Callable[[Listing], Any] | None = None) -> Iterator[Surveyed]:
        """Read every block and summary, and compare each shard's size and end with its index.

        `digest` reduces a chunk's members to what the caller keeps, should its shard prove sound.
        """
        layer = self.sound()
        lister = layer.lister()
        with progress("reading indexes", layer.row_count) as advance:
            for i, path in enumerate(layer.shards.paths):
                rows, digests = layer.shard_rows(i), []
                try:
                    lister.check_shards(range(i, i + 1))
                    summary = lister.summary(i)
                    for listing in lister.listings(rows, members=True):
                        digests += [digest(listing)] if digest else []
                        advance(listing.row_count)
                except SHARD_ERRORS as error:
                    self.reject(path, error)
                    continue
                yield Surveyed(layer.label(i), summary, digests)

    def check_manifest(self) -> None:
        """A `Dataset` believes the manifest, and fails on a shard where that is wrong."""
        run = self.origin.run(**_INSPECTING)
        for i, path in enumerate(run.shards.paths):
            is_listed = run.outcomes[i] == Outcome.CURRENT and path in self._sound
            if is_listed and not _agrees(run.shards.at(i), self._sound[path]):
                cause = "ultar.manifest is older than its index; run `ultar-index` on the folder"
                self.reject(path, StaleIndexError(f"{os.fsdecode(path)!r}: {cause}"))

    def key_index(self, check: Callable[[Finder], None] | None = None) -> KeyIndexState:
        """`check` may look further into one that covers the sound shards, and raise."""
        layer = self.sound()
        if not layer.row_count:
            return _unusable("unknown", "no shard has a current index with rows")
        try:
            finder = KeyIndex(layer).open()
            # Only a read shows that a segment is there.
            for bucket in _spread(finder.cover.bucket_count):
                finder.verify(range(bucket, bucket + 1))
            if check:
                check(finder)
        except MissingKeyIndexError as error:
            if error.is_outdated:
                return _unusable("outdated", message_of(error))
            return _unusable("missing", message_of(error).rpartition("no key index; ")[2])
        except SHARD_ERRORS as error:
            return _unusable("damaged", str(error))
        if count := sum(x["state"] in ("missing", "stale") for x in self.problems):
            cause = f"there is no current index for {counted(count, 'shard')}"
            return _unusable("outdated", f"{cause}; run {index_command(layer, 0, ['--keys'])}")
        cover = finder.cover
        return KeyIndexState(
            state="current", segments=cover.segment_count, bytes=cover.bytes, error=None
        )

    def _note(self, path: bytes, cause: object, message: str) -> None:
        state = _STATES.get(cause, "unreadable")
        self.problems.append(Problem(shard=os.fsdecode(path), state=state, error=message))


def _shard_paths(origin: Origin, version: int) -> set[bytes]:
    from ultar_dataloader.versions.folder import Folder

    folder = Folder(origin)
    return set(map(folder.path, folder.history.version(version).shard_names))


def _find_cached(origin: Origin, run: IndexerRun) -> dict[bytes, Shard]:
    """The indexes that a `Dataset` has built in the user's cache, for a read-only folder."""
    outcomes = zip(run.shards.paths, run.outcomes, strict=True)
    missing = [path for path, outcome in outcomes if outcome == Outcome.MISSING_INDEX]
    if not missing:
        return {}
    cached = origin.run_in_cache(missing, **_INSPECTING)
    return {
        path: cached.shards.at(i)
        for i, path in enumerate(cached.shards.paths)
        if cached.outcomes[i] == Outcome.CURRENT
    }


def _agrees(listed: Shard, found: Shard) -> bool:
    """A manifest of version 1 has no digests of payloads."""
    return listed in (found, found._replace(payload_digest=0))


def _spread(bucket_count: int) -> Iterable[int]:
    """A few buckets, at doubling distances from both ends, where the small segments lie."""
    distances = [2**i - 1 for i in range(bucket_count.bit_length())]
    return sorted({*distances, *(bucket_count - 1 - x for x in distances)})


def _unusable(state: str, error: str) -> KeyIndexState:
    return KeyIndexState(state=state, segments=None, bytes=None, error=error)
