"""Pairs rows whose keys are spelled otherwise: as the names of their files, or for a function."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ultar_dataloader.errors import AmbiguousKeyError
from ultar_dataloader.keys.spellings import composed, dotless, has_other_spellings
from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Numbers, Part, View

KeyFunction = Callable[[str], str | None]

_SUSPECT_COUNT = 2**16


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
    return _match(left, right, partners, unused_rows(right, partners), key)


def _match(
    left: View,
    right: View,
    partners: Numbers,
    unused: Numbers,
    key: KeyFunction | None,
    *,
    ours: Callable[[list[bytes]], Iterable[bytes]] = iter,
    theirs: Callable[[bytes], Iterable[bytes]] = lambda name: (name,),
) -> Numbers:
    """`ours` and `theirs` give the spellings under which the names of each side are compared."""
    candidates, rows = _base(right, unused), _base(left, None)
    numbers = np.empty(len(candidates.rows), np.int64)
    numbers[candidates.spread(np.arange(len(numbers)))] = unused
    by_name: dict[bytes, list[int]] = {}
    cells = (cell for listing in candidates.listings(keys=True) for cell in listing.keys)
    for number, cell in zip(numbers.tolist(), cells, strict=True):
        if (name := _applied(key, cell) if key else cell) is not None:
            for form in theirs(name.removeprefix(b"./")):
                by_name.setdefault(form, []).append(number)

    found = np.empty(len(rows.rows), partners.dtype)
    places = rows.spread(np.arange(len(found)))
    found[places] = partners
    takers: dict[int, int] = {}
    for place, names in enumerate(map(ours, _names(rows))):
        if not (hits := list({number: None for x in names for number in by_name.get(x, ())})):
            continue
        if found[place] >= 0:
            hits.insert(0, int(found[place]))
        if len(hits) > 1:
            raise _ambiguous(rows.key(place), right, hits, "keep one of them")
        if (other := takers.setdefault(hits[0], place)) != place:
            text = _base(right, np.array(hits)).key(0)
            rivals = [int(np.argmax(places == x)) for x in (other, place)]
            raise _ambiguous(text, left, rivals, "join their shards one at a time")
        found[place] = hits[0]
    return rows.spread(found)


def match_spellings(left: View, right: View, partners: Numbers, key: KeyFunction | None) -> Numbers:
    """Return `partners` with pairs of the rows that are left over, by other spellings of keys."""
    lonely, unused = np.flatnonzero(partners < 0), unused_rows(right, partners)
    # A row that a selection has several times is used under its first number only.
    if right.base_rows is not None:
        rows = np.asarray(right.base_rows)
        unused = unused[~np.isin(rows[unused], rows[partners[partners >= 0]])]
    if not (len(lonely) and len(unused)):
        return partners
    sides = _base(left, lonely), _base(right, unused)
    if not (key or any(has_other_spellings(x.keys) for y in sides for x in y.listings(keys=True))):
        return partners
    takes_names = key is not None or right.base.table_digest is not None

    def ours(names: list[bytes]) -> Iterable[bytes]:
        return map(composed, [*(names if takes_names else names[:1]), *dotless(names[0])])

    def theirs(name: bytes) -> Iterable[bytes]:
        stem, dot, field = name.rpartition(b".")
        as_file = [x + dot + field for x in dotless(stem)] if takes_names else []
        return map(composed, [name, *dotless(name), *as_file])

    partners, none = partners.copy(), np.full(len(lonely), -1, partners.dtype)
    found = _match(left.subset(lonely), right, none, unused, key, ours=ours, theirs=theirs)
    partners[lonely] = found
    return partners


def near_miss(left: View, right: View, partners: Numbers) -> tuple[str, str] | None:
    """A key of each side without a partner, which differ only by leading zeros or by spaces."""
    lonely, unused = np.flatnonzero(partners < 0), unused_rows(right, partners)
    if not (len(lonely) and len(unused)):
        return None
    # What has spoilt some keys has spoilt many, so a table of any size needs no more than these.
    cells = _base(right, unused[:: len(unused) // _SUSPECT_COUNT + 1]).listings(keys=True)
    suspects = {cell.strip().lstrip(b"0"): cell for x in cells for cell in x.keys}
    for listing in _base(left, lonely).listings(keys=True):
        for key in listing.keys:
            if cell := suspects.get(key.lstrip(b"0")):
                return text_of(key), text_of(cell)
    return None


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
