"""Tells a store, and a folder with versions, from plain shards by the files that mark them."""

import errno
import itertools
import os
import stat
import warnings

from ultar_dataloader.errors import UltarWarning, VersionError
from ultar_dataloader.shards import links
from ultar_dataloader.shards.inputs import Inputs, absolute_folder, upwards
from ultar_dataloader.storage.location import locate
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.wording import listed

HISTORY = b".ultar/versions"
OVERLAYS = ".ultar/overlays/"
"""Where a version's own files are. Their names are hashes of their content."""

ABOVE = b".ultar.above"
"""In a remote folder, it says that one above has versions, which its listing would not show."""

STORE_MARKER = b"ultar.store"
"""The file that makes a folder a store."""

_FIRST_RECORD = HISTORY + b"/00000001"
_PROBE_COUNT_MAX = 32
"""How many requests for histories are in flight at once."""


def is_store(inputs: Inputs) -> bool:
    if len(inputs.paths) > 1 or inputs.paths[0].lower().endswith(b".tar"):
        return False
    # After a failure, whatever is tried next will fail with a message about the user's own path.
    return _look_for(inputs, os.path.join(inputs.paths[0], STORE_MARKER)) is True


def versioned_folders(inputs: Inputs, shards: list[bytes]) -> list[bytes]:
    """The folders with versions above any shard or link's target, outermost first, with a slash.

    It warns of those that cannot be looked into, whose deleted rows would be read.
    """
    paths = itertools.chain(shards, *links.aliases(shards).values())
    parents = {absolute_folder(x) for x in {path[: path.rfind(b"/") + 1] for path in paths}}
    folders = {above for parent in parents for above in upwards(parent)}
    answers = {x: _has_local_history(x) for x in folders if not is_url(x)}
    if remote := set(filter(is_url, folders)):
        answers |= _remote_histories(inputs, remote, set(filter(is_url, parents)))
    failures = sorted((x, error) for x, error in answers.items() if isinstance(error, OSError))
    for folder, error in failures:
        if error.errno in (errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE):
            path = os.fsdecode(folder + _FIRST_RECORD)
            raise VersionError(f"{path!r}: cannot be read: {error.strerror}")
    if failures:
        histories = listed((os.fsdecode(x + HISTORY) for x, _ in failures), most=3)
        message = (
            f"cannot look for versions in {histories}: {failures[0][1].strerror}. If there are "
            "any, their deleted rows are read and their corrections are not; allow access to "
            "that path, or have the server answer 404 for it"
        )
        warnings.warn(message, UltarWarning, stacklevel=4)
    # Through links, one folder may have several paths. That of the shards themselves counts.
    given = {x for path in inputs.paths for x in upwards(absolute_folder(path))}
    found = sorted((x for x in answers if answers[x] is True), key=lambda x: (x in given, x))
    return sorted({x if is_url(x) else os.path.realpath(x): x for x in found}.values())


def _has_local_history(folder: bytes) -> bool | OSError:
    try:
        return stat.S_ISDIR(os.stat(folder + HISTORY).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        # A folder above the working one may be closed to us as a whole.
        return error if os.path.lexists(os.path.dirname(folder + HISTORY)) else False


def _remote_histories(
    inputs: Inputs, folders: set[bytes], parents: set[bytes]
) -> dict[bytes, bool | OSError]:
    """A listing has shown those below it. Each of the others costs a request."""
    from concurrent.futures import ThreadPoolExecutor

    hidden = inputs.storage.service().hidden
    seen = {os.fsencode(top + name) for top, names in hidden.items() for name in names}
    tops = tuple(map(os.fsencode, hidden))
    starts = [x for x in parents if not x.startswith(tops)] + [x for x in tops if x + ABOVE in seen]
    unknown = list({x for start in starts for x in upwards(start) if not x.startswith(tops)})
    with ThreadPoolExecutor(_PROBE_COUNT_MAX) as pool:
        found = pool.map(lambda x: _look_for(inputs, x + _FIRST_RECORD, b"ultar-version "), unknown)
        probed = dict(zip(unknown, found, strict=True))
    return {x: x + _FIRST_RECORD in seen for x in folders} | probed


def _look_for(inputs: Inputs, path: bytes, start: bytes = b"") -> bool | OSError:
    """Whether a file is there, or why that is not known."""
    try:
        with locate(path, inputs.storage).open() as file:
            # Some web servers answer for what they lack with a page of their own.
            return not start or file.read(len(start)) == start
    except OSError as error:
        is_page = error.errno == errno.ESPIPE
        return False if is_page or error.errno in (errno.ENOENT, errno.ENOTDIR) else error
