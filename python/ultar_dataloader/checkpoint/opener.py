"""`Opener`: after a change, it begins a segment with what the closed one has left.

Closing needs no data. It says what each source still owes of the epoch that it is in, in places of
the orders that it had. Those become a `Remainder` in front of today's order.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ultar_dataloader.checkpoint.checkpoint import Shape, StoredPlaces, StoredSource
from ultar_dataloader.checkpoint.packed import unpacked
from ultar_dataloader.checkpoint.state import damaged
from ultar_dataloader.errors import UnfollowableError
from ultar_dataloader.order.arrangement import Arrangement
from ultar_dataloader.order.blend import Blend, EarlierView, Phase, Strand
from ultar_dataloader.order.order import Order, WholeOrder
from ultar_dataloader.order.remainder import Leftover, Places, RecutLeftover, Remainder
from ultar_dataloader.order.shuffle import Shuffle
from ultar_dataloader.order.weighted import Weighted
from ultar_dataloader.recipes import keepsakes
from ultar_dataloader.recipes.earlier import Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.views.view import Numbers


class Debt(NamedTuple):
    """Places of one earlier order that a source has yet to give."""

    edition: Edition
    shape: Shape
    places: Places


def places_of(stored: StoredPlaces) -> Places:
    return Places(unpacked(stored.listed, "leftovers"), range(*stored.tail))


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
            self._leftover(
                source_index, number, Debt(x.edition, x.shape, places_of(x.places)), x.stop
            )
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
        pending, place = pending + stored.place, max(floor, stored.place + count)
        tail = range(place, place)
        if is_moved:
            earlier = self.earlier(source_index, stored.edition)
            rows = self._order_then(source_index, stored.shape, earlier).permutation.row_count
            epoch = -(-place // rows) if rows else first_epoch
            tail, place = range(place, epoch * rows), epoch * order.permutation.row_count
        debts = [Debt(x.edition, x.shape, places_of(x.left)) for x in stored.leftovers]
        debts.append(Debt(stored.edition, stored.shape, Places(pending[pending >= floor], tail)))
        leftovers: list[Leftover] = []
        for debt in reversed(debts):
            if len(debt.places.listed) or debt.places.tail:
                leftovers.insert(0, self._leftover(source_index, number, debt, place))
                place = leftovers[0].start
        first_row = self._arrangement.first_rows[source_index]
        own: Order = Remainder(order, leftovers) if leftovers else order
        return Strand(own, first_row, number, place, max(0, given_count))

    def _leftover(self, source_index: int, number: int, debt: Debt, stop: int) -> Leftover:
        earlier = self.earlier(source_index, debt.edition)
        order = self._order_then(source_index, debt.shape, earlier)
        count, tail = order.permutation.row_count, debt.places.tail
        if not count or (tail and tail[0] // count != tail[-1] // count):
            raise damaged("leftovers")
        options, first_rows = self._arrangement.options, self._arrangement.first_rows
        order = order.permuted(options.permutation(count, number, debt.shape.blocks))
        moves = earlier.moves
        make = functools.partial(Leftover, debt.edition, order, moves, debt.places, stop=stop)
        if not moves.view:
            return make(first_row=0)
        first_row = first_rows[-1] + sum(x.view.row_count for x in self._views)
        first_row -= first_rows[source_index]
        if moves.recut:
            recut = RecutLeftover(make(first_row=0), moves.recut, stop=stop, first_row=first_row)
            any_row = np.zeros(recut.view.row_count, "i8") if options.plan else None
            self._views.append(EarlierView(source_index, recut.view, any_row))
            return recut
        nearest = earlier.nearest() if options.plan and earlier.nearest else None
        self._views.append(EarlierView(source_index, moves.view, nearest))
        return make(first_row=first_row)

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
