"""`CutLeftover`: windows that are cut anew, and what it still owes of them to the very token.

A new window may end inside an old one. The rest of that is owed as a *part*: its start and its stop
among the tokens of the old edition.
"""

import numpy as np

from ultar_dataloader.checkpoint.packed import unpacked
from ultar_dataloader.checkpoint.state import damaged
from ultar_dataloader.order.order import WholeOrder
from ultar_dataloader.order.remainder import Leftover, Places
from ultar_dataloader.recipes.earlier import NO_PARTS, Recut
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.views.tokens.routes import Unseen
from ultar_dataloader.views.tokens.windows import Grid, WindowView
from ultar_dataloader.views.view import Numbers


class CutLeftover(Leftover):
    """Its rows are those of `view`: the parts first, and then the whole windows of `uncut`."""

    def __init__(self, uncut: Leftover, recut: Recut, *, stop: int, first_row: int) -> None:
        self.edition, self.order, self.places = uncut.edition, uncut.order, uncut.places
        self._uncut, self._stride, self._first_row = uncut, recut.stride, first_row
        self.view = recut.view(uncut.rows_at_turns, uncut.stop - uncut.start)
        self.start, self.stop = stop - self.view.row_count, stop
        assert isinstance(self.view, WindowView) and isinstance(self.view.route, Unseen)
        self._line = self.view.route
        self.parts = self._line.parts

    def rows(self, places: Numbers) -> Numbers:
        return places + (self._first_row - self.start)

    def left(self, pending: Numbers, frontier: int) -> Places:
        """The windows of then that lie wholly after the frontier."""
        turn = self._line.whole_from(int(self._tokens_before(np.array(frontier))))
        return self._uncut.left(pending[:0], self._uncut.start + turn)

    def parts_left(self, pending: Numbers, frontier: int) -> Numbers:
        """All else that is due."""
        own = np.sort(pending[(pending >= self.start) & (pending < self.stop)])
        starts = self._tokens_before(np.append(own, frontier))
        whole = self._line.whole_start(self._line.whole_from(int(starts[-1])))
        return self._line.parts_of(starts, np.append(self._tokens_before(own + 1), whole))

    def _tokens_before(self, places: Numbers) -> Numbers:
        starts = np.maximum(0, places - self.start) * self._stride
        return np.where(places < self.stop, starts, self._line.token_count)


def parts_in(text: str, edition: Edition) -> Numbers:
    numbers = unpacked(text, "leftovers")
    if len(numbers) % 2 or numbers.max(initial=0) > (edition.token_count or 0):
        raise damaged("leftovers")
    if (numbers[::2] >= numbers[1::2]).any():
        raise damaged("leftovers")
    return numbers.reshape(-1, 2)


def padded_parts(edition: Edition, order: WholeOrder, places: Places) -> Numbers:
    """With a padded tail: the tokens after all whole strides, if the last window is still due."""
    assert edition.cut and edition.token_count is not None
    grid, (listed, tail) = Grid.of(edition.cut), places
    row, start = edition.rows - 1, grid.whole_count(edition.token_count) * grid.stride
    if grid.tail != "pad" or start >= edition.token_count:
        return NO_PARTS
    later = order.places_of(np.array([row]), tail.start // order.permutation.row_count)
    count = (order.rows(listed) == row).sum() + ((later >= tail.start) & (later < tail.stop)).sum()
    return np.tile([start, edition.token_count], (count, 1))
