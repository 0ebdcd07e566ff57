"""`Holdings`: the recipes of a store's versions, read as they are needed, without any listing."""

from collections.abc import Iterator

from ultar_dataloader.errors import DamagedStoreError
from ultar_dataloader.store import contents
from ultar_dataloader.store.bundles import RecipeBundles
from ultar_dataloader.store.contents import Contents
from ultar_dataloader.store.naming import key_of
from ultar_dataloader.store.objects import Store
from ultar_dataloader.store.packs import Packs
from ultar_dataloader.store.recipes import Recipe
from ultar_dataloader.store.sealing import damaged
from ultar_dataloader.versions.history import File, History


class Holdings:
    def __init__(self, store: Store, history: History) -> None:
        self.packs = Packs(store, {})
        self._store = store
        self._history = history
        self._bundles = RecipeBundles(self.packs)
        self._keys: dict[str, str] = {}
        """By SHA-256, for the versions that have been searched."""
        self._search = self._searched()

    def load(self, found: Contents) -> None:
        self._bundles.load(found.bundles)

    def recipe(self, name: str, file: File) -> Recipe:
        """Of a file of a version that has been loaded."""
        recipe = self._bundles[key_of(name, file)]
        is_same = file.content.startswith("etag:") or file.content == f"sha256:{recipe.sha256}"
        if not is_same or recipe.size != file.size:
            raise damaged(self._store.label("recipes"), f"the recipe of {name!r} is another file's")
        return recipe

    def has(self, sha256: str) -> bool:
        """Whether some version could give these bytes back."""
        while sha256 not in self._keys:
            if next(self._search, None) is None:
                return False
        try:
            self.packs.load(self._bundles[self._keys[sha256]].pack_ids)
        except DamagedStoreError:
            return False
        return True

    def _searched(self) -> Iterator[int]:
        """Take in one version a step. The folder most likely has a recent one."""
        seen: set[str] = set()
        for number in range(self._history.latest, 0, -1):
            version = self._history.version(number)
            try:
                if found := contents.find(self._store, version):
                    self.load(found)
                    keys = {key_of(name, file) for name, file in version.files.items()} - seen
                    self._keys.update((self._bundles[key].sha256, key) for key in keys)
                    seen |= keys
            except DamagedStoreError:
                continue
            yield number
