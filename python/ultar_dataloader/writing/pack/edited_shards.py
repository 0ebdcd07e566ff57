"""`EditedShards`: the shards among the sources of `pack` that have deletions or overlays."""

import os
from collections.abc import Iterable, Iterator

from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import versioned_folders
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.store.dataset_opening import open_view
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.util.shard_names import has_packed_name, is_archive
from ultar_dataloader.writing.members import members_of


class EditedShards:
    """They are read as a `Dataset` reads them, and not as archives."""

    def __init__(self, paths: Iterable[bytes]) -> None:
        paths = list(paths)
        # A pair would be packed as plain files, with the bytes of its deleted documents.
        if pair := next(_edited_among(list(filter(is_pair, paths))), None):
            raise PackError(
                f"{os.fsdecode(pair)!r} is a token pair with deleted or corrected documents; "
                "pack its folder with --version"
            )
        # `pack` takes zips that cannot be shards, so only those with edits are opened as such.
        packed = set(_edited_among(list(filter(has_packed_name, paths))))
        tars = [x for x in paths if x in packed or (is_archive(x) and not has_packed_name(x))]
        self._rows: dict[bytes, tuple[int, range]] = {}
        inputs = Inputs(tars, None, Storage())
        if not versioned_folders(inputs, tars):
            return
        inputs.paths[:] = [path for path in tars if versioned_folders(inputs, [path])]
        self._view = view = open_view(inputs, None, fields=None, io="auto")
        if view.is_plain:
            return
        starts = view.shard_starts()
        for i, path in enumerate(view.base.shards.paths):
            self._rows[os.path.realpath(path)] = i, range(starts[i], starts[i + 1])

    def __contains__(self, path: bytes) -> bool:
        return bool(self._rows) and os.path.realpath(path) in self._rows

    def members(self, path: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The names and payloads of what is left of a shard, with its corrections."""
        shard_index, rows = self._rows[os.path.realpath(path)]
        if not rows:
            return
        key_rule = self._view.base.key_rule(shard_index)
        with stream_of_rows(self._view, rows) as samples:
            for sample in samples:
                for name, _, pieces in members_of(sample, key_rule, is_copy=True)[1]:
                    yield name, b"".join(pieces)


def _edited_among(paths: list[bytes]) -> Iterator[bytes]:
    storage = Storage()
    for top, expected in versioned_folders(Inputs(paths, None, storage), paths).items():
        from ultar_dataloader.versions import edited_shards  # It imports msgspec.

        if edited := edited_shards.EditedShards.of(top, expected, storage):
            yield from filter(edited.has, paths)
