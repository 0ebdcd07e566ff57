"""`Column`: a value for each row, to filter or count by: a size, metadata, or a probed fact."""

import functools
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader.errors import MissingMetadataError
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.util.wording import listed, quoted
from ultar_dataloader.viewer.web.payloads import kind_of
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset
from ultar_dataloader.views import metadata, sizes
from ultar_dataloader.views.members import meanings
from ultar_dataloader.views.view import View

Values: TypeAlias = NDArray[Any]
"""As `Dataset.metadata` gives them: a missing value is NaN or None."""

_Kept = TypeVar("_Kept")

_FACTS = {
    "image": ("width", "height", "channels"),
    "audio": ("seconds", "rate", "channels"),
    "video": ("width", "height", "seconds", "rate", "frames"),
}
_FIELD_COUNT_MAX = 50
_CACHE_BYTES = 256 << 20
_OBJECT_BYTES = 100
"""A guess at a short text."""

_THREAD_COUNT = 2
"""One reads an index while the other parses."""

WORK_SECONDS = 3.0
"""After this, a page tells how far the work has got, and loads again."""


class Pace(NamedTuple):
    """How many rows are read in one go. Each number is a multiple of `chunk_rows`."""

    chunk_rows: int
    first_rows: int
    """Unasked, of a dataset that has more than `step_rows`."""
    step_rows: int
    """With each click."""

    def reach(self, query: Query, row_count: int) -> int:
        """How many of the first rows a page is about. Its URL alone decides that."""
        default = row_count if row_count <= self.step_rows else self.first_rows
        return min(row_count, query.whole("within", default, least=1))


_INDEXES, _PAYLOADS = Pace(2**16, 2**21, 2**24), Pace(2**13, 2**14, 2**17)
_REMOTE_PAYLOADS = Pace(2**8, 2**10, 2**12)


class Column(NamedTuple):
    name: str
    read: Callable[[View], Values]
    pace: Pace
    is_size: bool = False

    @property
    def is_indexed(self) -> bool:
        return self.pace is _INDEXES


class Cache(Generic[_Kept]):
    """Forgets what has been unused for longest. Any thread may use it."""

    def __init__(self, weight_max: int, weigh: Callable[[_Kept], int] = lambda _: 1) -> None:
        self._room, self._weigh = weight_max, weigh
        self._kept: OrderedDict[object, _Kept] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: object, make: Callable[[], _Kept]) -> _Kept:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        made = make()
        with self._lock:
            if key not in self._kept:
                self._kept[key] = made
                self._room -= self._weigh(made)
            while self._room < 0:
                self._room += self._weigh(self._kept.popitem(last=False)[1])
        return made


class Columns:
    """Those of one `ViewedDataset`, with what has been read and worked out of them."""

    def __init__(self, viewed: ViewedDataset) -> None:
        self.view = view = viewed.view
        self.results: Cache[Any] = Cache(16)
        self._chunks: Cache[Values] = Cache(_CACHE_BYTES, _bytes_of)
        is_remote = any(x.inputs and x.inputs.storage.has_urls for x, _ in view.parts)
        pace = _REMOTE_PAYLOADS if is_remote else _PAYLOADS
        fields = list(viewed.glance.sizes)[:_FIELD_COUNT_MAX]
        offered = [size_column(field) for field in fields]
        offered += [_metadata_column(name, _INDEXES) for name in viewed.queries]
        offered += [_metadata_column(name, _PAYLOADS) for name in metadata.table_columns(view)]
        offered += [
            Column(f"{fact} of {field}", functools.partial(_facts, field, fact), pace)
            for field in fields
            for fact in _FACTS.get(kind_of(field), ())
        ]
        self.offered = {column.name: column for column in offered}
        self._payload_pace = pace

    def named(self, name: str) -> Column:
        """It may be of a field that is too rare to be offered."""
        if column := self.offered.get(name) or self.offered.get(f".{name}"):
            return column
        fact, _, field = name.partition(" of ")
        if field and fact == "size":
            return size_column(field)
        if field.strip("; ") and any(fact in facts for facts in _FACTS.values()):
            return Column(name, functools.partial(_facts, field, fact), self._payload_pace)
        choices = f" There are {listed(list(self.offered))}." if self.offered else ""
        raise PageError(f"There is no column {quoted(name)}.{choices}")

    def values(self, column: Column, rows: range) -> Values:
        def read() -> Values:
            return self.values_at(column, np.arange(rows.start, rows.stop))

        return self._chunks.get((column.name, rows), read)

    def values_at(self, column: Column, rows: Values) -> Values:
        try:
            return column.read(self.view.subset(rows))
        except MissingMetadataError as error:
            raise PageError(str(error)) from None


_COLUMNS: "weakref.WeakKeyDictionary[ViewedDataset, Columns]" = weakref.WeakKeyDictionary()


def columns_of(viewed: ViewedDataset) -> Columns:
    return _COLUMNS.get(viewed) or _COLUMNS.setdefault(viewed, Columns(viewed))


def chunks_of(row_count: int, pace: Pace) -> list[range]:
    step = pace.chunk_rows
    return [range(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def worked_through(
    chunks: Sequence[range], work: Callable[[range], _Kept]
) -> Iterator[tuple[range, _Kept]]:
    """In order, and up to the last chunk that was begun in time. The first always is."""
    deadline = time.monotonic() + WORK_SECONDS

    def in_time(rows: range) -> list[_Kept]:
        return [work(rows)] if rows is chunks[0] or time.monotonic() < deadline else []

    with Threads(_THREAD_COUNT) as pool:
        for rows, done in zip(chunks, pool.map(in_time, chunks), strict=True):
            if not done:
                return
            yield rows, done[0]


def size_column(field: str) -> Column:
    def read(view: View) -> Values:
        found = sizes.sizes_of(view, *meanings(field))
        return found if found.min(initial=0) >= 0 else np.where(found < 0, np.nan, found)

    return Column(f"size of {field}", read, _INDEXES, is_size=True)


def _metadata_column(name: str, pace: Pace) -> Column:
    return Column(name, lambda view: metadata.column(view, name), pace)


def _facts(field: str, fact: str, view: View) -> Values:
    from ultar_dataloader.decode.probe import probe  # The first page does without the decoders.

    found: Values = probe(view, field, exif=True)[fact]
    return found


def _bytes_of(values: Values) -> int:
    return len(values) * _OBJECT_BYTES if values.dtype == object else values.nbytes
