"""Copies records between a folder's history and a store's, which must be one history."""

import os

from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.markers import HISTORY
from ultar_dataloader.storage.files import Files
from ultar_dataloader.versions.history import History


def history_of(folder: bytes, files: Files) -> History:
    return History(os.path.join(folder, HISTORY), files)


def check_shared(source: History, target: History) -> None:
    """Raise unless one history is the start of the other."""
    for ours, theirs in zip(source.versions(), target.versions(), strict=False):
        if ours.id != theirs.id:
            raise VersionError(
                f"{os.fsdecode(target.folder)!r}: the history has diverged from that in "
                f"{os.fsdecode(source.folder)!r}: version {ours.number} is {theirs.id[:12]} in "
                f"one and {ours.id[:12]} in the other; pull the store into a new folder and commit "
                "your changes there, or use another store"
            )


def copy_records(source: History, target: History, last: int) -> None:
    for version in source.versions():
        if target.latest < version.number <= last:
            try:
                target.append(version.record)
            except FileExistsError:
                check_shared(source, target)
