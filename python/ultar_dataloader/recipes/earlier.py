"""`Earlier`: a recipe's rows as they were, and where they are now."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ultar_dataloader.errors import UnfollowableError
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import Numbers, View

NO_ROWS = np.empty(0, "i8")
NO_PARTS = np.empty((0, 2), "i8")


class Recut(NamedTuple):
    """The rows of then have another length than today's, so those that are due are cut anew."""

    stride: int
    """From one new row to the next."""
    view: Callable[[Callable[[Numbers], Numbers], int], View]
    """Makes the new rows, from the row that is due at each turn and from the count of turns."""


class Moves(NamedTuple):
    """From the rows of then to those of now. It can be pickled."""

    rows: "Numbers | Runs"
    """For each, its number now, or -1."""
    gone: Numbers
    """Those that have -1."""
    corrected_count: int = 0
    view: View | None = None
    """If they are no rows of today, as windows on another grid are not: the view that has them."""
    recut: Recut | None = None

    def keeps_numbers(self, row_count: int) -> bool:
        """Whether today's rows, of which there are so many, are those of then."""
        if len(self.gone) or self.view or len(self.rows) != row_count:
            return False
        if isinstance(self.rows, Runs):
            return bool((self.rows.starts == self.rows.values).all())
        return np.array_equal(self.rows, np.arange(row_count))


class Earlier(NamedTuple):
    moves: Moves
    erased: Numbers
    """The rows that not even an index has any more. They have been purged, or their shard."""
    view: Callable[[], View]
    """Makes that of all other rows, the deleted ones too, with the overlays of then."""
    nearest: Callable[[], Numbers] | None = None
    """If `moves` has a view: for each of its rows, the row of today that is most like it."""

    @classmethod
    def of(cls, view: View) -> Self:
        """Nothing has changed."""
        return cls(Moves(Runs.without(NO_ROWS, view.row_count), NO_ROWS), NO_ROWS, lambda: view)

    @property
    def row_count(self) -> int:
        return len(self.moves.rows)

    @property
    def unerased(self) -> Runs:
        """The row of then for each row of `view`."""
        return Runs.without(self.erased, self.row_count)

    def subset(self, then: Numbers, now: "Numbers | None") -> "Earlier":
        """For a recipe that took the rows `then` of this one's, and takes those of `now` today."""
        if self.moves.recut:
            raise UnfollowableError(
                "some of the windows were chosen, and those of another length are other ones; "
                "split or select the documents, and cut the windows from those"
            )
        rows, nearest = self.moves.rows[then], self.nearest
        if now is not None and nearest:
            nearest = functools.partial(_nearest_places, now, nearest)
        elif now is not None:
            places = _places(now, rows)
            rows = np.where(np.append(now, -1)[places] == rows, places, -1)
        places = self.unerased.places_of(then) if len(self.erased) else then
        moves = self.moves._replace(rows=rows, gone=np.flatnonzero(rows < 0))
        erased = np.flatnonzero(places < 0)
        return Earlier(moves, erased, lambda: self.view().subset(places[places >= 0]), nearest)


def _places(numbers: Numbers, wanted: Numbers) -> Numbers:
    """Where `numbers` has each of these, or else the next higher one, or else -1."""
    order = numbers.argsort(kind="stable")
    places: Numbers = np.append(order, -1)[numbers.searchsorted(wanted, sorter=order)]
    return places


def _nearest_places(numbers: Numbers, wanted: Callable[[], Numbers]) -> Numbers:
    return _places(numbers, wanted()) % max(1, len(numbers))
