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


def copy_tags(source: History, target: History, also: int | str | None = None) -> list[str]:
    """Return a sentence for each that means another version there. A web server lists none."""
    conflicts = []
    tags = dict(source.tags.items()) | ({also: source.tags[also]} if isinstance(also, str) else {})
    for name, tag in tags.items():
        if tag.number <= target.latest:
            theirs = target.tags.find(name) or target.tags.add(name, tag)
            if theirs != tag:
                conflicts.append(
                    f"the tag {name!r} stays version {theirs.number} in "
                    f"{os.fsdecode(target.folder)!r}, and is not made {tag.number}; remove one"
                )
    return conflicts
