"""Compares a folder with its records, for `verify`."""

import os
from collections.abc import Iterator

from ultar_dataloader.errors import VersionError
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.record import is_own
from ultar_dataloader.versions.shards import fault_of


def problems_of(folder: Folder, number: int | str | None) -> Iterator[str]:
    """Hash all files of a version; without a number, the latest's deletions and overlays."""
    try:
        if not (number or folder.history.latest):
            return
        version = folder.history.version(number or folder.history.latest)
    except VersionError as error:
        yield str(error)
        return
    for name, file in version.files.items():
        if (number or is_own(name)) and (fault := fault_of(folder, name, file, is_thorough=True)):
            yield (
                f"{os.fsdecode(folder.path(name))!r} {fault} since version {version.number}; "
                "restore it from a store with `ultar-dataloader pull`"
            )
