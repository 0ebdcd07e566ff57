"""Write a file so that a reader, or a crash, finds either its old content or its new content."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def write_atomically(path: str | os.PathLike[str], content: bytes | bytearray) -> None:
    with replacing(path) as file:
        file.write(content)


def create_atomically(path: str, content: bytes) -> None:
    """Raise `FileExistsError` if there is such a file. On NFS only a link can tell."""
    temporary = Path(path).with_name(f".ultar-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(temporary, path)
        except FileExistsError:
            # NFS may send the request again, and then finds the link that it has made.
            if not temporary.samefile(path):
                raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    _sync_folder(temporary.parent)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Give a file that creates or replaces the one at `path`, unless the block raises.

    A symlink is written through and stays a link. An existing file keeps its mode and, where we
    may set it, its owner; a new one gets its mode from the umask.
    """
    target = Path(os.path.realpath(path))
    try:
        previous = target.stat()
    except FileNotFoundError:
        previous = None

    # A process id would not be unique among the hosts that share an NFS folder.
    temporary = target.with_name(f".ultar-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if previous is not None:
                _copy_access(file.fileno(), previous)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    _sync_folder(target.parent)


def _copy_access(descriptor: int, previous: os.stat_result) -> None:
    # Only root may give a file away, but any member may set its group, so each is tried alone.
    for owner, group in ((-1, previous.st_gid), (previous.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    os.fchmod(descriptor, stat.S_IMODE(previous.st_mode))


def _sync_folder(folder: Path) -> None:
    """Make a rename in `folder` survive a crash."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some FUSE and network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
