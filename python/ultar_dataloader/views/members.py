"""The keys, fields and sizes of a dataset's rows, from its indexes."""

import contextlib
import os
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core import Lister
from ultar_dataloader.errors import UltarError
from ultar_dataloader.shards.containers import packed_kind
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.views.view import SlicedView, View

Members = list[tuple[bytes, int]]
"""A row's fields as they are spelled, with their sizes."""

_CHUNK_ROWS = 2**14


class Listers:
    """Lends a lister for each of some shard sets, to any thread.

    A lister keeps the blocks of the indexes that it has read, so it pays to use it again.
    """

    def __init__(self, shard_sets: Sequence[ShardSet]) -> None:
        self._shard_sets = shard_sets
        self._idle: dict[int, list[list[Lister]]] = {}
        """For each process."""

    @contextlib.contextmanager
    def lent(self) -> Iterator[list[Lister]]:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            listers = idle.pop()
        except IndexError:
            listers = [shard_set.lister() for shard_set in self._shard_sets]
        yield listers
        idle.append(listers)


def keys_and_fields(
    view: View, rows: Sequence[int]
) -> Iterator[tuple[int, bytes, Sequence[bytes]]]:
    """Give each row's number, key, and those of the view's fields that it has, as spelled."""
    for row, key, members in keys_and_members(view, rows):
        yield row, key, [field for field, _ in members]


def keys_and_members(
    view: View, rows: Sequence[int], listers: Sequence[Lister] = ()
) -> Iterator[tuple[int, bytes, Members]]:
    """The same with sizes, for a view of any parts. It is slower than a shard set's listing."""
    listers = listers or [part.shard_set.lister() for part in view.parts]
    if view.is_plain:
        listed = rows if isinstance(rows, range) and rows.step == 1 else array("Q", rows)
        yield from ((row, *x) for row, x in zip(rows, _list(listers[0], listed), strict=True))
        return
    import numpy as np

    for start in range(0, len(rows), _CHUNK_ROWS):
        numbers = np.array(rows[start : start + _CHUNK_ROWS], np.int64)
        keys = [b""] * len(numbers)
        merged: list[dict[bytes, tuple[bytes, int]]] = [{} for _ in keys]
        # The first part wins, so it is listed last.
        for part, lister in zip(reversed(view.parts), reversed(listers), strict=True):
            own = numbers if part.rows is None else part.rows[numbers].astype(np.int64)
            places = np.flatnonzero(own >= 0)
            for i, (key, members) in zip(places, _list(lister, own[places]), strict=True):
                keys[i] = keys[i] if part.shard_set.has_own_keys else key
                merged[i].update((member[0].lower(), member) for member in members)
        yield from zip(numbers.tolist(), keys, (list(x.values()) for x in merged), strict=True)


def shard_of(view: View, row: int) -> int:
    return view.base.shard_of(row if view.base_rows is None else int(view.base_rows[row]))


class Place(NamedTuple):
    """Where the payload of a field lies."""

    field: str
    label: str
    path: str
    offset: int
    is_packed: bool
    """If so, the offset is no place in the file."""


def places_of(view: View, row: int) -> Iterator[Place]:
    """Of all the row's parts. If a field comes twice, the first hides the other."""
    for part in view.parts:
        if (own := part.row_at(row)) >= 0:
            shard_set, i = part.shard_set, part.shard_set.shard_of(own)
            path = os.fsdecode(shard_set.anchored(shard_set.shards.paths[i]))
            lister = shard_set.lister()
            (listing,) = lister.listings(range(own, own + 1), keys=True, members=True)
            is_packed = bool(packed_kind(lister.summary(i)))
            for field, offset, _ in next(listing.rows())[1]:
                yield Place(text_of(field).lower(), shard_set.label(i), path, offset, is_packed)


def place_of_fault(view: View, row: int, error: BaseException) -> tuple[str, str | None]:
    """The shard of a row that could not be read, and the field at which the error points."""
    path, offset = getattr(error, "path", None), getattr(error, "offset", None) or 0
    if isinstance(view, SlicedView):
        return path or "", None
    shard = view.base.label(shard_of(view, row))
    with contextlib.suppress(UltarError):
        for place in places_of(view, row) if offset else ():
            if (place.path, place.offset) == (path, offset):
                return shard, place.field
    return shard, None


def meanings(field: str) -> tuple[str, str]:
    """The names in a sample that a typed field may mean. `a..b` has a field with a dot in front."""
    return field.lower(), field.lower().removeprefix(".")


def _list(lister: Lister, rows: Any) -> Iterator[tuple[bytes, Members]]:
    for listing in lister.listings(rows, keys=True, members=True):
        for key, members in listing.rows():
            yield key, [(field, size) for field, _, size in members]
