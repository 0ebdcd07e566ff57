"""`MemberFiles`: the payloads of a view as seekable files, which fetch only what is read."""

import functools
import io
import time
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
_EXPECTED_BYTES_MAX, _KEPT_BYTES_MAX = 2**25, 2**20

_WHOLE_BYTES_MAX = 2**17
"""It costs little more than a part, and is checked before any of it is given."""

_CHECKED_SECONDS = 5
"""On a server, the headers cost a request of their own, and each read is pinned to an ETag too."""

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
                size = listing.member_sizes[0]
                return io.BufferedReader(RangedFile(size, fetcher.read, fetcher.expect))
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
        self._run_start = 0
        self._checked_until = 0.0
        self._held: list[tuple[int, memoryview]] = []
        """The first two pieces that were fetched, and the latest two; each with its offset."""
        self._expected = range(0)

    def expect(self, offset: int, count: int) -> None:
        self._expected = range(offset, offset + count)

    def read(self, offset: int, count: int) -> memoryview:
        for start, piece in reversed(self._held):
            if 0 <= offset - start < len(piece):
                return piece[offset - start :][:count]
        if not count:
            return memoryview(b"")
        if not self._held or offset != self._held[-1][0] + len(self._held[-1][1]):
            self._run_start = offset
        ahead = min((offset - self._run_start) // _AHEAD_SHARE, _AHEAD_BYTES_MAX)
        if offset in self._expected:
            ahead = min(self._expected.stop - offset, _EXPECTED_BYTES_MAX)
        # Any part of a deflated member would cost inflating all that lies before it.
        is_whole = self._size <= _WHOLE_BYTES_MAX or self._listing.deflated_count
        least = self._size if is_whole else _FETCH_BYTES_MIN
        # Indexes at the end of a file are often found from their own end.
        start = min(offset, self._size - least)
        piece = self._fetch(start, min(max(count, ahead, least), self._size - start))
        # Headers and indexes come first, and are gone back to.
        firsts = [x for x in self._held[:2] if len(x[1]) <= _KEPT_BYTES_MAX]
        self._held = [*firsts, *self._held[len(firsts) :][-1:], (start, piece)]
        return piece[offset - start :][:count]

    def _fetch(self, offset: int, size: int) -> memoryview:
        """The engine checks a whole member. Of pieces that add up to one, the last is checked."""
        reader, now = self._source.reader, time.monotonic()
        is_checked = reader.is_remote and now < self._checked_until
        data = memoryview(reader.take_slice(self._row, offset, size, is_checked=is_checked))
        self._checked_until = self._checked_until if is_checked else now + _CHECKED_SECONDS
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
