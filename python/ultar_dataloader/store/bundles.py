"""`Bundles`: objects with many chunk maps in each, so that small files cost no requests."""

import contextlib
import re
from collections.abc import Collection, Iterable
from typing import Self

import zstandard

from ultar_dataloader.errors import DamagedStoreError
from ultar_dataloader.store.chunk_map import ChunkMap, PackId
from ultar_dataloader.store.contents import Contents
from ultar_dataloader.store.objects import Store, damaged, key_of, parse, seal, unseal
from ultar_dataloader.store.packs import Packs
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.versions.envelope import Count, json_of
from ultar_dataloader.versions.record import File

_NAME = re.compile(r"[0-9a-f]{32}")
_BUNDLE_BYTES = 16 << 20

_Sizes = dict[int, tuple[int, int]]
"""For each pack, its bytes and its chunks."""


class Bundles:
    """The chunk maps of the bundles that have been read or written. They stay encoded until used.

    `packs` learns what the bundles say of the packs.
    """

    def __init__(self, packs: Packs) -> None:
        self.names: list[str] = []
        self.unsound: set[str] = set()
        """Bundles with a chunk map that lacks a pack or an index."""
        self.repeated: set[str] = set()
        """Keys that had several chunk maps, of which the placed index may follow any."""
        self.facts: dict[str, tuple[int, int, int]] = {}
        """The size, rows and digest of each shard that was found usable or written."""
        self.damage: list[DamagedStoreError] = []
        self.packs = packs
        self._store = packs.store
        self._texts: dict[str, tuple[str, bytes]] = {}

    @classmethod
    def of(cls, store: Store, found: Contents) -> Self:
        """Those of one version. They take no listing, so a web server can serve them."""
        bundles = cls(Packs(store, {}))
        bundles.load(found.bundles)
        return bundles

    def __contains__(self, key: str) -> bool:
        return key in self._texts

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, key: str) -> ChunkMap:
        if key not in self._texts:
            raise self._store.missing(f"recipes/*: {key}")
        name, text = self._texts[key]
        return ChunkMap.decode(text, self._label(name))

    def chunk_map(self, name: str, file: File) -> ChunkMap:
        found = self[key_of(name, file)]
        if not file.may_have_hash(found.sha256) or found.size != file.size:
            raise damaged(self._label(""), f"the chunk map of {name!r} is another file's")
        return found

    def holding(self, keys: Iterable[str]) -> list[str]:
        """The bundles to read for these keys. A later one counts, so the unsound come first."""
        names = {self._texts[key][0] for key in keys}
        return [name for name in self.names if name in names]

    def load(self, names: Iterable[str]) -> None:
        wanted = [name for name in names if name not in self.names]
        for name, data in zip(wanted, self._fetch(wanted), strict=True):
            sizes, texts = self._parse(name, data)
            self.packs.sizes.update((pack_id, size) for pack_id, (size, _) in sizes.items())
            self._adopt(name, sizes, texts)

    def load_usable(self, indexes: Collection[str]) -> None:
        """Read all bundles, and keep the chunk maps whose packs and indexes have been listed."""
        names = sorted(filter(_NAME.fullmatch, self._store.sizes("recipes")))
        seen: set[str] = set()
        for name, data in zip(names, self._fetch(names), strict=True):
            try:
                sizes, texts = self._parse(name, data)
                present = {x for x, (size, _) in sizes.items() if self.packs.sizes.get(x) == size}
                usable, facts = {}, {}
                for key, text in texts.items():
                    chunk_map = ChunkMap.decode(text, self._label(name))
                    is_indexed = not chunk_map.facts or f"{key}.utix" in indexes
                    if is_indexed and chunk_map.pack_ids <= present:
                        usable[key] = text
                        facts.update(_facts_of(key, chunk_map))
            except DamagedStoreError as error:
                self.damage.append(error)
                continue
            self.facts.update(facts)
            self.repeated.update(seen.intersection(texts))
            seen.update(texts)
            if len(usable) < len(texts):
                self.unsound.add(name)
            self._adopt(name, sizes, usable)

    def write(self, chunk_maps: Iterable[tuple[str, ChunkMap]]) -> int:
        """Put chunk maps into new bundles, and return the bytes of those."""
        written_bytes = text_bytes = 0
        texts: dict[str, bytes] = {}
        sizes: _Sizes = {}
        for key, chunk_map in chunk_maps:
            texts[key] = chunk_map.encode()
            self.facts.update(_facts_of(key, chunk_map))
            for pack_id in chunk_map.pack_ids:
                sizes[pack_id] = self.packs.sizes[pack_id], self.packs.count(pack_id)
            text_bytes += len(texts[key])
            if text_bytes >= _BUNDLE_BYTES:
                written_bytes += self._write(sizes, texts)
                texts, sizes, text_bytes = {}, {}, 0
        return written_bytes + (self._write(sizes, texts) if texts else 0)

    def _write(self, sizes: _Sizes, texts: dict[str, bytes]) -> int:
        head = {f"{pack_id:016x}": size for pack_id, size in sorted(sizes.items())}
        lines = [key.encode() + b" " + text for key, text in texts.items()]
        data = seal("recipes", zstandard.compress(b"\n".join([json_of(head, spaces=True), *lines])))
        name = short_hash(data)
        self._store.write(f"recipes/{name}", data)
        self._adopt(name, sizes, texts)
        return len(data)

    def _fetch(self, names: list[str]) -> list[bytes]:
        return self._store.each(lambda name: self._store.read(f"recipes/{name}"), names)

    def _parse(self, name: str, data: bytes) -> tuple[_Sizes, dict[str, bytes]]:
        body = unseal("recipes", data, label := self._label(name))
        if short_hash(data) != name:
            raise damaged(label, "it does not have the hash that is its name")
        # `decompress` would allocate whatever size the frame claims.
        frame = zstandard.ZstdDecompressor().decompressobj()
        with contextlib.suppress(zstandard.ZstdError):
            body = frame.decompress(body)
        if not frame.eof:
            raise damaged(label, "it is no whole zstd frame")
        head, *lines = body.split(b"\n")
        sizes = parse(head, dict[PackId, tuple[Count, Count]], label)
        texts = {line[:32].decode(errors="replace"): line[33:] for line in lines}
        return {int(pack_id, 16): size for pack_id, size in sizes.items()}, texts

    def _adopt(self, name: str, sizes: _Sizes, texts: dict[str, bytes]) -> None:
        if name not in self.names:
            self.names.insert(0 if name in self.unsound else len(self.names), name)
        self.packs.counts.update((pack_id, count) for pack_id, (_, count) in sizes.items())
        self._texts.update((key, (name, text)) for key, text in texts.items())

    def _label(self, name: str) -> str:
        return self._store.label(f"recipes/{name}")


def _facts_of(key: str, chunk_map: ChunkMap) -> dict[str, tuple[int, int, int]]:
    return {key: (chunk_map.size, *chunk_map.facts)} if chunk_map.facts else {}
