"""`Track`: the payloads of a local file, or all the rest of it, as if they were one stream."""

import bisect
import itertools
import operator
import os
from array import array
from collections.abc import Iterator

from ultar_dataloader.store.chunker import PAYLOAD, TRACKS

_FILLED_BYTES_MAX = 4096
_JOINED_BYTES = 1 << 20


class Descriptors:
    """Keeps the file that was used last open. Neighbouring chunks mostly share theirs."""

    def __init__(self, flags: int) -> None:
        self._flags = flags
        self._path: bytes | None = None
        self._descriptor = -1

    def of(self, path: bytes) -> int:
        if path != self._path:
            self.close()
            self._descriptor, self._path = os.open(path, self._flags), path
        return self._descriptor

    def close(self) -> None:
        if self._path is not None:
            self._path = None
            os.close(self._descriptor)


class Track:
    __slots__ = ("_gap_bytes_max", "_offsets", "_path", "_starts")

    def __init__(self, path: bytes, bounds: "array[int]", *, fills_gaps: bool) -> None:
        """With `fills_gaps`, a write puts zeros between its stretches."""
        self._gap_bytes_max = _FILLED_BYTES_MAX * fills_gaps
        self._path = path
        self._starts = bounds[::2]
        lengths = map(operator.sub, bounds[1::2], self._starts)
        self._offsets = array("Q", itertools.accumulate(lengths, initial=0))

    def read(self, files: Descriptors, offset: int, size: int) -> bytes:
        descriptor = files.of(self._path)
        return b"".join(os.pread(descriptor, n, at) for at, n in self._spans(offset, size))

    def write(self, files: Descriptors, offset: int, data: bytes | memoryview) -> None:
        descriptor, view = files.of(self._path), memoryview(data)
        pieces: list[bytes | memoryview] = []
        start = stop = 0
        for at, size in self._spans(offset, len(view)):
            if not pieces or at - stop > self._gap_bytes_max:
                _write_all(descriptor, b"".join(pieces), start)
                pieces, start, stop = [], at, at
            pieces += bytes(at - stop), view[:size]
            view, stop = view[size:], at + size
        _write_all(descriptor, b"".join(pieces), start)

    def _spans(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        i = bisect.bisect_right(self._offsets, offset) - 1
        while size and i < len(self._starts):
            length = min(size, self._offsets[i + 1] - offset)
            yield self._starts[i] + offset - self._offsets[i], length
            offset, size, i = offset + length, size - length, i + 1


class TrackWriter:
    """Joins chunks that follow one another in a track. Small writes are slow."""

    def __init__(self) -> None:
        self.files = Descriptors(os.O_RDWR | os.O_NOFOLLOW)
        self._lane: Track | None = None
        self._pieces: list[bytes | memoryview] = []
        self._start = self._stop = 0

    def write(self, track: Track, offset: int, data: bytes | memoryview) -> None:
        if track is not self._lane or offset != self._stop or offset - self._start > _JOINED_BYTES:
            self.flush()
            self._lane, self._start = track, offset
        self._pieces.append(data)
        self._stop = offset + len(data)

    def flush(self) -> None:
        if self._lane:
            self._lane.write(self.files, self._start, b"".join(self._pieces))
        self._lane, self._pieces = None, []

    def close(self) -> None:
        self.files.close()


def _write_all(descriptor: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)


def tracks_of(path: bytes, size: int, edges: "array[int]") -> list[Track]:
    around = array("Q", [0]) + edges + array("Q", [size])
    return [
        Track(path, edges if track == PAYLOAD else around, fills_gaps=track == PAYLOAD)
        for track in TRACKS
    ]
