"""Which row stands at each global position, and the part of a checkpoint that says so."""

import bisect
import functools
from array import array
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from ultar_dataloader._core import SHUFFLES, Blend, Order, Source
from ultar_dataloader.stream import blocks
from ultar_dataloader.stream.options import Options
from ultar_dataloader.views.reader import RowReader

if TYPE_CHECKING:
    from ultar_dataloader.stream.carrying import Carry
    from ultar_dataloader.stream.draws import Draws
    from ultar_dataloader.views.view import Numbers

Change = tuple[int, tuple[int, ...]]
"""A position, and the weights of the sources from there on."""

_PLACE_COUNT_MAX = 2**62

_SEED_STRIDE = 0x9E3779B97F4A7C15
"""Keeps the sources of a mix from sharing an order. Checkpoints rely on it."""


@dataclass(frozen=True)
class Ordering:
    sources: tuple[Source, ...]
    seed: int
    origin: int = 0
    """The position from which the sources' weights hold, and at which their places are counted."""
    changes: tuple[Change, ...] = ()
    """Those after `origin`, in order."""
    draws: "Draws | None" = None
    """With weights for rows, the one source's order is of its slots."""
    carries: "tuple[tuple[Carry, ...], ...]" = ()
    """For each source, if there are any at all."""
    cut: int = 0
    """The position at which the data last changed. A plan starts a window there."""

    @classmethod
    def of(
        cls, reader: RowReader, options: Options, weights: tuple[int, ...], draws: "Draws | None"
    ) -> Self:
        sources: list[Source] = []
        first_row = 0
        for i, (view, weight) in enumerate(zip(reader.views, weights, strict=True)):
            count = draws.slot_count if draws else view.row_count
            order = Order(count, _seed_of(options.seed, i), SHUFFLES[options.shuffle])
            if options.shuffle == "blocks":
                order = blocks.shape(order, view, lanes=options.lanes, run_rows=options.run_rows)
            sources.append(Source(order, first_row, weight=weight))
            first_row += view.row_count
        return cls(tuple(sources), options.seed, draws=draws)

    @property
    def has_runs(self) -> bool:
        """Whether neighbouring rows are meant to be read together."""
        return any(source.order.run_rows > 1 for source in self.sources)

    def blend(self) -> "Phases":
        return Phases(self)

    def places(self, position: int) -> list[int]:
        """How many rows of each source come before `position`."""
        return self.blend().places(position)

    def moved(self, origin: int, *, places: list[int], weights: list[int]) -> Self:
        triples = zip(self.sources, places, weights, strict=True)
        sources = tuple(source._replace(place=p, weight=w) for source, p, w in triples)
        return replace(self, sources=sources, origin=origin)

    def of_places(self) -> Self:
        """The same blend, whose rows tell their source and their place in it."""
        span = _PLACE_COUNT_MAX // len(self.sources)
        sources = (
            x._replace(order=Order(span, 0), first_row=i * span) for i, x in enumerate(self.sources)
        )
        return replace(self, sources=tuple(sources), draws=None, carries=())

    def numbered(self, numbers: list[int]) -> Self:
        """With the sources in the orders that they would have at those places in a mix."""
        seeds = (_seed_of(self.seed, number) for number in numbers)
        pairs = zip(self.sources, seeds, strict=True)
        return replace(
            self, sources=tuple(x._replace(order=x.order._replace(seed=seed)) for x, seed in pairs)
        )

    def terms(self, reader: RowReader, options: Options) -> dict[str, Any]:
        """What two streams must agree on for the state of one to resume the other."""
        orders = [source.order for source in self.sources]
        terms: dict[str, Any] = {
            "rows": [view.row_count for view in reader.views],
            "dataset": [view.identity for view in reader.views],
            "payloads": [view.payload_identities for view in reader.views],
        }
        if options.shuffle == "blocks":
            terms["lanes"] = [order.lane_count for order in orders]
            terms["run_rows"] = [order.run_rows for order in orders]
        if reader.labels is None:
            terms = {name: values[0] for name, values in terms.items()}
        order = {"shuffle": options.shuffle, "seed": options.seed}
        terms |= {"epoch_rows": options.epoch_rows, "row_weights": self.draws and self.draws.digest}
        if options.plan is None:
            return order | terms | {"plan": None}
        # These two cut windows short, which changes their groups.
        return (
            order | terms | options.plan._terms() | {"start": options.start, "limit": options.limit}
        )


class Phases:
    """Maps global positions to rows, through each change of the weights."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._starts = [ordering.origin]
        self._blends = [Blend(ordering.sources, ordering.seed)]
        for position, weights in ordering.changes:
            moved = ordering.moved(position, places=self.places(position), weights=list(weights))
            self._starts.append(position)
            self._blends.append(Blend(moved.sources, ordering.seed))

    def rows(self, positions: range) -> "array[int]":
        rows, rest = array("Q"), positions
        if early := range(rest.start, min(rest.stop, self._starts[0]), rest.step):
            # A plan counts and pads with windows from before the origin. Any rows will do.
            rows, rest = self._blends[0].rows(early), rest[len(early) :]
        while rest:
            i = self._phase_at(rest[0])
            stop = min([rest.stop, *self._starts[i + 1 : i + 2]])
            own = range(rest.start - self._starts[i], stop - self._starts[i], rest.step)
            rows += self._blends[i].rows(own)
            rest = rest[len(own) :]
        if self._ordering.carries:
            self._carry(rows, positions)
        draws = self._ordering.draws
        return draws.rows(rows, positions, self._ordering.seed) if draws else rows

    def places(self, position: int) -> list[int]:
        i = self._phase_at(position)
        return self._blends[i].places(position - self._starts[i])

    def sources_at(self, positions: range) -> "tuple[Numbers, Numbers]":
        """For an ordering `of_places`: the source at each position, and the place in that."""
        import numpy as np

        numbers = np.frombuffer(self.rows(positions), "i8")
        return np.divmod(numbers, self._ordering.sources[0].order.row_count)

    @functools.cached_property
    def _places(self) -> "Phases":
        return self._ordering.of_places().blend()

    def _carry(self, rows: "array[int]", positions: range) -> None:
        import numpy as np

        sources, places = self._places.sources_at(positions)
        for i, chain in enumerate(self._ordering.carries):
            for carry in chain:
                is_own = (sources == i) & (places >= carry.start) & (places < carry.stop)
                first_row = self._ordering.sources[i].first_row
                np.frombuffer(rows, "i8")[is_own] = first_row + carry.rows(places[is_own])

    def _phase_at(self, position: int) -> int:
        return max(0, bisect.bisect_right(self._starts, position) - 1)


def _seed_of(seed: int, source_number: int) -> int:
    return (seed + source_number * _SEED_STRIDE) % 2**64
