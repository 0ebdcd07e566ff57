"""Finds a dataset's shards and their indexes, and builds the indexes that are missing."""

import os
from itertools import compress

from ultar_dataloader._core import (
    KEY_RULES,
    USABLE,
    IndexerRun,
    IndexShape,
    Outcome,
    RunOptions,
    ShardFailure,
    Shards,
)
from ultar_dataloader.errors import StaleIndexError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import is_store
from ultar_dataloader.shards.reports import Report, refuse_or_skip, warn_of, warn_of_cut
from ultar_dataloader.shards.twins import refuse_twins
from ultar_dataloader.storage.hub_urls import borrow_indexes, index_in
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.locks import locked
from ultar_dataloader.util.log import tell
from ultar_dataloader.util.progress import by_totals, progress
from ultar_dataloader.util.shard_names import has_packed_name
from ultar_dataloader.util.wording import counted, size_text

_CALLER = 5
"""From a warning in `reports.py` up to the line that makes the `Dataset`."""


def open_shards(
    inputs: Inputs, *, io: str, build: bool = True, skip_damaged: bool = False
) -> Shards:
    """Return the shards that can be read, in order; none if the inputs name a store."""
    survey = _Survey(inputs, io, seeks_damage=skip_damaged)
    if build:
        survey.build_in_place()
        survey.build_in_cache()
    warn_of(survey.built_reports, survey.warnings, stacklevel=_CALLER)
    shards, failures = survey.finish()
    # A remote store has no tars, and so shows itself by failing as an empty folder does.
    if not shards.paths and is_store(inputs):
        return shards
    refuse_or_skip(
        failures, skip_damaged=skip_damaged, has_others=bool(shards.paths), stacklevel=_CALLER
    )
    refuse_twins(inputs.paths, shards)
    warn_of_cut(survey.cut_paths(), stacklevel=_CALLER)
    return shards


def open_available(inputs: Inputs, paths: set[bytes], *, io: str, build: bool) -> Shards:
    """Return the shards that can be read, having built indexes for these paths alone."""
    survey = _Survey(inputs, io, seeks_damage=False, only=paths)
    if build:
        survey.build_in_place()
        survey.build_in_cache()
    warn_of_cut([path for path in survey.cut_paths() if path in paths], stacklevel=_CALLER)
    return survey.finish()[0]


class _Survey:
    """What the indexer finds of some inputs, and the indexes that are then built for them."""

    def __init__(
        self, inputs: Inputs, io: str, *, seeks_damage: bool, only: set[bytes] | None = None
    ) -> None:
        self._only = only
        self._inputs = inputs
        self._index_dir = inputs.index_dir
        self._io = io
        self._seeks_damage = seeks_damage
        # Only a scan can tell whether a shard that has changed is damaged, and so to be skipped.
        self._wanting = {Outcome.MISSING_INDEX, *([Outcome.STALE_INDEX] if seeks_damage else [])}
        self._shape = IndexShape(key_rule=inputs.key_rule)
        self._cache = inputs.storage.index_cache + os.fsencode(
            f"-{rule}" if (rule := inputs.key_rule) else ""
        )
        self._foreign: dict[bytes, str] = {}
        """The shards whose index has another key rule, with that. It is not ours to replace."""
        self._found = self._inspect()
        self._built: dict[bytes, tuple[IndexerRun, int]] = {}
        self.built_reports: list[Report] = []

    @property
    def warnings(self) -> list[str]:
        return self._found.warnings

    def build_in_place(self) -> None:
        missing = self._unbuilt(writable=True)
        if not missing:
            return
        folder = os.path.dirname(next(iter(missing.values())))
        # A bucket has no locks, so there only the ranks of one machine take turns.
        with locked(self._inputs.storage.index_cache if is_url(folder) else folder):
            # Whoever held the lock before has probably done the work.
            self._found = self._inspect()
            if missing := self._unbuilt(writable=True):
                base = self._found.base
                options = RunOptions("update", self._io, self._shape, base=base)
                self._build(options, list(missing), os.fsdecode(folder))
                # This writes the manifest, too.
                self._found = self._inspect()

    def build_in_cache(self) -> None:
        """Index what is read-only. The indexer compares mtimes, so the cache is never stale."""
        missing = self._unbuilt(writable=False)
        if not missing:
            return
        with locked(self._cache + self._found.base):
            options = RunOptions("refresh", self._io, self._shape, out_dir=self._cache, base=b"/")
            self._build(options, list(missing), os.fsdecode(self._cache))

    def finish(self) -> tuple[Shards, list[ShardFailure]]:
        """Return the usable shards, and the failures of the others."""
        found = self._found
        for path in self._foreign.keys() - self._built.keys():
            cause = f"its index has the key rule {self._foreign[path]}"
            remedy = (
                f"index it again with --key-rule {self._inputs.key_rule}, or leave out key_rule="
            )
            raise StaleIndexError._about(os.fsdecode(path), cause, remedy)
        if not found.outcomes.translate(None, USABLE):
            return found.shards, []
        usable, failures = [], []
        for position, path in enumerate(found.shards.paths):
            run, i = found, position
            if found.outcomes[position] not in USABLE:
                run, i = self._built.get(path, (run, i))
            if run.outcomes[i] in USABLE:
                usable.append(run.shards.at(i))
            else:
                failures.append(run.failure(i))
        return Shards.of(usable), failures

    def cut_paths(self) -> list[bytes]:
        """The shards that look like unfinished copies, less those that a report has just named."""
        reported = {os.fsencode(report["path"]) for report in self.built_reports}
        runs = dict.fromkeys([self._found, *(run for run, _ in self._built.values())])
        cut = (path for run in runs for path in compress(run.shards.paths, run.may_be_cut))
        return [path for path in dict.fromkeys(cut) if path not in reported]

    def _inspect(self) -> IndexerRun:
        run = self._inputs.run(RunOptions(io=self._io, ignores_manifest=self._seeks_damage))
        if rule := self._inputs.key_rule:
            outcomes, self._foreign = bytearray(run.outcomes), {}
            for i, number in enumerate(run.key_rules):
                if outcomes[i] in USABLE and number != KEY_RULES.index(rule):
                    outcomes[i] = Outcome.MISSING_INDEX
                    self._foreign[run.shards.paths[i]] = KEY_RULES[number % len(KEY_RULES)]
            run.outcomes = bytes(outcomes)
        return run

    def _unbuilt(self, *, writable: bool) -> dict[bytes, bytes]:
        """Map shards that want an index to its path: those whose place is writable, or the rest."""
        found = self._found
        if self._wanting.isdisjoint(found.outcomes):
            return {}
        unbuilt = {}
        folders: dict[bytes, bool] = {}
        for path, index_path, outcome in zip(*found.shards[:2], found.outcomes, strict=True):
            run, i = self._built.get(path, (None, 0))
            if outcome not in self._wanting or (run and run.outcomes[i] != Outcome.UNWRITABLE):
                continue
            if self._only is not None and path not in self._only:
                continue
            folder = os.path.dirname(index_path)
            if folder not in folders:
                folders[folder] = self._index_dir is not None or _is_writable(folder)
            # Some file systems say that they are writable until they are written to.
            fits = (
                folders[folder]
                and not run
                and not (path in self._foreign or self._was_cached(path))
            )
            if writable == fits and (writable or self._index_dir is None):
                unbuilt[path] = index_path
        return unbuilt

    def _was_cached(self, path: bytes) -> bool:
        """Whether an earlier opening has had to put the shard's index into the cache."""
        cached = self._cache + os.path.abspath(path) + b".utix"
        return self._index_dir is None and os.path.exists(cached)

    def _build(self, options: RunOptions, paths: list[bytes], place: str) -> None:
        inputs, is_remote = self._inputs, any(map(is_url, paths))
        new = paths
        if is_remote and options.out_dir:
            borrow_indexes(self._cache, paths)
            new = [path for path in paths if not os.path.exists(index_in(self._cache, path))]
        if new and is_remote:
            tell(_notice(inputs, new, place))
        with progress("indexing", len(paths), "shards", is_quiet=not is_remote) as advance:
            run = inputs.run(options, paths, on_wait=by_totals(advance))
        for i, path in enumerate(run.shards.paths):
            self._built[path] = run, i
            if run.outcomes[i] == Outcome.INDEXED:
                self.built_reports.append(run.report(i))


def _notice(inputs: Inputs, paths: list[bytes], place: str) -> str:
    size = inputs.storage.known_bytes(paths)
    has_packed = any(map(has_packed_name, paths))
    packed = " A gzipped tar is fetched whole, and of a zip only the directory." * has_packed
    return (
        f"indexing {counted(len(paths), 'remote shard')}"
        f"{f' of {size_text(size)}' if size else ''}, once. This fetches some KB for each member, "
        f"or all of a shard whose members are under 40 KB.{packed} "
        f"The indexes are kept in {place!r}"
    )


def _is_writable(folder: bytes) -> bool:
    """Reading a bucket should not change it, whatever the credentials allow."""
    return not is_url(folder) and os.access(folder or b".", os.W_OK)
