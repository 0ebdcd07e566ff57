"""`Select`: the rows that a user has named, or that a function chooses."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ultar_dataloader.errors import UnfollowableError
from ultar_dataloader.keys.lookup import Key, Lookup
from ultar_dataloader.keys.spellings import canonical
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.recipe import Recipe, UserFunction
from ultar_dataloader.recipes.subset import Subset, compact
from ultar_dataloader.views import sizes
from ultar_dataloader.views.view import Numbers, View


class _Chosen(Subset):
    def __init__(self, parent: Recipe, given: Any) -> None:
        numbers = compact(_row_numbers(given, parent.view.row_count), parent.view)
        super().__init__(parent.view.subset(numbers), numbers, parent)


class Select(_Chosen):
    """`function` gives what `Listed` takes."""

    def __init__(self, parent: Recipe, function: Callable[[View], Any], today: Any) -> None:
        super().__init__(parent, today)
        self._function = UserFunction(function)

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        return _row_numbers(self._function(parent), parent.row_count)


class Listed(_Chosen):
    """Row numbers, a slice or a mask. They say nothing of another version's rows."""

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        source = self.parents[0]
        if not source.at(edition.parent).moves.keeps_numbers(source.view.row_count):
            raise UnfollowableError(
                "the rows were selected by a bare mask or list, which cannot be made again for the "
                "earlier version; give select a function, as in "
                'select(lambda ds: ds.metadata("width") >= 64)'
            )
        assert self._numbers is not None
        return self._numbers


class Having(_Chosen):
    def __init__(self, parent: Recipe, fields: Iterable[str]) -> None:
        self._fields = list(fields)
        super().__init__(parent, having(parent.view, self._fields))

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        return np.flatnonzero(having(parent, self._fields))

    def _rule_notes(self) -> dict[str, Any]:
        return {"having": tuple(self._fields)}


def having(view: View, fields: Iterable[str]) -> Numbers:
    mask = np.ones(view.row_count, bool)
    for field in fields:
        mask &= sizes.sizes(view, field) >= 0
    return mask


class Keyed(_Chosen):
    """The keys of deleted samples are passed over, so one list serves for all versions."""

    def __init__(self, parent: Recipe, keys: Iterable[Key], lookup: Lookup) -> None:
        # A set has another order in each process.
        self._is_sorted = isinstance(keys, set | frozenset)
        self._keys: Any = keys if isinstance(keys, str | bytes) else list(keys)
        self._key_index = lookup.key_index
        super().__init__(parent, self._rows_in(parent.view, lookup))

    def _choose(self, parent: View, edition: Edition) -> Numbers:
        return self._rows_in(parent, Lookup(parent, self._key_index))

    def _rows_in(self, view: View, lookup: Lookup) -> Numbers:
        try:
            rows = lookup.indexes_of(self._keys, None)
        except KeyError:
            deleted = view.base.past.deleted_keys() if view.base.past else set()
            forms = {canonical(os.fsencode(x)) for x in deleted}
            gone = {x for x in self._keys if canonical(os.fsencode(x)) in forms}
            gone = {x for x in gone if not lookup.has(x)}
            rows = lookup.indexes_of([x for x in self._keys if x not in gone], None)
        return np.sort(rows).astype("i8") if self._is_sorted else np.array(rows, "i8")


def _row_numbers(given: Any, row_count: int) -> Numbers:
    """Return numbers, a slice or a mask as a new array of numbers from 0."""
    if isinstance(given, slice):
        return np.arange(*given.indices(row_count))
    if isinstance(given, range):
        given = np.arange(given.start, given.stop, given.step)
    elif isinstance(given, set | frozenset):
        given = sorted(given)
    rows = np.asarray(list(given) if isinstance(given, Iterator) else given)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise TypeError("select takes a list of row numbers or of booleans; for keys, pass keys=")
    if rows.dtype.kind == "b":
        if len(rows) != row_count:
            raise IndexError(f"the mask has {len(rows)} items for a dataset of {row_count} rows")
        return np.flatnonzero(rows)
    for number in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not -row_count <= number < row_count:
            raise IndexError(f"there is no row {number} in a dataset of {row_count} rows")
    return rows.astype(np.int64) % max(1, row_count)
