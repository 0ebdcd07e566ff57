"""`pull`: makes a folder hold a version of a store. No file has its name before it is verified."""

import abc
import contextlib
import functools
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ultar_dataloader._core import USABLE, IndexShape, Outcome, RunOptions
from ultar_dataloader.errors import DamagedStoreError, StoreError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import STORE_MARKER
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.store import contents, indexes
from ultar_dataloader.store.bundles import Bundles
from ultar_dataloader.store.checkout import Checkout, Stamp
from ultar_dataloader.store.chunk_map import ChunkMap
from ultar_dataloader.store.chunker import whole
from ultar_dataloader.store.objects import Store, damaged, key_of
from ultar_dataloader.store.restoration import Restoration
from ultar_dataloader.util.atomic import naming
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.shard_names import has_packed_name, is_archive
from ultar_dataloader.util.temporaries import scratch_folder
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions import claim, leftovers, signs, snapshot
from ultar_dataloader.versions.folder import PULLING, Advance, Folder, content_of, sha256_of
from ultar_dataloader.versions.record import File, files_of, is_own
from ultar_dataloader.versions.shards import rescan

_STAGED_BYTES = 1 << 30
"""For a bucket, about so much is put together on the local disk at a time."""


@dataclass
class Pulled:
    number: int
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Files of other versions, which stay because the store lacks their bytes."""
    strays: list[str] = field(default_factory=list)
    """Shards that are of no version."""
    tag_conflicts: list[str] = field(default_factory=list)
    fetched_bytes: int = 0


def pull(
    store: Store,
    path: bytes,
    number: int | str | None = None,
    *,
    force: bool = False,
    advance: Advance = int,
) -> Pulled:
    """With `force`, also overwrite and remove bytes that the store lacks."""
    store.check()
    folder = Folder(Inputs([path], None, store.storage), path)
    folder.root.check_writable()
    if (folder.root / STORE_MARKER).exists():
        raise StoreError(f"{folder.label!r}: it is a store; pull into another folder")
    if folder.root.is_remote:
        return _BucketPull(store, folder, number, advance).run()
    job = _LocalPull(store, folder, number, advance, force=force)
    with naming(folder.label), claim.exclusively(folder, trusts_lock=True):
        return job.run()


def _keys_first(names: Iterable[str]) -> list[str]:
    """Without its .keys, a token pair would open with other keys, and miss its deletions."""
    return sorted(names, key=lambda name: not name.endswith(".keys"))


class _Pull(abc.ABC):
    def __init__(
        self, store: Store, folder: Folder, number: int | str | None, advance: Advance
    ) -> None:
        self._store, self._folder, self._advance = store, folder, advance
        self._theirs, self._asked = store.history(), number
        if number is not None:
            # The folder gets the whole history, whichever version's files it gets.
            contents.require_the_latest(store, self._theirs)
        self._version, self._contents = contents.choose(store, self._theirs, number)
        self._bundles = Bundles.of(store, self._contents)
        self._files = self._later_overlays() | dict(self._version.files)
        self._result = Pulled(self._version.number)

    def run(self) -> Pulled:
        ours, theirs, result = self._folder.history, self._theirs, self._result
        ours.check_shared(theirs)
        longer = max(ours, theirs, key=lambda x: x.latest)
        tracked = {name for version in longer.versions() for name in version.files}
        others = sorted(set(self._names()) - self._files.keys())
        shards = snapshot.shards_among({*others, *self._files})
        result.strays = [x for x in shards if x not in tracked]
        if shard_names := self._bring(others, [name for name in others if name in tracked]):
            self._index(shard_names)
        signs.update(self._folder)
        result.tag_conflicts = ours.take_tags(theirs, self._asked)
        if theirs.purges():
            leftovers.erase(self._folder)
        return result

    @abc.abstractmethod
    def _names(self) -> Iterable[str]:
        """The folder's files that a version could have."""

    @abc.abstractmethod
    def _bring(self, others: list[str], obsolete: list[str]) -> list[str]:
        """Give the folder the version's files, and return the shards that may be indexed.

        `others` are the rest of its files, of which the `obsolete` belong to other versions.
        """

    def _take_history(self) -> None:
        """Readers see each shard as soon as it has arrived, and must then find its deletions."""
        ours, theirs = self._folder.history, self._theirs
        # Only once for each purge, since a running job may need what is cached.
        if theirs.latest > ours.latest > 0 and (keys := theirs.purged_keys() - ours.purged_keys()):
            leftovers.erase_caches(self._folder, keys, [])
        ours.take_records(theirs, theirs.latest)
        signs.update(self._folder)

    def _chunk_map(self, name: str) -> ChunkMap:
        return self._bundles.chunk_map(name, self._files[name])

    def _later_overlays(self) -> dict[str, File]:
        """The history comes whole, and `diff`, `revert` and the next commit read its overlays."""
        files: dict[str, File] = {}
        for version in self._theirs.versions():
            own = {k: v for k, v in version.files.items() if is_own(k)}
            is_new = not own.keys() <= files.keys() | self._version.files.keys()
            if is_new and (found := contents.find(self._store, version)):
                self._bundles.load(found.bundles)
                files |= own
        return files

    def _index(self, names: list[str]) -> None:
        """Index the shards that need it with the options that they had, and then the folder."""
        folder, inputs = self._folder, self._folder.inputs
        paths = list(map(folder.path, names))
        found = inputs.run(RunOptions(keeps_manifests=True), paths)
        shapes = {}
        for i, name in enumerate(names):
            file = self._files[name]
            if found.outcomes[i] != Outcome.CURRENT or not file.fits(found.shards.at(i)):
                chunk_map = self._chunk_map(name)
                # The digest of an index in an older format is that format's own.
                fmt = "msgpack" if chunk_map.facts == file.facts else "rows"
                checksums = chunk_map.has_checksums and fmt == "msgpack"
                shapes[paths[i]] = IndexShape(
                    fmt, file.group, chunk_map.meta_rules, file.salvage, checksums, file.key_rule
                )
        try:
            runs = inputs.reindex(shapes, RunOptions())
        except ValueError as error:
            # Only the indexer can judge the rules that a chunk map holds.
            raise damaged(self._store.label("recipes"), str(error)) from None
        for run in runs:
            for path, outcome in zip(run.shards.paths, run.outcomes, strict=True):
                if outcome not in USABLE:
                    refuse(rescan(inputs, path, shapes[path], RunOptions()).failures())
        for name, path in zip(names, paths, strict=True):
            if facts := self._files[name].facts:
                folder.keep_index(path + b".utix", facts)
        has_keys = self._contents.has_keys or (folder.root / "ultar.keys").exists()
        if failure := inputs.run(RunOptions(keys=has_keys)).keys_failure:
            raise failure


class _BucketPull(_Pull):
    """It only adds objects. A bucket has no lock, and cannot swap many objects at once."""

    def _names(self) -> Iterable[str]:
        return snapshot.list_files(self._folder)

    def _bring(self, others: list[str], obsolete: list[str]) -> list[str]:
        folder = self._folder
        there = self._files.keys() & folder.root.files().keys()
        if clashes := obsolete or [name for name in sorted(there) if not self._is_whole(name)]:
            raise StoreError(
                f"{folder.label!r}: version {self._version.number} lacks the present bytes of "
                f"{listed(clashes)}, and in a bucket a pull replaces and removes nothing; remove "
                "them, or pull to another prefix"
            )
        self._result.written = written = sorted(self._files.keys() - there)
        self._upload([name for name in written if is_own(name)])
        self._take_history()
        snapshot.mark_subfolders(folder, self._version.shard_names, known=[])
        self._upload(_keys_first(name for name in written if not is_own(name)))
        return self._version.shard_names

    def _is_whole(self, name: str) -> bool:
        return content_of(self._folder.root / name) == f"sha256:{self._chunk_map(name).sha256}"

    def _upload(self, names: list[str]) -> None:
        offsets = itertools.accumulate((self._files[name].size for name in names), initial=0)
        pairs = zip(names, offsets, strict=False)
        for _, batch in itertools.groupby(pairs, lambda pair: pair[1] // _STAGED_BYTES):
            with scratch_folder() as scratch:
                staged = {name: bytes(scratch / str(i)) for i, (name, _) in enumerate(batch)}
                restoration = Restoration(self._bundles.packs)
                for name, path in staged.items():
                    restoration.want(path, self._chunk_map(name), name)
                self._result.fetched_bytes += restoration.run(self._advance)
                for name, path in staged.items():
                    with open(os.fsdecode(path), "rb") as file:
                        (self._folder.root / name).create(file)


class _LocalPull(_Pull):
    """It puts files together under `.ultar/pulling`, and renames them once all are verified."""

    def __init__(
        self,
        store: Store,
        folder: Folder,
        number: int | str | None,
        advance: Advance,
        *,
        force: bool,
    ) -> None:
        super().__init__(store, folder, number, advance)
        self._checkout, self._force = Checkout(folder.inputs.paths[0]), force
        for name in (PULLING, ".ultar/claims/", ".ultar/versions/", ".ultar/indexes/"):
            self._checkout.check_within(name)
        self._stamps: dict[str, Stamp | None] = {}
        self._stored: dict[str, str] = {}
        """The key of each SHA-256 that the search has come across."""
        self._search = self._stored_files()

    def _names(self) -> Iterable[str]:
        return self._checkout.names()

    def _bring(self, others: list[str], obsolete: list[str]) -> list[str]:
        self._plan(obsolete)
        if self._result.written:
            self._restore(others)
        self._install()
        shutil.rmtree(self._checkout.path(PULLING), ignore_errors=True)
        return list(filter(self._checkout.is_within, self._version.shard_names))

    def _plan(self, obsolete: list[str]) -> None:
        checkout, result = self._checkout, self._result
        for name in obsolete:
            self._stamps[name] = checkout.stamp(name)
            is_spare = self._force or self._is_in_store(self._hash(name))
            (result.removed if is_spare else result.kept).append(name)
        left = snapshot.shards_among({*result.kept, *self._files})
        if shards := [name for name in left if name not in self._files]:
            raise StoreError(
                f"{os.fsdecode(checkout.folder)!r}: version {self._version.number} does not have "
                f"{listed(shards)}, whose rows would be read with its own, and the store lacks "
                "those bytes; move them away, or pass --force to lose them"
            )
        removed, precious = set(result.removed), []
        for name in sorted(self._files):
            self._stamps[name] = checkout.stamp(name)
            found = self._hash(name)
            if found and found == self._chunk_map(name).sha256:
                continue
            checkout.check_within(name)
            self._check_room(name, removed)
            result.written.append(name)
            is_file = self._stamps[name] and not self._is_folder(name)
            if is_file and not self._force and not self._is_in_store(found):
                precious.append(name)
        if precious:
            raise StoreError(
                f"{os.fsdecode(checkout.folder)!r}: the store lacks the present bytes of "
                f"{listed(precious)}, which this pull would overwrite; commit and push "
                "them, move them away, or pass --force to lose them"
            )

    def _check_room(self, name: str, removed: set[str]) -> None:
        """Raise if a folder has the file's name, or a file that of one of its folders."""
        checkout, obstacles = self._checkout, []
        if self._is_folder(name):
            obstacles = [f"{name}/{x}" for x in Checkout(checkout.path(name)).names()]
        parent = name
        while (parent := os.path.dirname(parent)) and not os.path.isdir(checkout.path(parent)):
            obstacles += [parent] if checkout.stamp(parent) else []
        if obstacles := [x for x in obstacles if x not in removed]:
            raise StoreError(
                f"{os.fsdecode(checkout.path(name))!r}: there is no room for this file because of "
                f"{listed(obstacles)}; move that away"
            )

    def _is_folder(self, name: str) -> bool:
        path = self._checkout.path(name)
        return os.path.isdir(path) and not os.path.islink(path)

    def _hash(self, name: str) -> str | None:
        path = self._checkout.path(name)
        if not (self._stamps[name] and os.path.isfile(path)):
            return None
        with open(path, "rb") as file:
            return sha256_of(file)

    def _is_in_store(self, sha256: str | None) -> bool:
        """A shard from before a purge counts too, as what it has more is meant to be lost."""
        is_purged = f"sha256:{sha256}" in self._purged_contents
        return sha256 is not None and (is_purged or self._can_give_back(sha256))

    @functools.cached_property
    def _purged_contents(self) -> set[str]:
        found: set[str] = set()
        for number, purge in self._theirs.purges().items():
            files = self._theirs.version(number - 1, until=number - 1).files
            found.update(files[x].content for y in purge.shards for x in files_of(y) if x in files)
        return found

    def _can_give_back(self, sha256: str) -> bool:
        while sha256 not in self._stored and (found := next(self._search, None)) is not None:
            self._stored |= found
        with contextlib.suppress(KeyError, DamagedStoreError):
            self._bundles.packs.load(self._bundles[self._stored[sha256]].pack_ids)
            return True
        return False

    def _stored_files(self) -> Iterator[dict[str, str]]:
        """One version at a time, from the latest: the folder most likely has a recent one."""
        seen: set[str] = set()
        for version in map(self._theirs.version, range(self._theirs.latest, 0, -1)):
            with contextlib.suppress(DamagedStoreError):
                if found := contents.find(self._store, version):
                    self._bundles.load(found.bundles)
                    keys = {key_of(name, file) for name, file in version.files.items()} - seen
                    yield {self._bundles[key].sha256: key for key in keys}
                    seen |= keys

    def _partial(self, name: str) -> bytes:
        label = os.fsencode(f"{key_of(name, self._files[name])} {name}")
        return self._checkout.path(PULLING + short_hash(label))

    def _restore(self, others: list[str]) -> None:
        checkout, written = self._checkout, self._result.written
        os.makedirs(checkout.path(PULLING), exist_ok=True)
        restoration = Restoration(self._bundles.packs)
        for name in written:
            restoration.want(self._partial(name), self._chunk_map(name), name)
        for name in self._files.keys() - written:
            restoration.offer_known(checkout.path(name), self._chunk_map(name))
        with scratch_folder() as scratch:
            for name in [*written, *others]:
                # What cannot be read is fetched.
                with contextlib.suppress(OSError):
                    self._offer(restoration, name, os.fsencode(scratch))
        self._result.fetched_bytes = restoration.run(self._advance)

    def _offer(self, restoration: Restoration, name: str, scratch: bytes) -> None:
        if not os.path.isfile(path := self._checkout.path(name)):
            return
        size, found = os.path.getsize(path), None
        if (is_archive(name) or is_pair(name)) and not (is_own(name) or has_packed_name(name)):
            # A shard that is cut short still has most of its members.
            found = indexes.shard_index(
                path, File(size, "", salvage=True), self._store.storage, scratch
            )
        restoration.offer(path, size, found.edges if found else whole(size))

    def _install(self) -> None:
        checkout, result = self._checkout, self._result
        for name in [*result.removed, *result.written]:
            if checkout.stamp(name) != self._stamps[name]:
                raise StoreError(
                    f"{os.fsdecode(checkout.path(name))!r}: it has changed during the pull, which "
                    "has therefore replaced nothing; pull again"
                )
        self._rename(filter(is_own, result.written))
        checkout.sync()
        self._take_history()
        for name in result.removed:
            checkout.remove(name)
        self._rename(_keys_first(itertools.filterfalse(is_own, result.written)))
        checkout.sync()

    def _rename(self, names: Iterable[str]) -> None:
        checkout = self._checkout
        for name in names:
            if self._is_folder(name):
                os.rmdir(checkout.path(name))
            checkout.install(self._partial(name), name, self._files[name].mtime_ns)
