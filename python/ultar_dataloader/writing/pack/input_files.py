"""The files of a folder, and their bytes in pieces of bounded size."""

import contextlib
import os
import resource
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ultar_dataloader._core import is_ours
from ultar_dataloader.util.walk import walk
from ultar_dataloader.writing.pack import findings
from ultar_dataloader.writing.pack.findings import Findings

PIECE_BYTES = 1 << 20
_LITTER = {b"__MACOSX", b"Thumbs.db", b"desktop.ini", b"Desktop.ini", b"__pycache__"}


class UnreadableError(Exception):
    """A source failed, as opposed to the shard that was being written. It carries the label."""


class InputFile(NamedTuple):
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

    def announce(self, files: Iterable[InputFile]) -> None:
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


def file_of(name: bytes, path: bytes, status: os.stat_result) -> InputFile:
    return InputFile(
        name, status.st_size, path, (status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    )


def files_below(
    root: bytes, *, out: str, found: Findings, unreadable: list[bytes]
) -> Iterator[InputFile]:
    """Give the files under `root`, through links. `unreadable` gets the names that cannot be."""

    def skips(entry: os.DirEntry[bytes]) -> bool:
        if found.excludes(entry.path.removeprefix(root)):
            return True
        if is_litter(entry.name) and not is_ours(entry.name):
            found.add(findings.HIDDEN, entry.path)
        return is_litter(entry.name) or is_ours(entry.name)

    output = os.stat(out)
    for name, path, status, is_link, is_loop in walk(root, skips=skips, avoids=output):
        if isinstance(status, OSError):
            found.add(findings.UNREADABLE, failure_label(path, status))
            unreadable.append(name)
        elif is_loop:
            found.add(
                findings.OWN_OUTPUT if os.path.samestat(status, output) else findings.LOOP, path
            )
        elif not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            found.add(findings.SPECIAL, path)
        else:
            if is_link:
                found.add(findings.FOLLOWED, path)
            if stat.S_ISREG(status.st_mode):
                yield file_of(name, path, status)
