"""Tells a store, and a folder with versions, from plain shards by the files that mark them."""

import errno
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ultar_dataloader.errors import UnavailableError, VersionError
from ultar_dataloader.shards import links
from ultar_dataloader.shards.inputs import Inputs, absolute_folder, upwards
from ultar_dataloader.storage.location import Location, locate
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.shard_names import is_archive
from ultar_dataloader.util.wording import listed

HISTORY = b".ultar/versions"
OVERLAYS = ".ultar/overlays/"
"""Where a version's own files are. Their names are hashes of their content."""

ABOVE = b".ultar.above"
"""In a remote folder, it says that one above has versions, which its listing would not show."""

SIGN = b"ultar.history.tar.utix"
"""Beside shards that have deletions or overlays, it names the version that a reader must find.

It is named like an index, so that whatever copies or serves the indexes takes it along.
"""

STORE_MARKER = b"ultar.store"
"""The file that makes a folder a store."""

_FIRST_RECORD = HISTORY + b"/00000001"
_SIGN_HEAD = b"ultar-history 1\n"
_SIGN_LINE = re.compile(rb"(\d{8}) (ultar-version \d+ [0-9a-f]{64})\n")

_PASSING = (errno.ETIMEDOUT, errno.ECANCELED, errno.EMFILE, errno.ENFILE)
"""Servers have many ways to refuse what they lack, such as 400 and 403. These are none of them."""

_PROBE_COUNT_MAX = 32
"""How many requests for histories are in flight at once."""

_Answer = TypeVar("_Answer")


class Need(NamedTuple):
    """A line of a sign."""

    number: int
    head: bytes
    """The first line of that version's record, which has the hash of the rest."""

    def is_met_by(self, records: Location) -> bool:
        return _starts_with(records / f"{self.number:08d}", self.head)


def is_store(inputs: Inputs) -> bool:
    if len(inputs.paths) > 1 or is_archive(inputs.paths[0]):
        return False
    try:
        locate(os.path.join(inputs.paths[0], STORE_MARKER), inputs.storage).open().close()
    except OSError:
        # Whatever is tried next will fail with a message about the user's own path.
        return False
    return True


def versioned_folders(inputs: Inputs, shards: list[bytes]) -> dict[bytes, int]:
    """The folders with versions above any shard or link's target, outermost first, with a slash.

    Each comes with the latest version that a sign names, or 0. It raises for a history that is
    known to be there, and cannot be reached.
    """
    paths = itertools.chain(shards, *links.aliases(shards).values())
    parents = {absolute_folder(x) for x in {path[: path.rfind(b"/") + 1] for path in paths}}
    folders = {above for parent in parents for above in upwards(parent)}
    local = [x for x in folders if not is_url(x)]
    # A sign is written after its version, so it must be read before.
    signs = {x + SIGN: read_sign(locate(x + SIGN, inputs.storage)) for x in local}
    found = list(filter(_has_local_history, local))
    if remote := folders.difference(local):
        found += _remote_histories(inputs, remote, set(filter(is_url, parents)), signs)
    # Through links, one folder may have several paths. That of the shards themselves counts.
    given = {x for path in inputs.paths for x in upwards(absolute_folder(path))}
    found.sort(key=lambda x: (x in given, x))
    tops = sorted({x if is_url(x) else os.path.realpath(x): x for x in found}.values())

    numbers = dict.fromkeys(tops, 0)
    for need in sorted({x for needs in signs.values() for x in needs}):
        places = sorted(path for path, needs in signs.items() if need in needs)
        nearest = sorted(tops, key=lambda x: (places[0].startswith(x), len(x)), reverse=True)
        meeting = (x for x in nearest if need.is_met_by(locate(x + HISTORY, inputs.storage)))
        if (top := next(meeting, None)) is None:
            raise _out_of_reach(need, places)
        numbers[top] = need.number
    return numbers


def read_sign(location: Location) -> list[Need]:
    """It has a need for each history whose edits reach the shards there."""
    try:
        content = location.read()
    except OSError as error:
        _raise_unless_absent(location, error)
        return []
    # Some web servers answer for what they lack with a page of their own.
    if location.is_remote and not content.startswith(b"ultar-history "):
        return []
    head, *lines = content.splitlines(keepends=True) or [b""]
    needs = [Need(int(x[1]), x[2]) for x in map(_SIGN_LINE.fullmatch, lines) if x]
    if head != _SIGN_HEAD or not needs or len(needs) < len(lines):
        is_newer = re.fullmatch(rb"ultar-history ([2-9]|\d\d+)\n", head)
        raise VersionError(
            f"{str(location)!r}: it is of a newer format; upgrade Ultar"
            if is_newer
            else f"{str(location)!r}: it is damaged; remove it, and have `ultar-dataloader commit` "
            "write it again in the folder that has .ultar"
        )
    return needs


def write_sign(location: Location, needs: Sequence[Need]) -> None:
    if needs:
        location.write(_SIGN_HEAD + b"".join(b"%08d %b\n" % need for need in sorted(needs)))
    else:
        location.remove()


def in_parallel(ask: Callable[[bytes], _Answer], paths: Iterable[bytes]) -> dict[bytes, _Answer]:
    """For a question that takes a request."""
    from ultar_dataloader.util.threads import Threads

    asked = list(paths)
    with Threads(_PROBE_COUNT_MAX) as pool:
        return dict(zip(asked, pool.map(ask, asked), strict=True))


def _has_local_history(folder: bytes) -> bool:
    try:
        return stat.S_ISDIR(os.stat(folder + HISTORY).st_mode)
    except NotADirectoryError:
        return False
    except OSError as error:
        own, cause = os.path.dirname(folder + HISTORY), error.strerror
        # A folder above the working one may be closed to us as a whole.
        if not os.path.lexists(own):
            return False
        if error.errno == errno.ENOENT:
            if os.path.exists(own) and not os.path.lexists(folder + HISTORY):
                return False
            cause = "a link leads nowhere"
        raise VersionError(
            f"{os.fsdecode(folder + HISTORY)!r}: the history cannot be read: {cause}; restore "
            f"access to it. {_WITHOUT_HISTORY}"
        ) from None


def _remote_histories(
    inputs: Inputs, folders: set[bytes], parents: set[bytes], signs: dict[bytes, list[Need]]
) -> list[bytes]:
    """It adds to `signs`. A listing has shown what is below it. Other folders cost two requests."""
    hidden = inputs.storage.service().hidden
    seen = {os.fsencode(top + name) for top, names in hidden.items() for name in names}
    tops = tuple(map(os.fsencode, hidden))
    starts = [x for x in parents if not x.startswith(tops)]
    starts += [x for x in tops if x + ABOVE in seen or x + SIGN in seen]
    unknown = {x for start in starts for x in upwards(start) if not x.startswith(tops)}

    def ask(path: bytes) -> list[Need] | bool:
        location = locate(path, inputs.storage)
        if path.endswith(_FIRST_RECORD):
            return _starts_with(location, b"ultar-version ")
        return read_sign(location)

    probes = [x + name for x in unknown for name in (SIGN, _FIRST_RECORD)]
    answers = in_parallel(ask, probes + [x + SIGN for x in folders if x + SIGN in seen])
    signs |= {path: x for path, x in answers.items() if isinstance(x, list)}
    records = {x: x + _FIRST_RECORD for x in folders | unknown}
    return [x for x, record in records.items() if record in seen or answers.get(record)]


def _starts_with(location: Location, start: bytes) -> bool:
    try:
        with location.open() as file:
            return file.read(len(start)) == start
    except OSError as error:
        _raise_unless_absent(location, error)
        return False


def _raise_unless_absent(location: Location, error: OSError) -> None:
    if error.errno in _PASSING:
        raise UnavailableError._of(str(location), error) from None
    if not location.is_remote and error.errno != errno.ENOENT and os.path.lexists(location.path):
        raise VersionError(f"{str(location)!r}: cannot be read: {error.strerror}") from None


_WITHOUT_HISTORY = "Dataset(..., version=0) reads the shards with their deleted rows, uncorrected"


def _out_of_reach(need: Need, signs: list[bytes]) -> VersionError:
    record = f"{HISTORY.decode()}/{need.number:08d}"
    return VersionError(
        f"{listed(map(os.fsdecode, signs), most=3)}: the shards there have deletions or "
        f"corrections, but their record {record!r} is missing, hidden or another one, in that "
        "folder and in those above; copy or serve .ultar with the shards, or write plain ones with "
        f"`ultar-dataloader pack --version`. {_WITHOUT_HISTORY}, and so does every reader once "
        f"you remove each {SIGN.decode()}"
    )
