"""`Arrangement`: all of a stream's arguments that decide which row stands at which position."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from ultar_dataloader._core import SHUFFLES, Permutation
from ultar_dataloader.order import blocks
from ultar_dataloader.order.blend import Blend, Phase, Strand
from ultar_dataloader.order.order import WholeOrder
from ultar_dataloader.order.plans import Plan
from ultar_dataloader.order.schedule import Schedule
from ultar_dataloader.order.shuffle import Shuffle
from ultar_dataloader.recipes.recipe import Recipe, UserFunction
from ultar_dataloader.views.view import View

_SEED_STRIDE = 0x9E3779B97F4A7C15
"""Keeps the sources of a mix from sharing an order."""

ShuffleKind = bool | Literal["blocks"]


@dataclass(frozen=True, kw_only=True)
class OrderOptions:
    """`Dataset.stream` documents them."""

    shuffle: ShuffleKind
    seed: int
    epochs: int | None
    epoch_rows: int | None
    start: int
    limit: int | None
    lanes: int | None
    run_rows: int | None
    plan: Plan | None

    def permutation(self, count: int, number: int, shape: tuple[int, int] | None) -> Permutation:
        """For the source with that number. `shape` has the lanes and the rows of a run."""
        seed = (self.seed + number * _SEED_STRIDE) % 2**64
        permutation = Permutation(count, seed, SHUFFLES[self.shuffle])
        return blocks.shaped(permutation, *shape) if shape else permutation


class Source(NamedTuple):
    """One of the datasets of a stream."""

    name: Any
    """None unless it is in a mix."""
    recipe: Recipe
    order: WholeOrder
    """Its seed is yet to be set."""
    shape: tuple[int, int] | None
    weigh: Callable[[View], Any] | None
    """Gives the weights for the rows of any of its editions."""


@dataclass(frozen=True)
class Arrangement:
    options: OrderOptions
    sources: tuple[Source, ...]
    schedule: Schedule | None
    """None unless it is a mix."""

    @classmethod
    def of(
        cls,
        options: OrderOptions,
        recipes: Mapping[Any, Recipe],
        schedule: Schedule | None,
        weights: Any,
    ) -> Self:
        """`weights` has one for each row of all sources, or is a function of a source's view."""
        starts = [0, *itertools.accumulate(x.view.row_count for x in recipes.values())]
        if options.plan:
            options.plan.values.require_count(starts[-1])
        weigh = UserFunction(weights) if callable(weights) else None
        if not (weights is None or weigh):
            from ultar_dataloader.order.row_values import RowValues  # It imports numpy.

            (values := RowValues("weights", weights)).require_count(starts[-1])
        sources = []
        for (name, recipe), bounds in zip(recipes.items(), itertools.pairwise(starts), strict=True):
            view, shape = recipe.view, None
            order: WholeOrder = Shuffle(Permutation(view.row_count, seed=0))
            if weights is not None:
                from ultar_dataloader.order.weighted import Weighted

                own = weigh(view) if weigh else values.array[slice(*bounds)]
                order = Weighted.of(own, view.row_count)
            if options.shuffle == "blocks":
                shape = blocks.suited(view, lanes=options.lanes, run_rows=options.run_rows)
            sources.append(Source(name, recipe, order, shape, weigh))
        if options.epoch_rows and not starts[-1]:
            raise ValueError("epoch_rows needs a dataset that has rows")
        return cls(options, tuple(sources), schedule)

    def at_commits(self, commits: Mapping[str, str]) -> Self:
        """With an array that has an item for each of today's rows, it stays as it is."""
        if self.options.plan or any(x.order.weights_digest and not x.weigh for x in self.sources):
            return self
        recipes = {x.name: x.recipe.at_commits(commits) for x in self.sources}
        if all(recipes[x.name] is x.recipe for x in self.sources):
            return self
        return self.of(self.options, recipes, self.schedule, self.sources[0].weigh)

    @property
    def has_own_epochs(self) -> bool:
        """Whether its epochs are those of its one source, and not counts of positions."""
        return not (self.schedule or self.options.epoch_rows)

    @functools.cached_property
    def phases(self) -> tuple[Phase, ...]:
        if not self.schedule:
            return ((0, (1,)),)
        row_counts = {x.name: x.recipe.view.row_count for x in self.sources}
        means = (
            list(map(self._mean_length, range(len(self.sources))))
            if self.schedule.is_by_length
            else None
        )
        return self.schedule.phases(row_counts, means)

    def _mean_length(self, source_index: int) -> float:
        """Of the rows that an epoch of the source gives."""
        source, plan = self.sources[source_index], self.options.plan
        if length := source.recipe.view.row_length:
            return length
        if not (plan and plan.capacity):
            raise ValueError('by="length" needs lengths: give plan=Bins(...), or mix windows')
        return source.order.mean_of(plan.values.array[slice(*self.first_rows[source_index:][:2])])

    @functools.cached_property
    def first_rows(self) -> list[int]:
        """The number of each source's first row, and then the count of all."""
        return [0, *itertools.accumulate(x.recipe.view.row_count for x in self.sources)]

    @functools.cached_property
    def first_blend(self) -> Blend:
        """That of a stream which nothing has changed."""
        strands = (Strand(self.order_of(i, i), x, i) for i, x in enumerate(self.first_rows[:-1]))
        return Blend(tuple(strands), self.phases, self.options.seed)

    def order_of(self, source_index: int, number: int) -> WholeOrder:
        _, _, order, shape, _ = self.sources[source_index]
        return order.permuted(self.options.permutation(order.permutation.row_count, number, shape))
