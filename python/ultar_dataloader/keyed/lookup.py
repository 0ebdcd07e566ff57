"""Turns keys into the row numbers of a table, or into the error that says why not."""

import functools
import operator
import os
from array import array
from collections.abc import Iterable, Sequence
from typing import SupportsIndex, TypeAlias

from ultar_dataloader._arguments import PathLike
from ultar_dataloader._layer import Layer
from ultar_dataloader._table import Numbers, Table
from ultar_dataloader._wording import listed
from ultar_dataloader.errors import AmbiguousKeyError, MissingKeyIndexError
from ultar_dataloader.keyed.key_index import KeyIndex, Matches

Key: TypeAlias = str | bytes
Shard: TypeAlias = "PathLike | SupportsIndex"

_NO_KEY = b"/."
"""Stands in for text that no name can hold. A key has no dot in its last part."""


class Lookup:
    """A table's rows are found by the keys of its base, which `key_index` is for."""

    def __init__(self, table: Table, key_index: KeyIndex) -> None:
        self._table = table
        self.key_index = key_index
        self._has_all_rows = table.base_rows is None

    def index_of(self, key: Key, shard: "Shard | None") -> int:
        # The usual case takes about a microsecond, so each further call would show.
        finder = self.key_index.finder
        if finder and self._has_all_rows and shard is None and type(key) is str and key.isascii():
            row = finder.row(key.encode(), len(key))
            if row >= 0:
                return row
        return self.indexes_of([key], shard)[0]

    def indexes_of(self, keys: Iterable[Key], shard: "Shard | None") -> "array[int]":
        if isinstance(keys, str | bytes):
            raise TypeError(f"keys must be a list of keys, not the one key {keys!r}")
        wanted = list(keys)
        shard_index = None if shard is None else _shard_index(self._table.base, shard)
        self.key_index.open()
        places, numbers = self.find(list(map(_encode, wanted)), shard_index)
        if places != array("Q", range(len(wanted))):
            raise self._explain(wanted, places, numbers, shard_index)
        return numbers

    def has(self, key: Key) -> bool:
        """Without a key index that covers the shards, it goes through their own indexes."""
        encoded = _encode(key)
        try:
            if self.find([encoded], None)[0]:
                return True
            self.key_index.confirm_absence()
            return False
        except MissingKeyIndexError:
            from ultar_dataloader.keyed.columns import Distinct  # It imports numpy.

            rows = Distinct(self._table.parts[self._table.base_index])
            return any(encoded in listing.keys for listing in rows.listings(keys=True))

    def find(self, keys: list[bytes], shard_index: int | None) -> Matches:
        """As `KeyIndex.find`, with the table's row numbers."""
        matches = self.key_index.find(keys, shard_index)
        if self._has_all_rows or not matches[0]:
            return matches
        import numpy as np

        places, rows = (np.frombuffer(column, np.int64) for column in matches)
        ascending, numbers = self._inverse
        at = np.searchsorted(ascending, rows.astype(ascending.dtype))
        is_kept = at < len(ascending)
        is_kept[is_kept] = ascending[at[is_kept]] == rows[is_kept]
        return array("Q", places[is_kept].tobytes()), array("Q", numbers[at[is_kept]].tobytes())

    @functools.cached_property
    def _inverse(self) -> tuple[Numbers, Numbers]:
        """The base's rows that the table has, and the first number that each has in it."""
        import numpy as np

        assert self._table.base_rows is not None
        return np.unique(self._table.base_rows, return_index=True)

    def _explain(
        self, keys: list[Key], places: "array[int]", found: "array[int]", shard_index: int | None
    ) -> Exception:
        """The error for the first key that has no row, or several."""
        first = next((i for i, place in enumerate(places) if place != i), len(places))
        if 0 < first < len(places) and places[first] == first - 1:
            numbers = [n for place, n in zip(places, found, strict=True) if place == first - 1]
            rows = self._table.base_rows
            return ambiguous(
                self._table.base,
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


def ambiguous(layer: Layer, key: str, rows: Sequence[int], remedy: str) -> AmbiguousKeyError:
    shards = tuple(layer.label(layer.shard_of(row)) for row in rows)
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


def _shard_index(layer: Layer, shard: Shard) -> int:
    paths = layer.shards.paths
    if not isinstance(shard, str | bytes | os.PathLike):
        if not -len(paths) <= operator.index(shard) < len(paths):
            raise IndexError(f"there is no shard {shard} among {len(paths)}")
        return operator.index(shard) % len(paths)
    given = os.fsencode(shard)
    if given in paths:
        return paths.index(given)
    whole = [os.path.abspath(layer.anchored(path)) for path in paths]
    if os.path.abspath(given) in whole:
        return whole.index(os.path.abspath(given))
    fitting = [i for i, path in enumerate(whole) if path.endswith(b"/" + given)]
    if len(fitting) != 1:
        raise ValueError(
            f"{len(fitting) or 'none'} of the dataset's shards are called {os.fsdecode(given)!r}; "
            "give one of the paths in its `shards`"
        )
    return fitting[0]
