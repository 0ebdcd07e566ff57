"""`push`: gives a store the versions of a folder that it lacks.

Objects are written after all that they refer to: packs, chunk maps, indexes, contents, records.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ultar_dataloader.errors import DamagedIndexError, DamagedStoreError, StoreError, VersionError
from ultar_dataloader.store import contents, indexes
from ultar_dataloader.store.bundles import Bundles
from ultar_dataloader.store.chunk_map import ChunkMap
from ultar_dataloader.store.chunker import Chunker, whole
from ultar_dataloader.store.contents import FREED, LOST, Contents
from ultar_dataloader.store.leases import Lease
from ultar_dataloader.store.objects import Store, index_name, key_of
from ultar_dataloader.store.packer import Deduplicator, Packer
from ultar_dataloader.store.packs import KnownChunks, Pack, Packs
from ultar_dataloader.store.pushed_folder import PushedFolder
from ultar_dataloader.util.temporaries import scratch_folder
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions import signs
from ultar_dataloader.versions.folder import Advance
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.record import File


@dataclass
class Pushed:
    numbers: list[int] = field(default_factory=list)
    """The versions that the store has gained, or has had mended."""
    lost: dict[int, str] = field(default_factory=dict)
    """Why each of some versions could not be pushed."""
    folder_latest: int = 0
    store_latest: int = 0
    tag_conflicts: list[str] = field(default_factory=list)
    read_bytes: int = 0
    sent_bytes: int = 0


def push(
    path: bytes, store: Store, *, warn: Callable[[str], object], advance: Advance = int
) -> Pushed:
    """`path` has been admitted to the store's storage. `advance` counts the bytes read."""
    folder = PushedFolder(path, store.storage)
    if not folder.history.latest:
        raise VersionError(
            f"{folder.label!r}: it has no version; make one with `ultar-dataloader commit`"
        )
    signs.check(folder, folder.history.version(folder.history.latest).shard_names)
    inner, outer = (x.absolute(follow_links=True) / "" for x in (store.root, folder.root))
    if inner.path.startswith(outer.path):
        raise StoreError(
            f"{str(store)!r}: it lies in the folder that is pushed, whose next commit would take "
            "it in; put the store elsewhere"
        )
    store.create()
    with Lease(store, "push") as lease, scratch_folder() as scratch:
        lease.wait_for_gc(warn)
        return _Push(folder, store, lease, scratch, warn, advance).run()


class _Push:
    def __init__(
        self,
        folder: PushedFolder,
        store: Store,
        lease: Lease,
        scratch: Path,
        warn: Callable[[str], object],
        advance: Advance,
    ) -> None:
        self._folder, self._store, self._lease = folder, store, lease
        self._scratch, self._warn, self._advance = scratch, warn, advance
        self._history, self._theirs = folder.history, store.history()
        self._theirs.check_shared(self._history)
        self._packs = Packs(store, store.sizes("packs"))
        self._packer = Packer(self._packs)
        self._indexes = store.sizes("indexes")
        self._listed = contents.listed_names(store)
        self._bundles = Bundles(self._packs)
        self._bundles.load_usable(self._indexes)
        self._made: dict[str, bytes] = {}
        """The new chunk maps, encoded, which takes less memory."""
        self._made_shards: list[str] = []
        """The keys of those that have an index waiting in the scratch folder."""
        self._places: dict[str, list[str]] = {}
        """The names that a wanted key has in any version, since a file may have been renamed."""
        self._result = Pushed(folder_latest=self._history.latest)

    def run(self) -> Pushed:
        for error in self._bundles.damage:
            self._warn(str(error))
        # The newest comes first, so that its chunks lie in order, and so that the hashes of the
        # files as they stand are known when older versions ask for them.
        with self._packer:
            whole_numbers = [
                x for x in self._wanting()[::-1] if self._send(self._history.version(x))
            ]
        self._result.sent_bytes += self._packer.written_bytes
        self._lease.confirm()
        self._write_chunk_maps()
        self._publish(whole_numbers[::-1])
        self._result.tag_conflicts = self._theirs.take_tags(self._history)
        self._result.store_latest = self._theirs.latest
        return self._result

    def _wanting(self) -> list[int]:
        """The versions that are new, were lost, or have been damaged."""
        sound = set(self._bundles.names) - self._bundles.unsound
        numbers = []
        for version in self._history.versions():
            if contents.name_of(version) + FREED not in self._listed:
                found = self._contents(version)
                is_sound = found and sound.issuperset(found.bundles)
                if not (is_sound and self._is_recorded(version) and self._is_as_purged(version)):
                    numbers.append(version.number)
        return numbers

    def _is_recorded(self, version: Version) -> bool:
        return version.number <= self._theirs.latest

    def _is_as_purged(self, version: Version) -> bool:
        """A purge gives earlier versions other files."""
        return not (version.is_purged and self._has_new_purge)

    @functools.cached_property
    def _has_new_purge(self) -> bool:
        return max(self._history.purges()) > self._theirs.latest

    def _contents(self, version: Version) -> Contents | None:
        with contextlib.suppress(DamagedStoreError):
            if contents.name_of(version) in self._listed:
                return contents.find(self._store, version)
        return None

    def _send(self, version: Version) -> bool:
        """Send what the store lacks of a version, and return whether it then has all of it."""
        wanted: dict[str, tuple[str, File]] = {}
        for name, file in sorted(version.files.items()):
            if (key := key_of(name, file)) not in self._bundles and key not in self._made:
                wanted.setdefault(key, (name, file))
                if name not in (names := self._places.setdefault(key, [])):
                    names.append(name)
        holds = self._folder.may_hold
        gone = [
            name
            for key, (name, file) in wanted.items()
            if not any(holds(other, file) for other in self._places[key])
        ]
        for key, (name, file) in () if gone else wanted.items():
            others = (other for other in self._places[key] if holds(other, file))
            if not any(self._send_file(key, other, file) for other in others):
                gone.append(name)
        if gone:
            cause = f"the folder no longer had its bytes of {listed(gone)}"
            has_etags = version.files[gone[0]].content.startswith("etag:")
            if has_etags and not self._folder.root.is_remote:
                cause = f"only ETags identify {listed(gone)}, and a local copy has none"
            self._result.lost[version.number] = cause
        return not gone

    def _send_file(self, key: str, name: str, file: File) -> bool:
        """Return whether the file had the version's bytes."""
        self._lease.check()
        found = None
        if file.facts:
            path, scratch = self._folder.path(name), os.fsencode(self._scratch / "scans")
            if not (found := indexes.shard_index(path, file, self._store.storage, scratch)):
                return False
        edges = found.edges if found else whole(file.size)
        is_known = self._folder.surely_holds(name, file)
        with (self._folder.root / name).open() as opened:
            chunker = Chunker(opened, file.size, edges, is_hashed=not is_known)
            tracks = self._deduplicator.send(chunker)
        self._result.read_bytes += chunker.read_bytes
        if is_known and not self._folder.surely_holds(name, file):
            return False
        sha256 = file.content.removeprefix("sha256:") if is_known else chunker.sha256
        self._folder.hashes[name] = sha256
        if not file.may_have_hash(sha256) or chunker.read_bytes != file.size:
            return False
        chunk_map = ChunkMap(file.size, sha256, edges, tracks)
        if found:
            chunk_map.facts, chunk_map.meta_rules = found.facts, found.meta_rules
            chunk_map.has_checksums = found.has_checksums
            (self._scratch / f"{key}.utix").write_bytes(found.content)
            self._made_shards.append(key)
        self._made[key] = chunk_map.encode()
        return True

    @functools.cached_property
    def _deduplicator(self) -> Deduplicator:
        def table(pack_id: int) -> Pack | None:
            try:
                return self._packs[pack_id]
            except DamagedStoreError as error:
                self._warn(str(error))
                return None

        tables = self._store.each(table, sorted(self._packs.sizes))
        return Deduplicator(self._packer, KnownChunks(filter(None, tables)), self._advance)

    def _write_chunk_maps(self) -> None:
        """An index follows its chunk map, so that gc knows of every pack that an index may name."""
        store = self._store
        shards = self._made_shards
        # Otherwise a kill could leave a mended chunk map with the index of the broken one.
        store.each(store.remove, [index_name(x) for x in shards if f"{x}.utix" in self._indexes])
        chunk_maps = ((key, ChunkMap.decode(text, key)) for key, text in self._made.items())
        self._result.sent_bytes += self._bundles.write(chunk_maps)
        self._result.sent_bytes += sum(store.each(self._write_index, shards))

    def _write_index(self, key: str) -> int:
        copy = self._scratch / f"{key}.utix"
        index = indexes.placed(copy.read_bytes(), self._bundles[key], self._packs)
        self._store.write(index_name(key), index)
        return len(index)

    def _publish(self, numbers: list[int]) -> None:
        store, has_keys = self._store, self._folder.has_key_index()
        for version in self._history.versions():
            if version.number in numbers:
                self._write_contents(version, has_keys)
        if has_keys:
            try:
                self._write_keys()
            except DamagedIndexError as error:
                # Damage to an old version must not keep new ones out.
                self._warn(f"the store's key index is not up to date: {error}")
        # A lost version gets its record only as the parent of one that is whole.
        last = max([self._theirs.latest, *numbers])
        for number, cause in self._result.lost.items():
            version = self._history.version(number)
            names = contents.name_of(version), contents.name_of(version) + LOST
            if number <= last and self._listed.isdisjoint(names):
                contents.write_note(store, version, LOST, cause)
        self._lease.confirm()
        self._theirs.take_records(self._history, last)
        store.sign(self._theirs)

    def _write_contents(self, version: Version, has_keys: bool) -> None:
        keys = {key_of(name, file): file for name, file in version.files.items()}
        placed = {key: self._bundles.facts[key][1:] for key, file in keys.items() if file.facts}
        differing = {key: own for key, own in placed.items() if own != keys[key].facts}
        new = Contents(self._bundles.holding(keys), has_keys, differing)
        if (old := self._contents(version)) and not self._is_as_purged(version):
            # Until the store has the purge's record, its readers want the files of before.
            bundles = [x for x in old.bundles if x in self._bundles.names and x not in new.bundles]
            new = Contents(bundles + new.bundles, has_keys, old.facts | differing)
        is_changed = new != old
        if is_changed:
            new.write(self._store, version)
        if is_changed or not self._is_recorded(version) or not self._made.keys().isdisjoint(keys):
            self._result.numbers.append(version.number)
        if (note := contents.name_of(version) + LOST) in self._listed:
            self._store.remove(note)

    def _write_keys(self) -> None:
        store = self._store
        # Versions that were pushed without a key index get one too.
        shards = self._bundles.facts
        if "ultar.keys" not in self._indexes and shards.keys() <= self._made.keys():
            # Reading the indexes back would take a request for every few thousand rows.
            indexes.update_keys(os.fsencode(self._scratch), shards, store.storage)
            for path in sorted(self._scratch.glob("ultar.keys*"), reverse=True):
                store.write(f"indexes/{path.name}", path.read_bytes())
        else:
            indexes.update_keys(store.path("indexes"), shards, store.storage)
