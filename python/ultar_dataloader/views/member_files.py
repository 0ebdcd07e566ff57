"""`MemberFiles`: the payloads of a view as seekable files, which fetch only what is read."""

import io
import os
from array import array
from typing import IO, Any

from ultar_dataloader._core import Lister
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.ranged import RangedFile
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View

_FETCH_BYTES_MIN, _AHEAD_BYTES_MAX = 2**15, 2**23

_WHOLE_BYTES_MAX = 2**17
"""It costs little more than a part, and has a checksum."""

_AHEAD_SHARE = 2
"""A run of reads is followed by at most half as much again, which may be of no use."""


class MemberFiles:
    """Of one view of a reader, whose counts include its reads. Any thread may use it."""

    def __init__(self, reader: RowReader, view: View) -> None:
        self._reader, self._view = reader, view
        self._sources: dict[tuple[int, str], _Source] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberFiles, (self._reader, self._view)

    def open(self, row_number: int, field: str) -> IO[bytes] | None:
        """None if the row lacks the field."""
        for i, part in enumerate(self._view.parts):
            if (i, field) not in self._sources:
                self._sources[i, field] = _Source(self._reader, part.shard_set.narrowed((field,)))
            source, row = self._sources[i, field], part.row_at(row_number)
            if row >= 0 and (size := source.size_of(row)) >= 0:
                return io.BufferedReader(RangedFile(size, _Fetcher(source.reader, row, size).read))
        return None


class _Source:
    """One field of one shard set."""

    def __init__(self, reader: RowReader, shard_set: ShardSet) -> None:
        self._shard_set = shard_set
        self.reader = reader.of_views([View.of(shard_set.sliced())])
        self._idle: dict[int, list[Lister]] = {}
        """For each process. A lister keeps the blocks of the indexes that it has read."""

    def size_of(self, row: int) -> int:
        if self._shard_set.fields == ():
            return -1
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            lister = idle.pop()
        except IndexError:
            lister = self._shard_set.lister()
        (listing,) = lister.listings(range(row, row + 1), sizes=True)
        idle.append(lister)
        return array("q", listing.sizes.tobytes())[0]


class _Fetcher:
    """Reads further ahead the longer the reads follow each other, as a request takes time."""

    def __init__(self, reader: RowReader, row: int, size: int) -> None:
        self._reader, self._row, self._size = reader, row, size
        self._run_start = self._start = 0
        self._held = memoryview(b"")

    def read(self, offset: int, count: int) -> memoryview:
        if count and not self._held and self._size <= _WHOLE_BYTES_MAX:
            self._held = memoryview(self._reader.take_slice(self._row, 0, self._size))
        if count and not 0 <= offset - self._start < len(self._held):
            if offset != self._start + len(self._held):
                self._run_start = offset
            ahead = min((offset - self._run_start) // _AHEAD_SHARE, _AHEAD_BYTES_MAX)
            size = min(max(count, ahead, _FETCH_BYTES_MIN), self._size - offset)
            self._held = memoryview(self._reader.take_slice(self._row, offset, size))
            self._start = offset
        return self._held[offset - self._start :][:count]
