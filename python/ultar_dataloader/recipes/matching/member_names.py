"""`MemberNames`: finds the members of a view that some names mean, from the indexes alone."""

import itertools
import operator
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ultar_dataloader.errors import AmbiguousKeyError
from ultar_dataloader.keys.spellings import composed
from ultar_dataloader.recipes.matching.by_key import pairs, sorted_order
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import listed, quoted, text_of
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Numbers, Part, View

MISSING, DELETED = -1, -2
"""In the place of a row."""

_SEVERAL = -1
"""In the place of a field, for a key whose row has more than one."""

_CHUNK_ROWS = 2**16


class _Named(NamedTuple):
    """Some names, each with its row of the view and the number of its field."""

    names: list[bytes]
    rows: Numbers
    fields: Numbers


class MemberNames:
    """`wanted` are alternatives, of which a key means the first that its row has."""

    def __init__(self, view: View, wanted: list[str], deleted_keys: list[str]) -> None:
        self._view, self._wanted = view, wanted
        self.fields: dict[str, int] = {}
        """The number of each field as it is stored, for those that were met."""
        self._endings: dict[bytes, int] = {}
        self._tables: dict[tuple[bool, int], _Table] = {}
        self._deleted = list(map(os.fsencode, deleted_keys))

    def find(self, given: list[bytes]) -> tuple[Numbers, Numbers]:
        """The row and the number of the field for each name."""
        names = _plain(given)
        rows, fields = np.full(len(names), MISSING, "i8"), np.zeros(len(names), "i4")

        def look_up(places: Numbers, forms: list[bytes], *, by_key: bool, depth: int = 0) -> None:
            if not len(places):
                return
            if (by_key, depth) not in self._tables:
                self._tables[by_key, depth] = _Table(self._named(by_key=by_key, depth=depth))
            hits, own_rows, own_fields, rivals = self._tables[by_key, depth].find(forms)
            places = places[hits]
            rivals = np.where(rivals >= 0, rivals, np.where(own_rows >= 0, rows[places], MISSING))
            for i in np.flatnonzero(rivals >= 0)[:1]:
                raise self._ambiguous(given[places[i]], [own_rows[i], rivals[i]])
            for i in np.flatnonzero(own_fields == _SEVERAL)[:1]:
                raise ValueError(
                    f"{quoted(given[places[i]])} is the key of a row with several fields; say "
                    f"which to attach with field=, of {listed(sorted(self.fields))}"
                )
            is_new = rows[places] == MISSING
            rows[places[is_new]], fields[places[is_new]] = own_rows[is_new], own_fields[is_new]

        def due() -> tuple[Numbers, list[bytes]]:
            is_due = rows == MISSING
            own = list(itertools.compress(names, is_due.tobytes())) if is_due.any() else []
            return np.flatnonzero(is_due), own

        for by_key in (False, True):
            look_up(*due(), by_key=by_key)
        # The name is the end of a member's.
        for by_key in (False, True):
            places, forms = due()
            depths = np.array([0 if x[:1] == b"/" else 1 + x.count(b"/") for x in forms], "i8")
            for depth in np.unique(depths[depths > 0]).tolist():
                own = list(itertools.compress(forms, (depths == depth).tobytes()))
                look_up(places[depths == depth], own, by_key=by_key, depth=depth)
        # A member's name is the end of the name. All ends are tried, as two may fit.
        for by_key in (False, True):
            places, forms = due()
            while forms:
                forms = [x.partition(b"/")[2] for x in forms]
                places = places[np.fromiter(map(bool, forms), bool, len(forms))]
                look_up(places, forms := list(filter(None, forms)), by_key=by_key)
        return rows, fields

    def example(self) -> bytes | None:
        return next((x for each in self._members() for x in each.names), None)

    def _named(self, *, by_key: bool, depth: int) -> Iterator[_Named]:
        """With a depth, only so many components at the end of each name count."""
        for given, rows, fields in self._keys() if by_key else self._members():
            names = _plain(given)
            if depth == 1:
                names = [x.rpartition(b"/")[2] for x in names]
            elif depth:
                names = [b"/".join(x.split(b"/")[-depth:]) for x in names]
            yield _Named(names, rows, fields)

    def _members(self) -> Iterator[_Named]:
        for keys, numbers, owners, endings, _ in self._chunks():
            spelled, fields = list(self._endings), np.array(list(self._endings.values()), "i4")
            stems = map(keys.__getitem__, owners.tolist())
            names = list(map(operator.add, stems, map(spelled.__getitem__, endings.tolist())))
            yield _Named(names, numbers[owners], fields[endings])
        # After a purge, no index tells which fields a deleted row had.
        yield _gone([key + ending for key in self._deleted for ending in self._endings])

    def _keys(self) -> Iterator[_Named]:
        for keys, numbers, owners, endings, ranks in self._chunks():
            order = np.lexsort((ranks, owners))
            fields = np.array(list(self._endings.values()), "i4")[endings[order]]
            is_first = np.diff(owners[order], prepend=-1) > 0
            chosen, groups = fields[is_first], is_first.cumsum() - 1
            if not self._wanted:
                chosen[groups[fields != chosen[groups]]] = _SEVERAL
            own = owners[order][is_first]
            yield _Named(list(map(keys.__getitem__, own.tolist())), numbers[own], chosen)
        yield _gone(self._deleted)

    def _chunks(self) -> Iterator[tuple[list[bytes], Numbers, Numbers, Numbers, Numbers]]:
        """Some rows' keys and numbers; and each member's place among those, ending and rank."""
        view = self._view
        if not view.row_count:
            return
        numbers = np.arange(view.row_count)
        if view.base_rows is not None:
            numbers = np.unique(np.asarray(view.base_rows), return_index=True)[1]
        mark = b"/" if view.base.key_rule(view.base.shard_of(0)) == "folder" else b"."
        listers = [stored(x).lister() for x, _ in view.parts]
        for start in range(0, len(numbers), _CHUNK_ROWS):
            own, found = numbers[start : start + _CHUNK_ROWS], []
            keys: list[bytes] = []
            for i, (part, lister) in enumerate(zip(view.parts, listers, strict=True)):
                rows = (own if part.rows is None else part.rows[own]).astype("i8")
                places, done = np.flatnonzero(rows >= 0), 0
                for listing in lister.listings(rows[places], keys=True, members=True):
                    keys += listing.keys if i == view.base_index else []
                    counts = np.diff(np.asarray(listing.member_ends, "i8"), prepend=0)
                    owners = np.repeat(places[done : (done := done + listing.row_count)], counts)
                    facts = self._noted(listing.fields, mark, part.shard_set)
                    members = np.vstack([owners, facts[np.asarray(listing.member_fields, "i8")].T])
                    found.append(members[:, members[2] >= 0])
            owners, endings, ranks = np.hstack(found)
            yield keys, own, owners, endings, ranks

    def _noted(self, spelled: list[bytes], mark: bytes, shard_set: ShardSet) -> Numbers:
        """For each field: the number of its ending; and its rank, or -1 if it is hidden."""
        renames, facts = dict(shard_set.renames), []
        places = {ending: i for i, ending in enumerate(self._endings)}
        for each in spelled:
            field = text_of(each).lower()
            self._endings.setdefault(mark + each, self.fields.setdefault(field, len(self.fields)))
            name = renames.get(field, field)
            rank = self._wanted.index(name) if name in self._wanted else 0 if name else -1
            facts.append((places.setdefault(mark + each, len(places)), rank))
        return np.array(facts, "i8").reshape(-1, 2)

    def _ambiguous(self, name: bytes, numbers: list[int]) -> AmbiguousKeyError:
        view = self._view
        rows = [int(view.parts[view.base_index].row_at(x)) for x in numbers]
        shards = tuple(view.base.label(view.base.shard_of(row)) for row in rows)
        keys = [Distinct(Part(view.base, np.array([row]))).key(0) for row in rows]
        return AmbiguousKeyError(
            f"the name {quoted(name)} fits several members, such as those of {keys[0]!r} in "
            f"{shards[0]!r} and of {keys[1]!r} in {shards[1]!r}; write it as the shards have it, "
            "or attach only the shards or rows that it means",
            text_of(name),
            shards,
        )


def stored(shard_set: ShardSet) -> ShardSet:
    """It reads the same fields, under the names that its members have."""
    whole = shard_set.with_all_fields()
    return whole if shard_set.fields is None else whole.narrowed(shard_set.fields)


class _Table:
    """Names by 96 bits of their hashes, which hold in this process only."""

    def __init__(self, chunks: Iterable[_Named]) -> None:
        found = [(_hashes(names), rows, fields) for names, rows, fields in chunks]
        self._hashes, rows, fields = (np.hstack(column) for column in zip(*found, strict=True))
        del found
        order = sorted_order(self._hashes)
        self._rows, self._fields = rows[order], fields[order]
        self._rivals = np.full(len(order), MISSING, "i4" if len(order) < 2**31 else "i8")
        is_repeat = (self._hashes[:, 1:] == self._hashes[:, :-1]).all(axis=0)
        if is_repeat.any():
            # The first of equal names stands for all. A row that is there wins over a deleted one.
            is_first = np.append(True, ~is_repeat)
            firsts, groups = np.flatnonzero(is_first), is_first.cumsum() - 1
            best = np.maximum.reduceat(self._rows, firsts)[groups]
            is_best = self._rows == best
            is_rival = ~is_best & (self._rows >= 0)
            self._rivals[firsts[groups[is_rival]]] = self._rows[is_rival]
            self._fields[firsts[groups[is_best]]] = self._fields[is_best]
            self._rows = best

    def find(self, names: list[bytes]) -> tuple[Numbers, Numbers, Numbers, Numbers]:
        """The places of the names that it has; and their rows, fields, and other rows that fit."""
        hashes = _hashes(names)
        order = hashes[0].argsort()
        mine, other = pairs(hashes[:, order], self._hashes)
        return order[mine], self._rows[other], self._fields[other], self._rivals[other]


def _hashes(names: list[bytes]) -> Numbers:
    functions: list[Callable[[bytes], int]] = [hash, zlib.crc32]
    return np.stack([np.fromiter(map(x, names), "i8", len(names)) for x in functions]).view("u8")


def _gone(names: list[bytes]) -> _Named:
    return _Named(names, np.full(len(names), DELETED), np.zeros(len(names), "i4"))


def _plain(names: list[bytes]) -> list[bytes]:
    """Without `./` in front, and in one normal form of Unicode."""
    text = b"\0".join([b"", *names])
    if b"\0./" in text:
        names = [x.removeprefix(b"./") for x in names]
    return names if text.isascii() else list(map(composed, names))
