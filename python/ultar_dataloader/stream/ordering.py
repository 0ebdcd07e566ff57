"""Which row stands at each global position, and the part of a checkpoint that says so."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ultar_dataloader._core import SHUFFLES, Blend, Order, Source
from ultar_dataloader.stream import blocks
from ultar_dataloader.stream.options import Options
from ultar_dataloader.views.reader import RowReader

_SEED_STRIDE = 0x9E3779B97F4A7C15
"""Keeps the sources of a mix from sharing an order. Checkpoints rely on it."""


@dataclass(frozen=True)
class Ordering:
    sources: tuple[Source, ...]
    seed: int
    origin: int = 0
    """The position from which the sources' weights hold, and at which their places are counted."""

    @classmethod
    def of(cls, reader: RowReader, options: Options, weights: tuple[int, ...] = (1,)) -> Self:
        sources: list[Source] = []
        first_row = 0
        for i, (view, weight) in enumerate(zip(reader.views, weights, strict=True)):
            seed = (options.seed + i * _SEED_STRIDE) % 2**64
            order = Order(view.row_count, seed, SHUFFLES[options.shuffle])
            if options.shuffle == "blocks":
                order = blocks.shape(order, view, lanes=options.lanes, run_rows=options.run_rows)
            sources.append(Source(order, first_row, weight=weight))
            first_row += view.row_count
        return cls(tuple(sources), options.seed)

    @property
    def has_runs(self) -> bool:
        """Whether neighbouring rows are meant to be read together."""
        return any(source.order.run_rows > 1 for source in self.sources)

    def blend(self) -> Blend:
        """Its positions count from `origin`."""
        return Blend(self.sources, self.seed)

    def places(self, position: int) -> list[int]:
        """How many rows of each source come before `position`."""
        return self.blend().places(position - self.origin)

    def moved(self, origin: int, *, places: list[int], weights: list[int]) -> Self:
        triples = zip(self.sources, places, weights, strict=True)
        sources = tuple(source._replace(place=p, weight=w) for source, p, w in triples)
        return replace(self, sources=sources, origin=origin)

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
        return order | terms | {"epoch_rows": options.epoch_rows}
