"""`EditedShards`: tells a reader of raw bytes which shards it would read without their edits."""

import os
from typing import NamedTuple

from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.shards.survey import open_shards
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.versions import pairs
from ultar_dataloader.versions.edits import Edit, read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.past import names_in
from ultar_dataloader.versions.placement import Placer
from ultar_dataloader.versions.record import files_of, plain_archives_of
from ultar_dataloader.versions.snapshot import shards_among


class EditedShards(NamedTuple):
    """Those of one folder's latest version."""

    folder: Folder
    version: Version
    edits: list[Edit]
    names: set[str]

    @classmethod
    def of(cls, top: bytes, expected: int, storage: Storage) -> "EditedShards | None":
        """None if there are no edits. `expected` is a version that is known to exist."""
        folder = Folder(Inputs([top], None, storage), top)
        folder.history.expect(expected)
        if not folder.history.latest:
            return None
        version = folder.history.version(folder.history.latest)
        edits = read_edits(version, folder.fetch)
        names = {name for edit in edits for name in edit.places}
        return cls(folder, version, edits, names) if edits else None

    def has(self, path: bytes) -> bool:
        """A shard that is not as recorded is searched, for which it needs an index."""
        folder, files = self.folder, self.version.files
        name = names_in([path], folder.top).get(0, "")
        if not shards_among(files_of(name)) or not (folder.root / name).exists():
            return False
        if is_pair(name) and name not in self.names and not pairs.has_idx(folder, name):
            return False
        is_placed = name in files and bool(files[name].facts or is_pair(name))
        if not is_placed and name in plain_archives_of(files):
            return False
        if is_placed and folder.look_at(name).is_same(files[name]):
            return name in self.names
        inputs = Inputs([path], None, folder.inputs.storage)
        shard_set = ShardSet(open_shards(inputs, io="auto"), fields=None, io="auto", inputs=inputs)
        placer = Placer(shard_set, {0: name}, files)
        return any(x.rows for x in placer.place(self.edits, os.fsdecode(path), is_whole=False))
