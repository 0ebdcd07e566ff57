"""Publishes a file so that a reader, or a crash, finds either its old content or its new.

A temporary file's writer holds a lock on it, so that a later run can tell and clear the dead ones.
"""

import contextlib
import errno
import fcntl
import functools
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ultar_dataloader.util.locks import locked

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)

_FOREIGN_IDLE_SECONDS = 3600
"""Some mounts keep each host's locks to itself, so another host's file must also be this old."""

_BUFFER_BYTES = 1 << 20
_SWEEP_PERIOD_SECONDS = 600
_SWEPT_COUNT_MAX = 4096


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
        with locked(bytes(target.parent)):
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, "File exists", str(target)) from None
            os.rename(temporary, target)
    sync_folder(target.parent)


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


@contextlib.contextmanager
def scratch_folder(parent: bytes | None = None) -> Iterator[Path]:
    """Give a private folder for the length of the block, by default among the temporary files."""
    import shutil
    import tempfile

    place = Path(os.fsdecode(parent or tempfile.gettempdir()))
    sweep_now_and_then(place)
    # NFS cannot lock a folder, so an empty file beside it holds the lock.
    with held(place, ".scratch") as lock:
        folder = Path(lock.name).with_suffix("")
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def held(folder: Path, suffix: str = ".tmp", *, buffer_bytes: int = -1) -> Iterator[BinaryIO]:
    """Give a new file, which is removed when the block ends unless it has been renamed."""
    while True:
        # A process id would not be unique among the hosts that share an NFS folder.
        path = folder / f".ultar-{_host()}-{os.urandom(8).hex()}{suffix}"
        try:
            with path.open("x+b", buffer_bytes) as file:
                # Where there are no locks, nobody can take the file for abandoned either.
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                # A sweep may have come between the file and its lock.
                if path.exists():
                    yield file
                    return
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def abandoned(folder: Path, *suffixes: str) -> Iterator[Path]:
    """The files of `held` whose writers have died. Each is locked until the next is asked for."""
    pattern = re.compile(r"\.ultar-([0-9a-f]{8})-[0-9a-f]{16}(\.\w+)")
    try:
        with os.scandir(folder) as entries:
            matches = [match for entry in entries if (match := pattern.fullmatch(entry.name))]
    except OSError:
        return
    for match in (match for match in matches if match[2] in suffixes):
        path = folder / match[0]
        with contextlib.suppress(OSError), open(path, "rb", opener=_open_plainly) as file:
            # NFS gives an exclusive lock only to those who may write.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            idle_seconds = time.time() - os.fstat(file.fileno()).st_mtime
            if match[1] == _host() or idle_seconds > _FOREIGN_IDLE_SECONDS:
                yield path


def sweep(folder: Path) -> None:
    """Remove what dead writers have left in the folder."""
    for path in abandoned(folder, ".tmp", ".scratch"):
        if path.suffix == ".scratch":
            import shutil

            shutil.rmtree(path.with_suffix(""), ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()


def sweep_now_and_then(folder: Path) -> None:
    """To list a folder for each of its files would take quadratic time."""
    _sweep_once(os.path.abspath(folder), os.getpid(), time.monotonic() // _SWEEP_PERIOD_SECONDS)


@functools.lru_cache(_SWEPT_COUNT_MAX)
def _sweep_once(folder: str, process: int, period: float) -> None:
    sweep(Path(folder))


def _open_plainly(path: str, flags: int) -> int:
    """Neither through a link, nor waiting at a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


@functools.cache
def _host() -> str:
    """The same for processes under one kernel, which see each other's locks on any mount."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        boot = os.urandom(16)
    return f"{zlib.crc32(boot):08x}"
