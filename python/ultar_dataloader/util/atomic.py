"""Publishes a file so that a reader, or a crash, finds either its old content or its new."""

import contextlib
import errno
import functools
import os
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.temporaries import abandoned, held, sweep_now_and_then

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)

_BUFFER_BYTES = 1 << 20

_CLAIM_SECONDS = 15.0
"""A claim is held for one rename, so one that lasts so long is probably a killed writer's."""


def write_atomically(path: str | os.PathLike[str], content: bytes | bytearray) -> None:
    with replacing(path) as file:
        file.write(content)


def create_atomically(path: str, content: bytes) -> None:
    """Raise `FileExistsError` if there is such a file. On NFS only a link can tell."""
    target = Path(path)
    sweep_now_and_then(target.parent)
    with naming(target):
        if _create_nameless(target, content):
            sync_folder(target.parent)
            return
        with held(target.parent) as file:
            file.write(content)
            publish_new(file, target)


def _create_nameless(target: Path, content: bytes) -> bool:
    """Return whether the system can do this, which NFS cannot.

    A kill just after the link would leave a named temporary, and the next run, which finds its
    work done, would write nothing and so not clear it.
    """
    try:
        descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except OSError:
        return False
    with open(descriptor, "wb") as file:
        file.write(content)
        _sync(file)
        try:
            # The path is absolute; the descriptor only makes Python call linkat, which follows it.
            os.link(f"/proc/self/fd/{descriptor}", target, src_dir_fd=descriptor)
        except FileExistsError:
            raise
        except OSError:
            return False
    return True


def publish_new(file: BinaryIO, target: Path) -> None:
    """Give a finished file its name, or raise `FileExistsError` if another file has that."""
    _sync(file)
    temporary = file.name
    try:
        # Unlike a rename, this cannot replace the file of another writer.
        os.link(temporary, target)
    except FileExistsError:
        # NFS may send the request again, and then finds the link that it has made.
        if not (target.exists() and target.samefile(temporary)):
            raise
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        # FAT, SMB and gcsfuse have no hard links, so there the writers take turns.
        with _claimed(target):
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, "File exists", str(target)) from None
            os.rename(temporary, target)
    sync_folder(target.parent)


@contextlib.contextmanager
def _claimed(target: Path) -> Iterator[None]:
    """Only one writer can make a folder, even where locks are missing or end at the machine."""
    claim = target.with_name(f".ultar-{short_hash(os.fsencode(target.name))}.claim")
    deadline = time.monotonic() + _CLAIM_SECONDS
    while True:
        try:
            claim.mkdir()
            break
        except FileExistsError:
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, "File exists", str(target)) from None
        if time.monotonic() > deadline:
            cause = f"another writer is making {target.name!r}; if it was killed, remove its claim"
            raise OSError(errno.EBUSY, cause, str(claim))
        time.sleep(0.02)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            claim.rmdir()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Give a file that creates or replaces the one at `path`, unless the block raises.

    A symlink is replaced, as it may lead from a `cp -rs` copy into the original. An existing file
    keeps its mode and, where we may set it, its owner; a new one gets its mode from the umask. If
    the process is killed, the next one that writes in the folder removes the temporary file.
    """
    target = Path(path).absolute()
    try:
        previous = None if target.is_symlink() else target.stat()
    except FileNotFoundError:
        previous = None

    sweep_now_and_then(target.parent)
    with naming(target), held(target.parent, buffer_bytes=_BUFFER_BYTES) as file:
        if previous is not None:
            _copy_access(file.fileno(), previous)
        yield file
        _sync(file)
        os.replace(file.name, target)
    sync_folder(target.parent)


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put `path` into an error for lack of room, which comes without a name or with a temporary."""
    try:
        yield
    except OSError as error:
        is_named = error.filename and ".ultar-" not in str(error.filename)
        if error.errno not in NO_ROOM or is_named:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _copy_access(descriptor: int, previous: os.stat_result) -> None:
    # Only root may give a file away, but any member may set its group, so each is tried alone.
    for owner, group in ((-1, previous.st_gid), (previous.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    os.fchmod(descriptor, stat.S_IMODE(previous.st_mode))


def sync_folder(folder: Path) -> None:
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


class Burst:
    """Publishes many small files below a folder, without a lock or a sync for each.

    One held file there stands for all its temporaries, whose names start as its own.
    """

    def __init__(self, root: Path) -> None:
        # Only after a burst that was killed is the folder searched.
        for marker in abandoned(root, ".run"):
            with contextlib.suppress(OSError):
                for _, _, names, folder in os.fwalk(os.path.realpath(root)):
                    for name in (x for x in names if x.startswith(f"{marker.stem}-")):
                        os.unlink(name, dir_fd=folder)
                marker.unlink()
        self._token = b".ultar-" + os.urandom(8).hex().encode()
        self._held = contextlib.ExitStack()
        # The folders below may be writable even if this one is not.
        with contextlib.suppress(PermissionError):
            self._token = os.fsencode(Path(self._held.enter_context(held(root, ".run")).name).stem)

    def close(self) -> None:
        self._held.close()

    def publish(self, files: Sequence[tuple[bytes, bytes]], folder: int) -> list[os.stat_result]:
        """Give the contents their names in an open folder, once all of them are written."""
        temporaries = [b"%b-%d.tmp" % (self._token, i) for i in range(len(files))]
        opener, statuses = functools.partial(os.open, mode=0o666, dir_fd=folder), []
        try:
            for temporary, (_, content) in zip(temporaries, files, strict=True):
                with open(temporary, "xb", opener=opener) as file:
                    file.write(content)
                    statuses.append(os.fstat(file.fileno()))
            for temporary, (name, _) in zip(temporaries, files, strict=True):
                os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            for temporary in temporaries:
                with contextlib.suppress(OSError):
                    os.unlink(temporary, dir_fd=folder)
            raise
        return statuses
