"""`Books`: the objects that hold recipes, many in each, so that small files cost no requests."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping

import zstandard

from ultar_dataloader.errors import DamagedStoreError
from ultar_dataloader.store.objects import Store
from ultar_dataloader.store.recipes import Recipe
from ultar_dataloader.store.sealing import damaged, seal, unseal

_NAME = re.compile(r"[0-9a-f]{32}")
_BOOK_BYTES = 16 << 20


class Books:
    """The recipes of the books that have been read or written. They stay encoded until used."""

    def __init__(self, store: Store) -> None:
        self.pack_sizes: dict[int, int] = {}
        self.names: list[str] = []
        self.unsound: set[str] = set()
        """Books with a recipe that lacks a pack or an index."""
        self.repeated: set[str] = set()
        """Keys that had several recipes, of which the placed index may follow any."""
        self.damage: list[DamagedStoreError] = []
        self._store = store
        self._recipes: dict[str, tuple[str, bytes]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._recipes

    def __len__(self) -> int:
        return len(self._recipes)

    def __getitem__(self, key: str) -> Recipe:
        if key not in self._recipes:
            raise self._store.missing(f"recipes/*: {key}")
        name, text = self._recipes[key]
        return Recipe.decode(text, self._store.label(f"recipes/{name}"))

    def holding(self, keys: Iterable[str]) -> list[str]:
        """The books to read for these keys. A later recipe counts, so the unsound come first."""
        names = {self._recipes[key][0] for key in keys}
        return [name for name in self.names if name in names]

    def load(self, names: Iterable[str]) -> None:
        wanted = [name for name in names if name not in self.names]
        for name, data in zip(wanted, self._fetch(wanted), strict=True):
            self._adopt(name, *self._parse(name, data))

    def load_usable(self, pack_sizes: Mapping[int, int], indexes: Collection[str]) -> None:
        """Read all books, and keep the recipes for which the store has those packs and indexes."""
        names = sorted(filter(_NAME.fullmatch, self._store.sizes("recipes")))
        seen: set[str] = set()
        for name, data in zip(names, self._fetch(names), strict=True):
            try:
                sizes, texts = self._parse(name, data)
                recipes = (Recipe.decode(x, self._label(name)) for x in texts.values())
                present = {x for x, size in sizes.items() if pack_sizes.get(x) == size}
                usable = {
                    key: text
                    for (key, text), recipe in zip(texts.items(), recipes, strict=True)
                    if recipe.pack_ids <= present and (not recipe.facts or f"{key}.utix" in indexes)
                }
            except DamagedStoreError as error:
                self.damage.append(error)
                continue
            self.repeated.update(seen.intersection(texts))
            seen.update(texts)
            if len(usable) < len(texts):
                self.unsound.add(name)
            self._adopt(name, sizes, usable)

    def write(self, recipes: Iterable[tuple[str, Recipe]], pack_sizes: Mapping[int, int]) -> int:
        """Put recipes into new books, and return the bytes of those."""
        written_bytes = text_bytes = 0
        texts: dict[str, bytes] = {}
        sizes: dict[int, int] = {}
        for key, recipe in recipes:
            texts[key] = recipe.encode()
            sizes.update((pack_id, pack_sizes[pack_id]) for pack_id in recipe.pack_ids)
            text_bytes += len(texts[key])
            if text_bytes >= _BOOK_BYTES:
                written_bytes += self._write(sizes, texts)
                texts, sizes, text_bytes = {}, {}, 0
        return written_bytes + (self._write(sizes, texts) if texts else 0)

    def _write(self, sizes: dict[int, int], texts: dict[str, bytes]) -> int:
        head = json.dumps({f"{pack_id:016x}": size for pack_id, size in sorted(sizes.items())})
        lines = [head.encode(), *(key.encode() + b" " + text for key, text in texts.items())]
        data = seal("recipes", zstandard.compress(b"\n".join(lines)))
        name = hashlib.sha256(data).hexdigest()[:32]
        self._store.write(f"recipes/{name}", data)
        self._adopt(name, sizes, texts)
        return len(data)

    def _fetch(self, names: list[str]) -> list[bytes]:
        return self._store.each(lambda name: self._store.read(f"recipes/{name}"), names)

    def _parse(self, name: str, data: bytes) -> tuple[dict[int, int], dict[str, bytes]]:
        body = unseal("recipes", data, self._label(name))
        if hashlib.sha256(data).hexdigest()[:32] != name:
            raise damaged(self._label(name), "it does not have the hash that is its name")
        try:
            head, *lines = zstandard.decompress(body).split(b"\n")
            sizes = {int(x, 16): int(size) for x, size in json.loads(head).items()}
            return sizes, {line[:32].decode(): line[33:] for line in lines}
        except (zstandard.ZstdError, AttributeError, TypeError, ValueError):
            raise damaged(self._label(name), "it is malformed") from None

    def _adopt(self, name: str, sizes: dict[int, int], texts: dict[str, bytes]) -> None:
        if name not in self.names:
            self.names.insert(0 if name in self.unsound else len(self.names), name)
        self.pack_sizes.update(sizes)
        self._recipes.update((key, (name, text)) for key, text in texts.items())

    def _label(self, name: str) -> str:
        return self._store.label(f"recipes/{name}")
