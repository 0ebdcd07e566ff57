"""`Lane`: the payloads of a local file, or all the rest of it, as if they were one stream."""

import bisect
import itertools
import operator
import os
from array import array
from collections.abc import Iterator

from ultar_dataloader.store.cutting import LANES, PAYLOAD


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


class Lane:
    __slots__ = ("_offsets", "_path", "_starts")

    def __init__(self, path: bytes, bounds: "array[int]") -> None:
        self._path = path
        self._starts = bounds[::2]
        lengths = map(operator.sub, bounds[1::2], self._starts)
        self._offsets = array("Q", itertools.accumulate(lengths, initial=0))

    def read(self, files: Descriptors, offset: int, size: int) -> bytes:
        descriptor = files.of(self._path)
        return b"".join(os.pread(descriptor, n, at) for at, n in self._spans(offset, size))

    def write(self, files: Descriptors, offset: int, data: bytes | memoryview) -> None:
        descriptor, view = files.of(self._path), memoryview(data)
        for at, size in self._spans(offset, len(view)):
            done = 0
            while done < size:
                done += os.pwrite(descriptor, view[done:size], at + done)
            view = view[size:]

    def _spans(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        i = bisect.bisect_right(self._offsets, offset) - 1
        while size and i < len(self._starts):
            length = min(size, self._offsets[i + 1] - offset)
            yield self._starts[i] + offset - self._offsets[i], length
            offset, size, i = offset + length, size - length, i + 1


def lanes_of(path: bytes, size: int, edges: "array[int]") -> list[Lane]:
    around = array("Q", [0]) + edges + array("Q", [size])
    return [Lane(path, edges if lane == PAYLOAD else around) for lane in LANES]
