"""Pairs rows whose keys are spelled otherwise: as the names of their files, or for a function."""

from collections.abc import Callable, Iterator

import numpy as np

from ultar_dataloader.errors import AmbiguousKeyError
from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Numbers, Part, View

KeyFunction = Callable[[str], str | None]


def may_name_files(left: View, right: View, partners: Numbers) -> bool:
    """Whether `match_names` could pair more than the keys themselves have."""
    unused = unused_rows(right, partners)
    return bool(len(unused)) and (
        any(b"." in b"".join(x.keys) for x in _base(right, unused).listings(keys=True))
        or any(
            b"\0./" in b"\0".join([b"", *x.keys])
            for x in _base(left, np.flatnonzero(partners < 0)).listings(keys=True)
        )
    )


def match_names(left: View, right: View, partners: Numbers, key: KeyFunction | None) -> Numbers:
    """Return `partners` with the right side's rows that name a row's key or one of its members."""
    unused = unused_rows(right, partners)
    theirs, ours = _base(right, unused), _base(left, None)
    numbers = np.empty(len(theirs.rows), np.int64)
    numbers[theirs.spread(np.arange(len(numbers)))] = unused
    by_name: dict[bytes, list[int]] = {}
    cells = (cell for listing in theirs.listings(keys=True) for cell in listing.keys)
    for number, cell in zip(numbers.tolist(), cells, strict=True):
        if (name := _applied(key, cell) if key else cell) is not None:
            by_name.setdefault(name.removeprefix(b"./"), []).append(number)

    found = np.empty(len(ours.rows), partners.dtype)
    places = ours.spread(np.arange(len(found)))
    found[places] = partners
    takers: dict[int, int] = {}
    for place, names in enumerate(_names(ours)):
        if not (hits := [number for name in names for number in by_name.get(name, ())]):
            continue
        if found[place] >= 0:
            hits.insert(0, int(found[place]))
        if len(hits) > 1:
            raise _ambiguous(ours.key(place), right, hits, "keep one of them")
        if (other := takers.setdefault(hits[0], place)) != place:
            text = _base(right, np.array(hits)).key(0)
            rivals = [int(np.argmax(places == x)) for x in (other, place)]
            raise _ambiguous(text, left, rivals, "join their shards one at a time")
        found[place] = hits[0]
    return ours.spread(found)


def unused_rows(right: View, partners: Numbers) -> Numbers:
    is_used = np.zeros(right.row_count, bool)
    is_used[partners[partners >= 0]] = True
    return np.flatnonzero(~is_used)


def _base(view: View, numbers: "Numbers | None") -> Distinct:
    part = Part(view.base.with_all_fields(), view.base_rows)
    return Distinct(part if numbers is None else part.subset(numbers))


def _names(rows: Distinct) -> Iterator[list[bytes]]:
    for listing in rows.listings(keys=True, members=True):
        endings = [(b"." + field, b"/" + field) for field in listing.fields]
        for key, fields in zip(listing.keys, listing.by_row(listing.member_fields), strict=True):
            stem = key.removeprefix(b"./")
            yield [stem, *(stem + ending for i in fields for ending in endings[i])]


def _applied(key: KeyFunction, cell: bytes) -> bytes | None:
    try:
        name = key(text_of(cell))
    except Exception as error:
        error.add_note(f"key= was called with {quoted(cell)}.")
        raise
    if not isinstance(name, str | None):
        raise TypeError(f"key= must give text or None, but gave {name!r} for {quoted(cell)}")
    return None if name is None else name.encode(errors="surrogateescape")


def _ambiguous(key: str, view: View, numbers: list[int], remedy: str) -> AmbiguousKeyError:
    candidates = [_base(view, np.array([number])) for number in numbers[:2]]
    shards = tuple(view.base.label(view.base.shard_of(int(x.rows[0]))) for x in candidates)
    first, second = (f"{x.key(0)!r} in {at!r}" for x, at in zip(candidates, shards, strict=True))
    return AmbiguousKeyError(f"{key!r} matches both {first} and {second}; {remedy}", key, shards)
