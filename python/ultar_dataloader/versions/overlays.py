"""Reads a tar or a table that is to become an overlay, and stores it with its index."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Iterator

from ultar_dataloader import tables
from ultar_dataloader._core import RunOptions, Shard, encode_cells
from ultar_dataloader.errors import DamagedShardError, VersionError
from ultar_dataloader.shards.containers import packed_kind
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import locate
from ultar_dataloader.tables import cells
from ultar_dataloader.util.shard_names import is_archive
from ultar_dataloader.util.temporaries import scratch_folder
from ultar_dataloader.util.wording import listed, text_of
from ultar_dataloader.versions.edits import Edit, Piece
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.record import File
from ultar_dataloader.views.columns import Column
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import Part, View

_PIECE_ROWS = 2**16
_PIECE_BYTES = 2**26


class Overlay:
    """Its shard set's files are local, and are ours."""

    def __init__(self, shard_set: ShardSet, label: str, suffix: str) -> None:
        self._shard_set = shard_set
        self.label = label
        self._suffix = suffix
        listings = Distinct(Part(shard_set)).listings(keys=True)
        self.keys = [text_of(key) for listing in listings for key in listing.keys]
        if not self.keys:
            raise VersionError(f"{label!r}: it has no rows, so there is nothing to overlay")
        if repeated := [key for key, count in Counter(self.keys).items() if count > 1]:
            raise VersionError(f"{label!r}: several rows have {listed(repeated)}; keep one of each")
        self.fields = Distinct(Part(shard_set)).fields()
        if not self.fields:
            raise VersionError(
                f"{label!r}: it has keys only; add a column for each field, and fill it in"
            )

    def keep(self, folder: Folder) -> tuple[list[Piece], dict[str, File]]:
        pieces = []
        files: dict[str, File] = {}
        shards = self._shard_set.shards
        for shard in map(shards.at, range(len(shards.paths))):
            with open(shard.path, "rb") as file, open(shard.index_path, "rb") as index:
                # The index comes first, as it alone tells a purge what a killed commit has left.
                kept = [folder.keep(index, "index"), folder.keep(file, self._suffix)]
            files.update(kept)
            pieces.append(
                Piece(kept[1][0], kept[0][0], (shard.size, shard.row_count, shard.digest))
            )
        return pieces, files


@contextlib.contextmanager
def read_overlay(inputs: Inputs, *, on: str | None) -> Iterator[Overlay]:
    label = os.fsdecode(inputs.paths[0])
    if not is_archive(label) and (on is not None or tables.is_table_name(label)):
        shard_set = cells.shard_set_of_files(
            inputs, cells.TableOptions(on, None, None, None, skips_blanks=True), io="auto"
        )
        assert shard_set
        yield Overlay(shard_set, label, "cells")
        return
    with scratch_folder() as scratch:
        path = os.path.join(scratch, "overlay.tar")
        try:
            with locate(inputs.paths[0], inputs.storage).fetched() as file:
                locate(path, inputs.storage).write(file)
        except OSError as error:
            raise VersionError(f"{label!r}: cannot be read: {error.strerror}") from None
        # The index has the mtime, and a content id must not depend on it.
        os.utime(path, ns=(0, 0))
        run = inputs.run(RunOptions("update"), [os.fsencode(path)])
        for _, problem in run.failures():
            remedy = f"{problem.remedy}; an overlay is a plain tar or a table"
            raise DamagedShardError._about(label, problem.cause, remedy)
        shard_set = ShardSet(run.shards, fields=None, io="auto")
        if kind := packed_kind(shard_set.lister().summary(0)):
            remedy = "an overlay is a plain tar, as `ultar-dataloader pack` writes, or a table"
            raise DamagedShardError._about(label, f"this is {kind}", remedy)
        yield Overlay(shard_set, label, "tar")


def without_rows(
    edit: Edit, dropped: Collection[int], folder: Folder
) -> tuple[Edit, dict[str, File]]:
    """Store an overlay anew without some of its rows, and return it with its files."""
    shard_set = folder.shard_set(
        Shard(folder.fetch(x.name), folder.fetch(x.index_name), *x.facts) for x in edit.pieces
    )
    reader, step = RowReader([View.of(shard_set)]), _PIECE_BYTES // shard_set.row_bytes
    step = max(1, min(step, _PIECE_ROWS))
    kept = [i for i in range(len(edit.keys)) if i not in dropped]
    pieces: list[Piece] = []
    files: dict[str, File] = {}
    for start in range(0, len(kept), step):
        samples = reader.take(kept[start : start + step])
        fields = {x: None for each in samples for x in each if isinstance(each[x], bytes)}
        cells, index, own = encode_cells(
            Column.of([os.fsencode(sample["__key__"]) for sample in samples]),
            {field: Column.of([sample.get(field) for sample in samples]) for field in fields},
        )
        stored = [folder.keep(bytes(cells), "cells"), folder.keep(index, "index")]
        files.update(stored)
        pieces.append(Piece(stored[0][0], stored[1][0], (own[0], own[1], own[2])))

    renumbered = {old: new for new, old in enumerate(kept)}
    places = {}
    for shard, (ours, rows) in edit.places.items():
        if pairs := [
            (renumbered[i], x) for i, x in zip(ours, rows, strict=True) if i in renumbered
        ]:
            places[shard] = [i for i, _ in pairs], [row for _, row in pairs]
    return Edit("overlay", [edit.keys[i] for i in kept], places, pieces, edit.is_confined), files
