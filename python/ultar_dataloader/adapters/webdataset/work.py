"""`Work`: what one worker does in one loop."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from webdataset import mix

from ultar_dataloader.adapters.webdataset.lanes import Lanes
from ultar_dataloader.adapters.webdataset.plan import Blend, Node, Plan
from ultar_dataloader.adapters.webdataset.rows import LaneRows, Order
from ultar_dataloader.adapters.webdataset.source import Source
from ultar_dataloader.adapters.webdataset.tally import Tally


class Task(NamedTuple):
    """One lane of each source."""

    rank: int
    worker: int
    counts: Sequence[int]
    """The outputs that it has given in this epoch, and the rows it has used of each source."""
    quota: int | None


class Work:
    def __init__(
        self,
        plan: Plan,
        orders: Sequence[Order],
        lanes: Sequence[Lanes],
        task: Task,
        *,
        seed: int,
        marks_samples: bool = False,
    ) -> None:
        self._plan, self._quota, self.given_count = plan, task.quota, task.counts[0]
        parts = zip(plan.sources, orders, lanes, task.counts[1:], strict=True)
        lane = task.rank, task.worker
        self._rows = {id(x): LaneRows(x, order, own, lane, n) for x, order, own, n in parts}
        self._random = random.Random(repr((seed, task[:3], [x.cursor.position for x in lanes])))
        stages = [stage for node in plan.root.nodes() for stage in node.stages]
        marks_samples |= any(stage.kind == "unbatch" for stage in stages)
        self.tally = Tally(self._counts, marks_samples=marks_samples)
        self.tally.has_branches = len(plan.sources) > 1
        self._open = contextlib.ExitStack()

    def __iter__(self) -> Iterator[Any]:
        with self._open:
            yield from self.tally.through(self._plan.collation, self._counted())

    def _counts(self) -> tuple[int, ...]:
        return self.given_count, *[rows.count for rows in self._rows.values()]

    def _counted(self) -> Iterator[Any]:
        for item in itertools.islice(self._items(self._plan.root), self._quota):
            self.given_count += 1
            yield item

    def _items(self, node: Node) -> Any:
        if isinstance(node.head, Source):
            return self._passes(node)
        samples = self._blended(node.head) if isinstance(node.head, Blend) else iter(node.head)
        return self.tally.through(node.stages, samples)

    def _passes(self, node: Node) -> Iterator[Any]:
        runs: Any = self._rows[id(node.head)].runs()
        for samples, is_whole in self._open.enter_context(contextlib.closing(runs)):
            is_empty = True
            for item in self.tally.through(node.stages, samples):
                is_empty = False
                yield item
            if is_empty and is_whole:
                return

    def _blended(self, blend: Blend) -> Any:
        parts = [itertools.islice(self._items(part), part.quota) for part in blend.parts]
        if blend.is_random:
            weights = [1] * len(parts) if blend.probs is None else list(blend.probs)
            return self._drawn(parts, weights, longest=blend.longest)
        return (mix.round_robin_longest if blend.longest else mix.round_robin_shortest)(*parts)

    def _drawn(self, parts: list[Any], weights: list[Any], *, longest: bool) -> Iterator[Any]:
        while any(weights):
            (i,) = self._random.choices(range(len(parts)), weights)
            for item in parts[i]:
                yield item
                break
            else:
                if not longest:
                    return
                weights[i] = 0
