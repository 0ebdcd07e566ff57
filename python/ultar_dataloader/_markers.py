"""Tells a store, and a folder with versions, from plain shards by the files that mark them."""

import errno
import os

from ultar_dataloader._origin import Origin, absolute_folder, upwards
from ultar_dataloader.errors import VersionError
from ultar_dataloader.remote.files import Files
from ultar_dataloader.remote.urls import is_url

HISTORY = b".ultar/versions"
ABOVE = b".ultar.above"
"""In a remote folder, it says that one above has versions, which its listing would not show."""

STORE_MARKER = b"ultar.store"
"""The file that makes a folder a store."""

_FIRST_RECORD = HISTORY + b"/00000001"
_PROBED_MAX = 8
"""Each costs a request. Of more remote folders, only those above all shards are looked into."""


def is_store(origin: Origin) -> bool:
    if len(origin.inputs) > 1 or origin.inputs[0].lower().endswith(b".tar"):
        return False
    try:
        return _has(origin, os.path.join(origin.inputs[0], STORE_MARKER))
    except VersionError:
        # Whatever is tried next will fail with a message about the user's own path.
        return False


def versioned_folders(origin: Origin, shards: list[bytes]) -> list[bytes]:
    """The folders with versions above any of the shards, outermost first, with a slash."""
    parents = {absolute_folder(x) for x in {path[: path.rfind(b"/") + 1] for path in shards}}
    folders = {above for parent in parents for above in upwards(parent)}
    found = {x for x in folders if not is_url(x) and os.path.isdir(x + HISTORY)}
    unknown: set[bytes] = set(filter(is_url, folders))
    if unknown:
        hidden = origin.storage.service().hidden
        seen = {os.fsencode(top + name) for top, names in hidden.items() for name in names}
        found |= {x for x in unknown if x + _FIRST_RECORD in seen}
        listed = tuple(map(os.fsencode, hidden))
        starts = [x for x in parents if is_url(x) and not x.startswith(listed)]
        starts += [x for x in listed if x + ABOVE in seen]
        unknown = {x for start in starts for x in upwards(start) if not x.startswith(listed)}
        if len(unknown) > _PROBED_MAX:
            unknown = {x for x in unknown if all(start.startswith(x) for start in starts)}
    found |= {x for x in unknown if _has(origin, x + _FIRST_RECORD, b"ultar-version ")}
    return sorted(found)


def _has(origin: Origin, path: bytes, start: bytes = b"") -> bool:
    """Web servers answer for what they lack with any refusal, or with a page of their own."""
    try:
        with Files(origin.storage).open_in_place(path) as file:
            return not start or file.read(len(start)) == start
    except OSError as error:
        if error.errno != errno.ETIMEDOUT:
            return False
        raise VersionError(f"{os.fsdecode(path)!r}: cannot be read: {error.strerror}") from None
