"""`collect`: frees what only a store's older versions need.

All that is new is written before anything is removed, and an object is removed before those that
it refers to. So the versions that are kept stay whole, whenever this is killed.
"""

import re
from array import array
from dataclasses import dataclass, field

from msgspec import structs

from ultar_dataloader.errors import DamagedIndexError, DamagedStoreError, StoreError
from ultar_dataloader.keys.lookup import Lookup
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.store import contents, indexes
from ultar_dataloader.store.bundles import Bundles
from ultar_dataloader.store.chunk_map import ChunkMap, ChunkRanges
from ultar_dataloader.store.chunker import TRACKS
from ultar_dataloader.store.contents import ERASED, FREED, LOST, Contents
from ultar_dataloader.store.leases import WAY_OUT, Lease
from ultar_dataloader.store.objects import Store, damaged, index_name, key_of
from ultar_dataloader.store.packer import Packer
from ultar_dataloader.store.packs import ENTRY, Packs, pack_name
from ultar_dataloader.store.stored_version import open_version
from ultar_dataloader.versions.history import Version

_DEAD_SHARE_MAX = 0.1
"""Copying a pack to free less than this costs more than keeping it."""

_OWN = {
    "contents": r"\d{8}-\w+(\.lost)?",
    "recipes": r"[0-9a-f]{32}",
    "indexes": r"[0-9a-f]{32}\.utix",
    "packs": r"[0-9a-f]{16}\.pack",
}
"""What may be removed, in the order of removal. Nothing else in a store is ours to judge."""

_TEMPORARY = r"\.ultar-[0-9a-f-]+\.tmp"


@dataclass
class Collected:
    kept: list[int] = field(default_factory=list)
    freed: list[int] = field(default_factory=list)
    tainted: list[int] = field(default_factory=list)
    """Those among the freed that would have been kept, but for samples that were purged."""
    freed_bytes: int = 0
    """In a dry run, an estimate."""
    removed_pack_count: int = 0
    repacked_count: int = 0


def collect(store: Store, keep: int, *, dry_run: bool = False, breaks: bool = False) -> Collected:
    """Keep the latest `keep` versions that have data, and those with a tag.

    With `breaks`, ignore all other leases.
    """
    if keep < 1:
        raise ValueError("a store keeps at least its latest version")
    store.check_writable()
    store.check()
    if dry_run:
        return _Collection(store, keep).result
    with Lease(store, "gc") as lease:
        if rivals := lease.rivals(breaks=breaks):
            raise StoreError(
                f"{str(store)!r}: nothing was freed, since {rivals[0]} is in progress; run gc when "
                f"it has ended. If it was killed, {WAY_OUT}"
            )
        return _Collection(store, keep).run(lease)


class _Collection:
    """Making one plans it, and changes nothing."""

    def __init__(self, store: Store, keep: int) -> None:
        self.result = Collected()
        self._store = store
        self._history = store.history()
        self._listed = {folder: store.sizes(folder) for folder in _OWN}
        self._packs = Packs(store, self._listed["packs"])
        self._bundles = Bundles(self._packs)
        self._bundles.load_usable(self._listed["indexes"])
        self._contents: dict[int, Contents] = {}
        self._keys: dict[str, None] = {}
        """In the order of their first use, from the latest version backwards."""
        self._needed: set[str] = set()
        purges = self._history.purges()
        last = self._history.version(max(purges)) if purges else None
        is_erased = not last or store.find(contents.name_of(last) + ERASED) is not None
        self._unerased = None if is_erased else last
        """The latest purge, if packs may still have what it has erased."""
        self._choose_versions(keep)

        self._tracks: dict[int, int] = {}
        self._live: dict[int, bytearray] = {}
        self._mark()
        self._moves: dict[int, array[int]] = {}
        """For a pack that is to go, the new pack and index of each chunk."""
        moved_bytes = self._choose_packs()
        is_tidy = len(self._bundles) == len(self._keys) and not self._bundles.repeated
        self._rewrites = bool(self._moves or self._bundles.unsound or not is_tidy)
        self._needed.update(f"recipes/{name}" for name in self._bundles.names)
        self.result.freed_bytes = sum(self._garbage().values()) - moved_bytes

    def run(self, lease: Lease) -> Collected:
        store = self._store
        lease.confirm()
        written_bytes = self._repack()
        if self._rewrites:
            lease.confirm()
            written_bytes += self._rewrite()
        lease.confirm()
        for number in self.result.freed:
            cause = "it had samples that were purged" if number in self.result.tainted else ""
            contents.write_note(store, self._history.version(number), FREED, cause)

        def remove(name: str) -> None:
            lease.check()
            store.remove(name)

        garbage = self._garbage()
        for folder in _OWN:
            if names := [name for name in garbage if name.startswith(folder)]:
                lease.confirm()
                store.each(remove, names)
        if self._unerased:
            contents.write_note(store, self._unerased, ERASED)
        self.result.freed_bytes = max(0, sum(garbage.values()) - written_bytes)
        return self.result

    def _choose_versions(self, keep: int) -> None:
        listed = {f"contents/{name}" for name in self._listed["contents"]}
        tagged = {tag.number for _, tag in self._history.tags.items()}
        for number in range(self._history.latest, 0, -1):
            version = self._history.version(number)
            name = contents.name_of(version)
            if name + FREED in listed:
                continue
            if len(self._contents) >= keep and number not in tagged:
                self.result.freed.insert(0, number)
            elif name + LOST in listed and name not in listed:
                self._needed.add(name + LOST)
            elif self._has_purged_samples(version):
                self.result.freed.insert(0, number)
                self.result.tainted.insert(0, number)
            else:
                self._keep(version)

    def _has_purged_samples(self, version: Version) -> bool:
        """A purge has not reached the shards that were gone from the folder by then."""
        for number, purge in self._history.purges().items() if self._unerased else ():
            if number <= version.number:
                continue
            # A token pair may have been recorded as plain files.
            erased = {x.content for name, x in purge.shards.items() if is_pair(name)}
            if any(x.content in erased and not x.facts for x in version.files.values()):
                return True
            reached = {file.identity for file in self._history.version(number).files.values()}
            files = map(version.files.__getitem__, version.shard_names)
            if others := [i for i, file in enumerate(files) if file.identity not in reached]:
                inputs = Inputs([self._store.root.path], None, self._store.storage)
                shard_set = open_version(inputs, version.number, fields=None, io="auto")[1]
                if Lookup.of(shard_set).rows_by_key(purge.keys, others):
                    return True
        return False

    def _keep(self, version: Version) -> None:
        _, self._contents[version.number] = contents.choose(
            self._store, self._history, version.number
        )
        self.result.kept.insert(0, version.number)
        self._needed.add(contents.name_of(version))
        for name, file in sorted(version.files.items()):
            if (key := key_of(name, file)) not in self._bundles:
                raise self._damage(version, name, key)
            self._keys[key] = None
            if file.facts:
                self._needed.add(index_name(key))

    def _damage(self, version: Version, name: str, key: str) -> DamagedStoreError:
        """Find out which object a file lacks."""
        try:
            bundles = Bundles.of(self._store, self._contents[version.number])
            bundles.packs.load(bundles[key].pack_ids)
            cause = self._store.missing(index_name(key))
        except DamagedStoreError as error:
            cause = error
        return DamagedStoreError(
            f"{cause}\nVersion {version.number} needs it for {name!r}, so nothing was freed."
        )._with(**vars(cause))

    def _mark(self) -> None:
        self._packs.load(x for key in self._keys for x in self._bundles[key].pack_ids)
        for key in self._keys:
            for track, span, _ in self._bundles[key].ranges():
                pack = span.pack_in(self._packs)
                if pack.id not in self._live:
                    self._live[pack.id], self._tracks[pack.id] = bytearray(len(pack)), track
                stop = span.first + span.chunk_count
                self._live[pack.id][span.first : stop] = b"\1" * span.chunk_count

    def _choose_packs(self) -> int:
        """Return how many bytes have to be copied."""
        moved_bytes = 0
        for pack_id, live in self._live.items():
            pack = self._packs[pack_id]
            sizes = [entry[1] + ENTRY.size for entry in ENTRY.iter_unpack(pack.entries)]
            live_bytes = sum(size for size, is_live in zip(sizes, live, strict=True) if is_live)
            if live_bytes < (1 if self._unerased else 1 - _DEAD_SHARE_MAX) * sum(sizes):
                self._moves[pack_id] = array("Q", [0, 0]) * len(pack)
                moved_bytes += live_bytes
            else:
                self._needed.add(pack_name(pack_id))
        self.result.repacked_count = len(self._moves)
        self.result.removed_pack_count = len(self._packs.sizes) - len(self._live)
        return moved_bytes

    def _garbage(self) -> dict[str, int]:
        return {
            f"{folder}/{name}": size
            for folder, pattern in _OWN.items()
            for name, size in self._listed[folder].items()
            if re.fullmatch(f"{pattern}|{_TEMPORARY}", name)
            and f"{folder}/{name}" not in self._needed
        }

    def _repack(self) -> int:
        packs = self._packs
        with Packer(packs) as packer:
            for pack_id, moves in self._moves.items():
                pack = packs[pack_id]
                live = (index for index, is_live in enumerate(self._live[pack_id]) if is_live)
                for index, stored in packs.fetch(pack, live):
                    raw_size = len(packs.unpack(pack, index, stored))
                    new, at = packer.add(
                        self._tracks[pack_id], pack.entry(index)[0], stored, raw_size
                    )
                    moves[2 * index], moves[2 * index + 1] = new.id, at
        return packer.written_bytes

    def _rewrite(self) -> int:
        """Put the live chunk maps into new bundles, and point indexes and contents to those."""
        store, bundles = self._store, Bundles(self._packs)
        chunk_maps = ((key, self._moved(self._bundles[key])) for key in self._keys)
        written_bytes = bundles.write(chunk_maps)

        def place_again(key: str) -> None:
            old = self._bundles[key]
            if key in self._bundles.repeated or not self._moves.keys().isdisjoint(old.pack_ids):
                name = index_name(key)
                try:
                    store.write(name, indexes.placed(store.read(name), bundles[key], self._packs))
                except (ValueError, DamagedIndexError):
                    raise damaged(store.label(name), "it fails its checks") from None

        store.each(place_again, [key for key in self._keys if index_name(key) in self._needed])
        for number, old in self._contents.items():
            version = self._history.version(number)
            keys = (key_of(name, file) for name, file in version.files.items())
            structs.replace(old, bundles=bundles.holding(keys)).write(store, version)
        self._needed.difference_update(f"recipes/{name}" for name in self._bundles.names)
        self._needed.update(f"recipes/{name}" for name in bundles.names)
        return written_bytes

    def _moved(self, chunk_map: ChunkMap) -> ChunkMap:
        for track in TRACKS:
            old, new = chunk_map.tracks[track], ChunkRanges()
            for span in old:
                if (moves := self._moves.get(span.pack_id)) is None:
                    new.numbers.extend(span)
                    continue
                for index, _, _, size in span.chunks(self._packs, 0):
                    new.add(moves[2 * index], moves[2 * index + 1], size)
            chunk_map.tracks[track] = new
        return chunk_map
