"""`MemberFiles`: the payloads of a view as seekable files, which fetch only what is read."""

import functools
import io
import zlib
from typing import IO, Any

from ultar_dataloader._core import Listing
from ultar_dataloader.errors import DamagedShardError
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.ranged import RangedFile
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.views.members import Listers
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View

_FETCH_BYTES_MIN, _AHEAD_BYTES_MAX = 2**15, 2**23

_WHOLE_BYTES_MAX = 2**17
"""It costs little more than a part, and is checked before any of it is given."""

_FIELDS_KEPT = 64
_NO_CHECKSUM = 2**64 - 1

_AHEAD_SHARE = 2
"""A run of reads is followed by at most half as much again, which may be of no use."""


class MemberFiles:
    """Of one view of a reader, whose counts include its reads. Any thread may use it."""

    def __init__(self, reader: RowReader, view: View) -> None:
        self._reader, self._view = reader, view
        self._sources: dict[tuple[int, str], _Field] = {}
        self._reader_of = functools.lru_cache(_FIELDS_KEPT)(
            lambda field: reader.of_views([view.narrowed((field,))])
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberFiles, (self._reader, self._view)

    def open(self, row_number: int, field: str) -> IO[bytes] | None:
        """None if the row lacks the field."""
        for i, part in enumerate(self._view.parts):
            if (i, field) not in self._sources:
                self._sources[i, field] = _Field(self._reader, part.shard_set.narrowed((field,)))
            source, row = self._sources[i, field], part.row_at(row_number)
            if row >= 0 and (listing := source.listing_of(row)):
                fetcher = _Fetcher(source, row, listing)
                return io.BufferedReader(RangedFile(listing.member_sizes[0], fetcher.read))
        return None

    def open_listed(self, row_number: int, field: str, size: int) -> IO[bytes]:
        """The same for a member whose size is known. A small one needs no look at the index."""
        if size > _WHOLE_BYTES_MAX:
            file = self.open(row_number, field)
            assert file, "it has been listed"
            return file
        return io.BytesIO(self._reader_of(field).take([row_number])[0][field])


class _Field:
    """One field of one shard set."""

    def __init__(self, reader: RowReader, shard_set: ShardSet) -> None:
        self.shard_set = shard_set
        self.reader = reader.of_views([View.of(shard_set.sliced())])
        self._listers = Listers([shard_set])

    def listing_of(self, row: int) -> Listing | None:
        """Its first member is the field."""
        if self.shard_set.fields == ():
            return None
        with self._listers.lent() as (lister,):
            (listing,) = lister.listings(range(row, row + 1), keys=True, members=True)
        return listing if listing.member_sizes else None


class _Fetcher:
    """Reads further ahead the longer the reads follow each other, as a request takes time."""

    def __init__(self, source: _Field, row: int, listing: Listing) -> None:
        self._source, self._row, self._listing = source, row, listing
        self._size = listing.member_sizes[0]
        self._summed_bytes = self._sum = 0
        self._run_start = self._start = 0
        self._held = memoryview(b"")

    def read(self, offset: int, count: int) -> memoryview:
        if count and not self._held and self._size <= _WHOLE_BYTES_MAX:
            self._held = self._fetch(0, self._size)
        if count and not 0 <= offset - self._start < len(self._held):
            if offset != self._start + len(self._held):
                self._run_start = offset
            ahead = min((offset - self._run_start) // _AHEAD_SHARE, _AHEAD_BYTES_MAX)
            size = min(max(count, ahead, _FETCH_BYTES_MIN), self._size - offset)
            self._held = self._fetch(offset, size)
            self._start = offset
        return self._held[offset - self._start :][:count]

    def _fetch(self, offset: int, size: int) -> memoryview:
        """The engine checks a whole member. Of pieces that add up to one, the last is checked."""
        data = memoryview(self._source.reader.take_slice(self._row, offset, size))
        checksum, stop = self._listing.member_checksums[0], offset + size
        if checksum != _NO_CHECKSUM and size < self._size and offset <= self._summed_bytes < stop:
            found = zlib.crc32(data[self._summed_bytes - offset :], self._sum)
            if stop == self._size and found != checksum:
                raise self._mismatch()
            self._summed_bytes, self._sum = stop, found
        return data

    def _mismatch(self) -> DamagedShardError:
        shard_set = self._source.shard_set
        key, members = next(self._listing.rows())
        field, offset, _ = members[0]
        member = f"the field {quoted(field)} of the key {quoted(key)}"
        return DamagedShardError._about(
            shard_set.label(shard_set.shard_of(self._row)),
            f"{member}, at byte {offset}, fails its checksum",
            "restore the shard from a copy",
            offset=offset,
        )
