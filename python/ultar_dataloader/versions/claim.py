"""Keeps apart the runs that must not change one folder at the same time, with or without locks.

Each writes a claim before it looks for another's. So of two that start together, one gives way.
"""

import contextlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager

from ultar_dataloader.errors import VersionError
from ultar_dataloader.storage.location import Location
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.locks import locked
from ultar_dataloader.util.threads import tidy_up
from ultar_dataloader.versions.folder import Folder

_OF_ANY_HOST = "held.lock"


@contextlib.contextmanager
def exclusively(folder: Folder, *, trusts_lock: bool = False) -> Iterator[None]:
    """Wait for the runs that a lock shows, and refuse to run beside any other.

    Some mounts keep each host's locks to itself. Unless the caller `trusts_lock`, the lock thus
    proves only that this host's claim is a dead run's.
    """
    in_cache = folder.inputs.storage.index_cache + b"-purge"
    host, claims = os.uname().nodename, folder.root / ".ultar/claims"
    of_host = short_hash(os.fsencode(host), in_cache if folder.root.is_remote else b"") + ".lock"
    with locked(in_cache if folder.root.is_remote else folder.path(".ultar")) as has_lock:
        name = (_OF_ANY_HOST if trusts_lock else of_host) if has_lock else _new_name()
        try:
            (claims / name).write(os.fsencode(f"process {os.getpid()} on {host}\n"))
            for other in (x for x in claims.names() if x.endswith(".lock") and x != name):
                if not (has_lock and other in (of_host, _OF_ANY_HOST)):
                    raise VersionError(
                        f"{str(claims / other)!r}: another run is changing this folder; let it "
                        "end, and try again. If it was killed, remove this file, which names it"
                    )
                (claims / other).remove()
            yield
        finally:
            tidy_up((claims / name).remove)


def for_commit(folder: Folder) -> AbstractContextManager[None]:
    """A version's number is taken by creating its record, which some servers let two writers do."""
    is_safe = not folder.root.is_remote or _creates_once(folder.root / ".ultar/probe")
    return contextlib.nullcontext() if is_safe else exclusively(folder)


def _creates_once(probe: Location) -> bool:
    try:
        probe.create(b"")
        probe.create(b"")
    except FileExistsError:
        return True
    finally:
        # Some logins may add objects, and remove none.
        with contextlib.suppress(OSError):
            tidy_up(probe.remove)
    return False


def _new_name() -> str:
    return f"{os.urandom(16).hex()}.lock"
