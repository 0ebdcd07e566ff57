"""Reads a tar or a table that is to become an overlay, and stores it with its index."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Iterator

from ultar_dataloader import tables
from ultar_dataloader._layer import Layer
from ultar_dataloader._origin import Origin
from ultar_dataloader._reports import USABLE
from ultar_dataloader._scratch import scratch_folder
from ultar_dataloader._table import Part
from ultar_dataloader._wording import listed
from ultar_dataloader.errors import DamagedShardError, VersionError
from ultar_dataloader.keyed import cells
from ultar_dataloader.keyed.columns import Distinct
from ultar_dataloader.remote.files import Files
from ultar_dataloader.versions.edits import Piece
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.record import File
from ultar_dataloader.versions.search import keys_of


class Overlay:
    """Its layer's files are local, and are ours."""

    def __init__(self, layer: Layer, label: str, suffix: str) -> None:
        self._layer = layer
        self.label = label
        self._suffix = suffix
        self.keys = keys_of(layer)
        if not self.keys:
            raise VersionError(f"{label!r}: it has no rows, so there is nothing to overlay")
        if repeated := [key for key, count in Counter(self.keys).items() if count > 1]:
            raise VersionError(f"{label!r}: several rows have {listed(repeated)}; keep one of each")
        self.fields = Distinct(Part(layer)).fields()
        if not self.fields:
            raise VersionError(
                f"{label!r}: it has keys only; add a column for each field, and fill it in"
            )

    def keep(self, folder: Folder) -> tuple[list[Piece], dict[str, File]]:
        pieces = []
        files: dict[str, File] = {}
        shards = self._layer.shards
        for i, (path, index_path) in enumerate(zip(*shards[:2], strict=True)):
            with open(path, "rb") as file, open(index_path, "rb") as index:
                kept = [folder.keep(file, self._suffix), folder.keep(index, "index")]
            files.update(kept)
            pieces.append(Piece(kept[0][0], kept[1][0], list(shards.facts_of(i))))
        return pieces, files


@contextlib.contextmanager
def read_overlay(origin: Origin, *, on: str | None) -> Iterator[Overlay]:
    label = os.fsdecode(origin.inputs[0])
    if not label.lower().endswith(".tar") and (on is not None or tables.is_table_name(label)):
        layer = cells.layer_of_files(
            origin, cells.Options(on, None, None, None, skips_blanks=True), io="auto"
        )
        assert layer
        yield Overlay(layer, label, "cells")
        return
    with scratch_folder() as scratch:
        path = os.path.join(scratch, "overlay.tar")
        try:
            with Files(origin.storage).open(origin.inputs[0]) as file, open(path, "wb") as copy:
                shutil.copyfileobj(file, copy)
        except OSError as error:
            raise VersionError(f"{label!r}: cannot be read: {error.strerror}") from None
        # The index has the mtime, and a content id must not depend on it.
        os.utime(path, ns=(0, 0))
        run = origin.run([os.fsencode(path)], mode="update", io="auto")
        if run.outcomes[0] not in USABLE:
            cause = run.report(0)["error"].replace(path, label)
            raise DamagedShardError(f"{cause}; an overlay is a plain tar or a table")
        yield Overlay(Layer(run.shards, fields=None, io="auto"), label, "tar")
