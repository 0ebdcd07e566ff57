"""`Track`: the payloads of a local file, or all the rest of it, as if they were one stream."""

import bisect
import itertools
import operator
import os
from array import array
from collections.abc import Iterator
from typing import BinaryIO

_FILLED_BYTES_MAX = 4096
"""Zeros in the place of so short a header cost less than another write."""

_BUFFER_BYTES = 1 << 20


class Track:
    __slots__ = ("_offsets", "_starts", "gap_bytes_max", "path")

    def __init__(self, path: bytes, bounds: "array[int]", gap_bytes_max: int) -> None:
        self.path = path
        self.gap_bytes_max = gap_bytes_max
        """A write may put zeros between stretches that lie so near."""
        self._starts = bounds[::2]
        lengths = map(operator.sub, bounds[1::2], self._starts)
        self._offsets = array("Q", itertools.accumulate(lengths, initial=0))

    def stretches(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        """The offset in the file and the size of each piece of a part of the track."""
        i = bisect.bisect_right(self._offsets, offset) - 1
        while size and i < len(self._starts):
            length = min(size, self._offsets[i + 1] - offset)
            yield self._starts[i] + offset - self._offsets[i], length
            offset, size, i = offset + length, size - length, i + 1


class TrackFile:
    """Keeps the file that was used last open. Neighbouring chunks mostly share theirs."""

    def __init__(self, *, is_writable: bool) -> None:
        self._is_writable = is_writable
        self._file: BinaryIO | None = None
        self._written: tuple[Track, int] | None = None
        """Where in its track the last write has ended."""
        self._stop = 0
        """The same in the file."""

    def read(self, track: Track, offset: int, size: int) -> bytes:
        descriptor = self._open(track.path).fileno()
        return b"".join(os.pread(descriptor, n, at) for at, n in track.stretches(offset, size))

    def write(self, track: Track, offset: int, data: bytes | memoryview) -> None:
        file, view = self._open(track.path), memoryview(data)
        # Any other gap may hold a chunk of this track.
        follows = self._written == (track, offset)
        for at, size in track.stretches(offset, len(view)):
            if follows and (gap := at - self._stop) <= track.gap_bytes_max:
                file.write(bytes(gap))
            else:
                file.seek(at)
            file.write(view[:size])
            view, self._stop, follows = view[size:], at + size, True
        self._written = track, offset + len(data)

    def close(self) -> None:
        file, self._file, self._written = self._file, None, None
        if file:
            file.close()

    def _open(self, path: bytes) -> BinaryIO:
        if not self._file or self._file.name != path:
            self.close()
            if self._is_writable:
                self._file = open(path, "wb", _BUFFER_BYTES, opener=_as_it_is)  # noqa: SIM115
            else:
                self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        return self._file


def tracks_of(path: bytes, size: int, edges: "array[int]") -> list[Track]:
    """The payloads, and the rest."""
    around = array("Q", [0]) + edges + array("Q", [size])
    return [Track(path, edges, _FILLED_BYTES_MAX), Track(path, around, 0)]


def _as_it_is(path: str, _flags: int) -> int:
    """Neither emptied, nor through a link."""
    return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
