"""Turns keys into the row numbers of a view, or into the error that says why not."""

import functools
import itertools
import operator
import os
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import SupportsIndex, TypeAlias, TypeVar

from ultar_dataloader.errors import (
    AmbiguousKeyError,
    DamagedIndexError,
    MissingKeyIndexError,
    StaleIndexError,
)
from ultar_dataloader.keys.key_index import KeyIndex, Matches
from ultar_dataloader.keys.spellings import composed, other_spellings
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.arguments import PathLike
from ultar_dataloader.util.wording import listed, text_of
from ultar_dataloader.views.view import Numbers, View

Key: TypeAlias = str | bytes
ShardName: TypeAlias = "PathLike | SupportsIndex"

_AnyKey = TypeVar("_AnyKey", bound=Key)

_NO_KEY = b"/."
"""Stands in for text that no name can hold. A key has no dot in its last part."""


class Lookup:
    """A view's rows are found by the keys of its base, which `key_index` is for."""

    def __init__(self, view: View, key_index: KeyIndex) -> None:
        self._view = view
        self.key_index = key_index
        self._has_all_rows = view.base_rows is None

    @classmethod
    def of(cls, shard_set: ShardSet) -> "Lookup":
        return cls(View.of(shard_set), KeyIndex(shard_set))

    def index_of(self, key: Key, shard: "ShardName | None") -> int:
        # The usual case takes about a microsecond, so each further call would show.
        finder = self.key_index.finder
        if finder and shard is None and type(key) is str and key.isascii():
            row = finder.row(key.encode(), len(key))
            if row >= 0 and (self._has_all_rows or (row := self._number_of(row)) >= 0):
                return row
        return self.indexes_of([key], shard)[0]

    def indexes_of(self, keys: Iterable[Key], shard: "ShardName | None") -> "array[int]":
        if isinstance(keys, str | bytes):
            raise TypeError(f"keys must be a list of keys, not the one key {keys!r}")
        wanted = list(keys)
        shard_index = None if shard is None else shard_index_of(self._view.base, shard)
        if self._view.base.table_digest is None:
            self.key_index.open()
        encoded, each_once = list(map(_encode, wanted)), array("Q", range(len(wanted)))
        places, numbers = self.find(encoded, shard_index)
        if places != each_once:
            others = self._respelled(encoded, None if shard_index is None else [shard_index])
            places, numbers = self.find([others.get(x, x) for x in encoded], shard_index)
        if places != each_once:
            raise self._explain(wanted, places, numbers, shard_index)
        return numbers

    def rows_by_key(
        self, keys: Iterable[_AnyKey], shard_indexes: Collection[int] | None = None
    ) -> dict[_AnyKey, list[int]]:
        """The ascending rows of each key that has any, in those shards or in all.

        Without a key index that can be used, it goes through the shards' own indexes.
        """
        wanted = {_encode(key): key for key in keys}
        encoded = list(wanted)
        matches = self._in_view(self._in_base(encoded, shard_indexes))
        found: dict[_AnyKey, list[int]] = {}
        for place, number in sorted(zip(*matches, strict=True)):
            found.setdefault(wanted[encoded[place]], []).append(number)
        return found

    def as_stored(
        self, keys: Iterable[_AnyKey], shard_indexes: Collection[int] | None = None
    ) -> dict[_AnyKey, str]:
        """Those keys that the shards spell otherwise, with that spelling.

        It is for a command's list, as one absent key with an accent has it go through all keys.
        """
        wanted, base = {_encode(key): key for key in keys}, self._view.base
        others = self._respelled(list(wanted), shard_indexes)
        # A name may mix the normal forms in any way.
        odd = self._absent([x for x in wanted if not (x.isascii() or x in others)], shard_indexes)
        if forms := {y: x for x in odd for y in map(composed, [x, *other_spellings(x)])}:
            _, rows = _listed(base, list(forms), self._among(shard_indexes), composed)
            for key in (x for y in base.lister().listings(rows, keys=True) for x in y.keys):
                others.setdefault(forms[composed(key)], key)
        return {wanted[key]: text_of(other) for key, other in others.items()}

    def has(self, key: Key) -> bool:
        keys = [_encode(key)]
        found = self.rows_by_key(keys) or self.rows_by_key(self._respelled(keys, None).values())
        if not found:
            self.key_index.confirm_absence()
        return bool(found)

    def find(self, keys: list[bytes], shard_index: int | None) -> Matches:
        """As `KeyIndex.find`, with the view's row numbers."""
        return self._in_view(self.key_index.find(keys, shard_index))

    def _respelled(
        self, keys: list[bytes], shard_indexes: Collection[int] | None
    ) -> dict[bytes, bytes]:
        """A key that the shards have means that row, even if the view has left it out."""
        forms = {key: others for key in keys if key != _NO_KEY and (others := other_spellings(key))}
        absent = self._absent(list(forms), shard_indexes)
        tried = list({form for key in absent for form in forms[key]})
        there = {tried[place] for place in self._in_base(tried, shard_indexes)[0]}
        return {key: x for key in absent for x in reversed(forms[key]) if x in there}

    def _absent(self, keys: list[bytes], shard_indexes: Collection[int] | None) -> list[bytes]:
        places = set(self._in_base(keys, shard_indexes)[0])
        return [key for place, key in enumerate(keys) if place not in places]

    def _among(self, shard_indexes: Collection[int] | None) -> Collection[int]:
        count = len(self._view.base.shards.paths)
        return range(count) if shard_indexes is None else set(shard_indexes)

    def _in_base(self, keys: list[bytes], shard_indexes: Collection[int] | None) -> Matches:
        base, among = self._view.base, self._among(shard_indexes)
        if not keys or not among:
            return array("Q"), array("Q")
        try:
            places, rows = self.key_index.find(keys, None)
        except (MissingKeyIndexError, DamagedIndexError, StaleIndexError):
            return _listed(base, keys, among)
        if shard_indexes is not None:
            is_kept = [base.shard_of(row) in among for row in rows]
            places, rows = (array("Q", itertools.compress(x, is_kept)) for x in (places, rows))
        return places, rows

    def _in_view(self, matches: Matches) -> Matches:
        if self._has_all_rows or not matches[0]:
            return matches
        import numpy as np

        places, rows = (np.frombuffer(column, np.int64) for column in matches)
        numbers = self._numbers_of(rows)
        is_kept = numbers >= 0
        return array("Q", places[is_kept].tobytes()), array("Q", numbers[is_kept].tobytes())

    def _number_of(self, row: int) -> int:
        import numpy as np

        return int(self._numbers_of(np.array([row]))[0])

    def _numbers_of(self, rows: Numbers) -> Numbers:
        """The view's first number for each of those rows of its base, or -1."""
        import numpy as np

        from ultar_dataloader.views.runs import Runs

        if isinstance(self._view.base_rows, Runs):
            return self._view.base_rows.places_of(rows)
        ascending, numbers = self._inverse
        if not len(ascending):
            return np.full(len(rows), -1)
        at = ascending[:-1].searchsorted(rows.astype(ascending.dtype))
        return np.where(ascending[at] == rows, numbers[at], -1)

    @functools.cached_property
    def _inverse(self) -> tuple[Numbers, Numbers]:
        """The base's rows that the view has, and the first number that each has in it."""
        import numpy as np

        assert self._view.base_rows is not None
        return np.unique(np.asarray(self._view.base_rows), return_index=True)

    def _explain(
        self, keys: list[Key], places: "array[int]", found: "array[int]", shard_index: int | None
    ) -> Exception:
        """The error for the first key that has no row, or several."""
        first = next((i for i, place in enumerate(places) if place != i), len(places))
        if 0 < first < len(places) and places[first] == first - 1:
            numbers = [n for place, n in zip(places, found, strict=True) if place == first - 1]
            rows = self._view.base_rows
            return ambiguous(
                self._view.base,
                os.fsdecode(keys[first - 1]),
                numbers if rows is None else [int(rows[n]) for n in numbers],
                "choose one with shard=" if shard_index is None else f"they are rows {numbers}",
            )
        self.key_index.confirm_absence()
        error = KeyError(keys[first])
        key = _encode(keys[first])
        folder, slash, name = key.rpartition(b"/")
        similar = [b"./" + key, key.removeprefix(b"./"), folder + slash + name.partition(b".")[0]]
        if near := self.find(similar, shard_index)[0]:
            error.add_note(f"There is a row with the key {os.fsdecode(similar[near[0]])!r}.")
        return error


def ambiguous(shard_set: ShardSet, key: str, rows: Sequence[int], remedy: str) -> AmbiguousKeyError:
    shards = tuple(shard_set.label(shard_set.shard_of(row)) for row in rows)
    message = f"{len(rows)} rows have the key {key!r}, in {listed(dict.fromkeys(shards))}; {remedy}"
    return AmbiguousKeyError(message, key, shards)


def _encode(key: Key) -> bytes:
    if not isinstance(key, str | bytes):
        raise TypeError(f"a key is text, such as '000123', not {key!r}")
    try:
        encoded = key.encode(errors="surrogateescape") if isinstance(key, str) else key
    except UnicodeEncodeError:
        return _NO_KEY
    return _NO_KEY if 0 in encoded else encoded


def _listed(
    shard_set: ShardSet,
    keys: list[bytes],
    shard_indexes: Iterable[int],
    fold: Callable[[bytes], bytes] | None = None,
) -> Matches:
    wanted, lister = {key: place for place, key in enumerate(keys)}, shard_set.lister()
    places, rows = array("Q"), array("Q")
    for own in map(shard_set.shard_rows, shard_indexes):
        start = own.start
        for listing in lister.listings(own, keys=True):
            stored = list(map(fold, listing.keys)) if fold else listing.keys
            if not wanted.keys().isdisjoint(stored):
                for row, key in enumerate(stored, start):
                    if key in wanted:
                        places.append(wanted[key])
                        rows.append(row)
            start += listing.row_count
    return places, rows


def typed_shard(text: str) -> ShardName:
    """A shard as a command names it."""
    return int(text) if text.isdecimal() else text


def shard_index_of(shard_set: ShardSet, shard: ShardName) -> int:
    paths = shard_set.labelled_paths()
    if not isinstance(shard, str | bytes | os.PathLike):
        if not -len(paths) <= operator.index(shard) < len(paths):
            raise IndexError(f"there is no shard {shard} among {len(paths)}")
        return operator.index(shard) % len(paths)
    given = os.fsencode(shard)
    if given in paths:
        return paths.index(given)
    whole = [os.path.abspath(shard_set.anchored(path)) for path in paths]
    if os.path.abspath(given) in whole:
        return whole.index(os.path.abspath(given))
    fitting = [i for i, path in enumerate(whole) if path.endswith(b"/" + given)]
    if len(fitting) != 1:
        raise ValueError(
            f"{len(fitting) or 'none'} of the dataset's shards are called {os.fsdecode(given)!r}; "
            "give one of the paths in its `shards`"
        )
    return fitting[0]
