"""The files of a folder, and their bytes in pieces of bounded size."""

import contextlib
import os
import re
import resource
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ultar_dataloader._markers import HISTORY
from ultar_dataloader.packing import findings
from ultar_dataloader.packing.findings import Findings

PIECE_BYTES = 1 << 20
_LITTER = {b"__MACOSX", b"Thumbs.db", b"desktop.ini", b"Desktop.ini", b"__pycache__"}
_OURS = re.compile(rb"(?s)\.ultar([-.].*)?|ultar\.(manifest|keys(\.[0-9a-f]{16})?)|.*\.utix")
"""What Ultar keeps beside shards is no sample, so nobody misses it."""


class UnreadableError(Exception):
    """A source failed, as opposed to the shard that was being written. It carries the label."""


class File(NamedTuple):
    name: bytes
    size: int
    path: bytes
    """Its own, or its archive's."""
    stamp: tuple[int, int, int]
    """The mtime, ctime and inode of `path`."""
    spool: int = -1
    """For an archive's member, the descriptor of the file that it was unpacked into."""
    offset: int = 0

    @property
    def label(self) -> bytes:
        return self.path if self.spool < 0 else self.path + b": " + self.name

    def pieces(self) -> Iterator[bytes]:
        try:
            if self.spool >= 0:
                yield from read_range(self.spool, self.offset, self.size)
                return
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                left = self.size
                # Asking for a byte too many shows whether the file has grown.
                while piece := os.read(descriptor, min(left, PIECE_BYTES - 1) + 1):
                    left -= len(piece)
                    if left < 0:
                        break
                    yield piece
                    if left == 0 and len(piece) < PIECE_BYTES:
                        break
                # A file that is written over in place keeps its size.
                if left or os.fstat(descriptor).st_mtime_ns != self.stamp[0]:
                    raise OSError(0, "it changed while it was read")
            finally:
                os.close(descriptor)
        except OSError as error:
            raise UnreadableError(failure_label(self.label, error)) from error


class ReadAhead:
    """A disk gives many small files much sooner if it is asked for them together."""

    def __init__(self) -> None:
        self._block_count = -1

    def announce(self, files: Iterable[File]) -> None:
        """While the page cache has every file, advice would only cost time."""
        before = self._block_count
        self._block_count = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
        if self._block_count == before:
            return
        for file in files:
            if file.spool >= 0:
                continue
            # Reading the file will report its fault.
            with contextlib.suppress(OSError):
                descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    os.posix_fadvise(descriptor, 0, PIECE_BYTES, os.POSIX_FADV_WILLNEED)
                finally:
                    os.close(descriptor)


def read_range(descriptor: int, offset: int, size: int) -> Iterator[bytes]:
    end = offset + size
    while offset < end:
        piece = os.pread(descriptor, min(end - offset, PIECE_BYTES), offset)
        if not piece:
            raise OSError(0, "it is cut short")
        offset += len(piece)
        yield piece


def failure_label(label: bytes, error: OSError) -> bytes:
    return label + f" ({error.strerror})".encode()


def is_litter(component: bytes) -> bool:
    return component[:1] == b"." or component in _LITTER


def file_of(name: bytes, path: bytes, status: os.stat_result) -> File:
    return File(name, status.st_size, path, (status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def walk(root: bytes, *, out: str, found: Findings, unreadable: list[bytes]) -> Iterator[File]:
    """Give the files under `root`, through links. `unreadable` gets the names that cannot be."""
    own_output = _identity(os.stat(out))
    waiting = [(root, b"", {_identity(os.stat(root))})]
    while waiting:
        folder, prefix, ancestors = waiting.pop()
        try:
            with os.scandir(folder) as entries:
                listed = sorted((entry.name, entry.path, entry.is_symlink()) for entry in entries)
        except OSError as error:
            found.add(findings.UNREADABLE, failure_label(folder, error))
            continue
        for name, path, is_link in listed:
            if name == b".ultar" and os.path.isdir(os.path.join(folder, HISTORY)):
                found.add(findings.VERSIONED, folder)
            if _OURS.fullmatch(name):
                continue
            if is_litter(name):
                found.add(findings.HIDDEN, path)
                continue
            try:
                status = os.stat(path)
            except OSError as error:
                found.add(findings.UNREADABLE, failure_label(path, error))
                unreadable.append(prefix + name)
                continue
            if stat.S_ISREG(status.st_mode):
                yield file_of(prefix + name, path, status)
            elif not stat.S_ISDIR(status.st_mode):
                found.add(findings.SPECIAL, path)
                continue
            elif (identity := _identity(status)) == own_output or identity in ancestors:
                found.add(findings.OWN_OUTPUT if identity == own_output else findings.LOOP, path)
                continue
            else:
                waiting.append((path, prefix + name + b"/", ancestors | {identity}))
            if is_link:
                found.add(findings.FOLLOWED, path)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
