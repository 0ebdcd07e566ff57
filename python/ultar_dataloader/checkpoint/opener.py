"""`Opener`: after a change, it begins a segment with what the closed one has left.

Closing needs no data. It says what each source still owes of the epoch that it is in, in places of
the orders that it had. Those become a `Remainder` in front of today's order.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ultar_dataloader.checkpoint.checkpoint import Shape, StoredLeftover, StoredPlaces, StoredSource
from ultar_dataloader.checkpoint.packed import unpacked
from ultar_dataloader.checkpoint.recut import CutLeftover, padded_parts, parts_in
from ultar_dataloader.checkpoint.state import TWO_STEPS, damaged
from ultar_dataloader.errors import UnfollowableError
from ultar_dataloader.order.arrangement import Arrangement
from ultar_dataloader.order.blend import Blend, EarlierView, Phase, Strand
from ultar_dataloader.order.order import Order, WholeOrder
from ultar_dataloader.order.remainder import Leftover, Places, Remainder
from ultar_dataloader.order.shuffle import Shuffle
from ultar_dataloader.order.weighted import Weighted
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.recipes.earlier import NO_PARTS, Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.tokens.windows import Grid
from ultar_dataloader.views.view import Numbers


class Debt(NamedTuple):
    """Places of one earlier order that a source has yet to give."""

    edition: Edition
    shape: Shape
    places: Places
    parts: "Numbers | None" = None
    """If they are windows that have been cut anew: the tokens that come before them."""


def places_of(stored: StoredPlaces) -> Places:
    return Places(unpacked(stored.listed, "leftovers"), range(*stored.tail))


def _debt(stored: StoredLeftover, source: StoredSource, *, is_left: bool) -> Debt:
    """All that it began with, or what is left of it."""
    places = places_of(stored.left if is_left else stored.places)
    if stored.parts:
        parts = parts_in(stored.parts[is_left], stored.edition)
        return Debt(stored.edition, stored.shape, places, parts)
    then, now = stored.edition.cut, source.edition.cut
    is_recut = then and now and then != now and then[2] in ("drop", "pad")
    return Debt(stored.edition, stored.shape, places, NO_PARTS if is_recut else None)


class Opener:
    """Makes the strands of a blend on today's data. It finds each earlier edition only once."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        self._earlier: dict[tuple[int, Edition], Earlier] = {}
        self._views: list[EarlierView] = []

    def earlier(self, source_index: int, edition: Edition) -> Earlier:
        if (key := (source_index, edition)) not in self._earlier:
            self._earlier[key] = self._arrangement.sources[source_index].recipe.at(edition)
        return self._earlier[key]

    def blend(self, strands: Sequence[Strand], phases: Sequence[Phase]) -> Blend:
        views, self._views = tuple(self._views), []
        return Blend(tuple(strands), tuple(phases), self._arrangement.options.seed, views)

    def as_stored(self, source_index: int, number: int, stored: StoredSource) -> Order:
        """The order of a source that has not changed since the checkpoint."""
        leftovers = [
            self._leftover(source_index, number, _debt(x, stored, is_left=False), x.stop)
            for x in stored.leftovers
        ]
        return Remainder(self._arrangement.order_of(source_index, number), leftovers)

    def following(
        self,
        source_index: int,
        number: int,
        stored: StoredSource,
        counts: tuple[Numbers, int],
        *,
        is_moved: bool,
        first_epoch: int,
    ) -> Strand:
        """The strand that takes over from a stored one, which has come to these `Turns.counts_at`.

        `is_moved` says that the source has another order now, from its next epoch on. One that had
        no rows begins at `first_epoch`.
        """
        order = self._arrangement.order_of(source_index, number)
        pending, count = counts
        given_count = stored.given_count + count - len(pending)
        floor = stored.leftovers[-1].stop if stored.leftovers else 0
        pending, frontier = pending + stored.place, stored.place + count
        debts = [
            self._left(source_index, number, stored, x, (pending, frontier))
            for x in stored.leftovers
        ]
        place = max(floor, frontier)
        tail = range(place, place)
        if is_moved:
            earlier = self.earlier(source_index, stored.edition)
            rows = self._order_then(source_index, stored.shape, earlier).permutation.row_count
            epoch = -(-place // rows) if rows else first_epoch
            tail, place = range(place, epoch * rows), epoch * order.permutation.row_count
        debts.append(Debt(stored.edition, stored.shape, Places(pending[pending >= floor], tail)))
        leftovers: list[Leftover] = []
        for debt in reversed(debts):
            if (
                len(debt.places.listed)
                or debt.places.tail
                or (debt.parts is not None and len(debt.parts))
            ):
                leftovers.insert(0, self._leftover(source_index, number, debt, place))
                place = leftovers[0].start
        first_row = self._arrangement.first_rows[source_index]
        own: Order = Remainder(order, leftovers) if leftovers else order
        return Strand(own, first_row, number, place, max(0, given_count))

    def _left(
        self,
        source_index: int,
        number: int,
        source: StoredSource,
        stored: StoredLeftover,
        progress: tuple[Numbers, int],
    ) -> Debt:
        debt, then = _debt(stored, source, is_left=True), source.edition
        if stored.parts or debt.parts is None:
            return debt
        # A state without parts tells only whole windows, so its leftover has to be made again.
        recipe, edition = self._arrangement.sources[source_index].recipe, stored.edition
        moves = recipe.recut(edition, NO_PARTS, then)
        assert edition.cut
        if edition.parent.is_alike(then.parent):
            whole_count = Grid.of(edition.cut).whole_count(edition.token_count or 0)
            rows = Runs([0, whole_count], [0, -1], edition.rows, "i8")
            moves = moves._replace(rows=rows, gone=rows.absent())
        elif not then.parent.is_alike(recipe.edition.parent):
            raise UnfollowableError(
                f"the state does not tell which tokens of its windows are left; {TWO_STEPS}"
            )
        assert moves.recut
        order, places = self._order_of(source_index, number, debt), places_of(stored.places)
        uncut = Leftover(edition, order, moves, places, stop=stored.stop, first_row=0)
        made = CutLeftover(uncut, moves.recut, stop=stored.stop, first_row=0)
        return debt._replace(places=made.left(*progress), parts=made.parts_left(*progress))

    def _leftover(self, source_index: int, number: int, debt: Debt, stop: int) -> Leftover:
        earlier, parts = self.earlier(source_index, debt.edition), debt.parts
        order, moves = self._order_of(source_index, number, debt), earlier.moves
        if parts is None and moves.recut:
            parts = padded_parts(debt.edition, order, debt.places)
        if parts is not None:
            recipe = self._arrangement.sources[source_index].recipe
            moves = recipe.recut(debt.edition, parts, recipe.edition)
        options, first_rows = self._arrangement.options, self._arrangement.first_rows
        make = functools.partial(Leftover, debt.edition, order, moves, debt.places, stop=stop)
        if not moves.view:
            return make(first_row=0)
        first_row = first_rows[-1] + sum(x.view.row_count for x in self._views)
        first_row -= first_rows[source_index]
        if moves.recut:
            recut = CutLeftover(make(first_row=0), moves.recut, stop=stop, first_row=first_row)
            any_row = np.zeros(recut.view.row_count, "i8") if options.plan else None
            self._views.append(EarlierView(source_index, recut.view, any_row))
            return recut
        nearest = earlier.nearest() if options.plan and earlier.nearest else None
        self._views.append(EarlierView(source_index, moves.view, nearest))
        return make(first_row=first_row)

    def _order_of(self, source_index: int, number: int, debt: Debt) -> WholeOrder:
        earlier = self.earlier(source_index, debt.edition)
        order = self._order_then(source_index, debt.shape, earlier)
        count, tail = order.permutation.row_count, debt.places.tail
        if not count or (tail and tail[0] // count != tail[-1] // count):
            raise damaged("leftovers")
        options = self._arrangement.options
        return order.permuted(options.permutation(count, number, debt.shape.blocks))

    def _order_then(self, source_index: int, shape: Shape, earlier: Earlier) -> WholeOrder:
        source = self._arrangement.sources[source_index]
        if not shape.weights:
            return Shuffle(source.order.permutation._replace(row_count=earlier.row_count))
        found = source.order
        if found.weights_digest != shape.weights and source.weigh and not len(earlier.erased):
            found = Weighted.of(source.weigh(earlier.view()), earlier.row_count)
        if found.weights_digest != shape.weights:
            if (sums := keepsakes.kept(shape.weights)) is None:
                raise UnfollowableError(
                    "the weights that the rows had are not known; give weights= a function of the "
                    f"dataset, or {keepsakes.REMEDY}"
                )
            found = Weighted.of_sums(sums)
        if not isinstance(found, Weighted) or found.row_count != earlier.row_count:
            raise damaged("weights")
        return found
