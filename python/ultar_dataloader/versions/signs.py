"""Keeps the signs beside the shards true, by which a reader knows that it must find a history."""

import errno
import os
import re
from collections.abc import Iterable

from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.markers import (
    SIGN,
    Need,
    in_parallel,
    read_sign,
    versioned_folders,
    write_sign,
)
from ultar_dataloader.storage.location import Location
from ultar_dataloader.versions.edits import read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.history import History, Version


def check(folder: Folder, names: Iterable[str]) -> None:
    """Raise if any of these shards of the folder needs a version that is out of reach."""
    versioned_folders(folder.inputs, list(map(folder.path, names)))


def update(folder: Folder) -> None:
    """Have each folder with edited shards name the latest version, and no other folder name any."""
    history, number = folder.history, 0
    # Of two writers, the one with the earlier version may have come last.
    while history.has_edits() and number != history.latest:
        _write_all(folder, history.version(number := history.latest))
        history.refresh()


def put(place: Location, history: History, *, is_needed: bool = True) -> None:
    """What other histories need of that folder stays."""
    needs = read_sign(place / SIGN)
    wanted = [x for x in needs if x.number > history.latest or x.head != history.head(x.number)]
    wanted += [Need(history.latest, history.head(history.latest))] * is_needed
    if set(wanted) != set(needs):
        write_sign(place / SIGN, wanted)


def folders_of(names: Iterable[str]) -> set[str]:
    """The subfolders that lead to these files, each with its slash."""
    return {name[: slash.end()] for name in names for slash in re.finditer("/", name)}


def _write_all(folder: Folder, version: Version) -> None:
    all_names = {"", *folders_of(version.shard_names)}
    try:
        edits = read_edits(version, folder.fetch)
    except VersionError:
        # A pull does not get those of a version that the store has lost.
        needy = all_names
    else:
        purged = folder.history.purged_keys()
        needy = folders_of(name for edit in edits for name in edit.places)
        needy |= {"" for edit in edits if edit.places or not purged.issuperset(edit.keys)}

    def write(name: bytes) -> None:
        try:
            put(folder.root / name, folder.history, is_needed=os.fsdecode(name) in needy)
        except OSError as error:
            # The sign at the top speaks for a subfolder that is not ours to write to.
            if not name or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise VersionError(
                    f"{str(folder.root / name / SIGN)!r}: cannot be written: {error.strerror}. "
                    f"Version {version.number} holds here, but a copy without .ultar would miss "
                    "it; make room or grant access, and run `ultar-dataloader commit`"
                ) from None

    in_parallel(write, (os.fsencode(x) for x in sorted(all_names) if _is_own(folder, x)))


def _is_own(folder: Folder, name: str) -> bool:
    """A link may lead to shards that others read without this history."""
    if folder.root.is_remote:
        return True
    path = os.path.join(os.path.realpath(folder.top), os.fsencode(name))
    return os.path.isdir(path) and os.path.realpath(path) == os.path.normpath(path)
