"""The `Facts` of a field for all rows of a view. Each shard's are kept in the user's cache."""

import zlib
from typing import Any

import numpy as np

from ultar_dataloader.decode.facts import HEAD_BYTES, Facts, facts_of
from ultar_dataloader.decode.source import Source
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util import machine
from ultar_dataloader.util.cache import computed_before, computed_once
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.fields import alternatives
from ultar_dataloader.views.member_files import MemberFiles
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.sizes import first_sizes
from ultar_dataloader.views.spans import Spans
from ultar_dataloader.views.view import Numbers, View

_VERSION = 1
_CHUNK_ROWS = 2**12
_REMOTE_THREAD_COUNT = 32
_COUNTS = ("width", "height", "channels", "frames")


def probe(view: View, text: str, *, exif: bool) -> dict[str, Any]:
    table = np.full((len(Facts._fields), view.row_count), np.nan)
    is_due = np.ones(view.row_count, bool)
    for field in alternatives(text):
        was_due = is_due.copy()
        for part in view.narrowed((field,)).parts:
            sizes = first_sizes(part)
            if len(places := np.flatnonzero(is_due & (sizes >= 0))):
                is_due[places] = False
                own = Distinct(
                    part._replace(rows=places if part.rows is None else part.rows[places])
                )
                rows = np.asarray(own.rows)
                own_sizes = np.empty(len(rows), np.int64)
                own_sizes[own.spread(np.arange(len(rows)))] = sizes[places]
                found = _Prober(part.shard_set, field, exif).table(rows, own_sizes)
                table[:, places] = own.spread(found.T).T
        if spans := Spans(view, field):
            _shorten(table, np.flatnonzero(was_due & ~is_due), spans)
    return {
        name: values.astype(np.int64) if name in _COUNTS and not np.isnan(values).any() else values
        for name, values in zip(Facts._fields, table, strict=True)
    }


def _shorten(table: Numbers, rows: Numbers, spans: Spans) -> None:
    """Turn the facts of recordings into those of their excerpts."""
    bounds = (
        (x.start, np.inf if x.seconds is None else x.seconds) for x in spans.excerpts(rows.tolist())
    )
    starts, lengths = np.fromiter(bounds, np.dtype(("f8", 2)), len(rows)).T
    seconds, frames = (table[Facts._fields.index(name)] for name in ("seconds", "frames"))
    lengths = np.minimum(lengths, seconds[rows] - starts).clip(min=0)
    frames[rows] = np.round(frames[rows] * lengths / seconds[rows].clip(min=1e-9))
    seconds[rows] = lengths


class _BeyondHeadError(Exception):
    pass


class _Head(Source):
    """The start of a payload, of which many are read together."""

    def __init__(self, head: bytes, size: int) -> None:
        super().__init__(head)
        self.size = size

    def view(self, offset: int, count: int) -> Any:
        if min(offset + count, self.size) > len(self.data):
            raise _BeyondHeadError
        return self.data[offset : offset + count]

    def file(self) -> Any:
        raise _BeyondHeadError


class _Prober:
    """For a shard set that reads one field."""

    def __init__(self, shard_set: ShardSet, field: str, exif: bool) -> None:
        self._shard_set, self._field, self._exif = shard_set, field, exif
        self._heads = RowReader([View.of(shard_set.sliced())])
        self._files = MemberFiles(self._heads, View.of(shard_set))

    def table(self, rows: Numbers, sizes: Numbers) -> Numbers:
        """Facts by row, for ascending rows."""
        bounds = rows.searchsorted(self._shard_set.row_starts)
        is_remote = self._heads.is_remote
        tables = []
        with (
            Threads(_REMOTE_THREAD_COUNT if is_remote else machine.rank_core_count()) as pool,
            progress("probing", len(rows), "rows") as advance,
        ):
            for shard_index in np.flatnonzero(np.diff(bounds)).tolist():
                own = slice(bounds[shard_index], bounds[shard_index + 1])
                tables.append(self._of_shard(shard_index, rows[own], sizes[own], pool))
                advance(own.stop - own.start)
        return np.hstack(tables)

    def _of_shard(self, shard_index: int, rows: Numbers, sizes: Numbers, pool: Threads) -> Numbers:
        def compute() -> bytes:
            facts: list[Facts] = []
            for start in range(0, len(rows), _CHUNK_ROWS):
                own = slice(start, start + _CHUNK_ROWS)
                facts += self._read(rows[own].tolist(), sizes[own].tolist(), pool)
            return zlib.compress(np.array(facts, "<f8").T.tobytes(), 1)

        shard_set = self._shard_set
        shard, every = shard_set.shards.at(shard_index), shard_set.shard_rows(shard_index)
        key = _VERSION, shard[2:], shard_set.fields, shard_set.renames, self._exif
        places = rows - every.start
        if len(rows) < len(every) and (whole := computed_before(b"probes", (key, None))):
            return _unpacked(whole)[:, places]
        subset = short_hash(places.astype("<i8").tobytes()) if len(rows) < len(every) else None
        return computed_once(b"probes", (key, subset), compute, _unpacked)

    def _read(self, rows: list[int], sizes: list[int], pool: Threads) -> list[Facts]:
        heads = self._heads.take_starts(rows, [min(size, HEAD_BYTES) for size in sizes])
        found: list[Any] = []
        for row, head, size in zip(rows, heads, sizes, strict=True):
            try:
                found.append(facts_of(_Head(head, size), exif=self._exif))
            except _BeyondHeadError:
                found.append(pool.submit(self._read_file, row))
        return [each if isinstance(each, Facts) else each.result() for each in found]

    def _read_file(self, row: int) -> Facts:
        file: Any = self._files.open(row, self._field)
        facts = facts_of(Source(file), exif=self._exif)
        # A library may have taken a read that failed for damage, which must not be kept.
        for failure in file.raw.failures.values():
            raise failure
        return facts


def _unpacked(content: bytes) -> Numbers:
    try:
        return np.frombuffer(zlib.decompress(content), "<f8").reshape(len(Facts._fields), -1)
    except zlib.error as error:
        raise ValueError from error
