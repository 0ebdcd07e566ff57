"""`Loop`: one rank's pass over a `WebLoader`, and where all ranks then stand."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils import data

from ultar_dataloader.adapters.webdataset.board import Board
from ultar_dataloader.adapters.webdataset.lanes import Lanes
from ultar_dataloader.adapters.webdataset.place import Place
from ultar_dataloader.adapters.webdataset.plan import Plan
from ultar_dataloader.adapters.webdataset.rows import Order
from ultar_dataloader.adapters.webdataset.seeds import seed_of
from ultar_dataloader.adapters.webdataset.tally import Mark, Tally
from ultar_dataloader.adapters.webdataset.work import Task, Work
from ultar_dataloader.errors import CheckpointError, RankError
from ultar_dataloader.order.steps import Cursor
from ultar_dataloader.stream.ranks import Rank
from ultar_dataloader.torch.workers import this_worker

_BUNCH_SIZE = 16
"""Single samples come from a worker this many at a time, as a message costs more than they do."""


class Loop:
    """Its marks have the counts of each worker, as `Task` has them."""

    def __init__(self, plan: Plan, place: Place, rank: Rank, options: dict[str, Any]) -> None:
        self.plan, self.place, self.rank, self._options = plan, place, rank, options
        self._worker_count = max(1, options["num_workers"])
        self._bunch_size = _BUNCH_SIZE if plan.block == 1 and options["num_workers"] else 1
        self._orders = [Order(x, seed_of(place.seed, i)) for i, x in enumerate(plan.sources)]
        self._lanes = self._lanes_at(place.cursors, rank.world_size)
        self.mark: Mark = None, ((0,) * (1 + len(plan.sources)),) * self._worker_count
        self._first_worker = 0
        self.step_count = 0
        self.has_ended = False
        self.board: Board | None = None

    def go_on_from(self, last: "Loop") -> None:
        """An endless source keeps its lanes, so that no rank needs to know where the others are."""
        keeps = [False, *(source.goes_on for source in self.plan.sources)]
        pairs = zip(keeps[1:], last._lanes, self._lanes, strict=True)
        self._lanes = [old if is_kept else new for is_kept, old, new in pairs]
        counts = tuple(
            tuple(x * y for x, y in zip(own, keeps, strict=True)) for own in last.mark[1]
        )
        self.mark = None, counts
        if any(keeps):
            self._first_worker = min(range(len(counts)), key=lambda i: sum(counts[i]))

    def length(self) -> int:
        workers = range(self._worker_count)
        return self.plan.length([self._lanes[0].length(self.rank.rank, x) for x in workers])

    def __iter__(self) -> Iterator[Any]:
        # Where nothing can be dropped, each rank knows the others' marks, as they are its own.
        plan, board = self.plan, self.board
        shows = board if plan.dropper else None
        quota = plan.outer.quota
        if quota is not None:
            quota = max(0, quota - self.place.step_count // self.rank.world_size)
        if shows:
            shows.show(0, self.mark)
        is_left = True
        try:
            with contextlib.closing(self._steps(self._lanes, self._tasks())) as steps:
                for item, self.mark in itertools.islice(steps, quota):
                    self.step_count += 1
                    if shows:
                        shows.show(self.step_count, self.mark)
                    yield item
            is_left = False
        finally:
            if board:
                board.end(self.mark, self.step_count, is_left=is_left)
        if shows:
            yield from self._filling(shows)
        self.has_ended = True

    def place_now(self) -> Place:
        plan, place = self.plan, self.place
        if self.has_ended and not any(source.goes_on for source in plan.sources):
            return Place(place.epoch + 1, place.seed, [None] * len(plan.sources))
        if holder := plan.holder:
            raise _refusal(holder)
        counts = list(map(self._counts_of, range(self.rank.world_size)))
        cursors = [
            lanes.after([[worker[i] for worker in rank] for rank in counts])
            if source.goes_on or not self.has_ended
            else None
            for i, (source, lanes) in enumerate(zip(plan.sources, self._lanes, strict=True), 1)
        ]
        if self.has_ended:
            return Place(place.epoch + 1, place.seed, cursors)
        given_count = place.given_count + sum(worker[0] for rank in counts for worker in rank)
        step_count = place.step_count + self.step_count * self.rank.world_size
        return Place(place.epoch, place.seed, cursors, given_count, step_count)

    def _counts_of(self, rank: int) -> Any:
        mark, dropper = self.mark, self.plan.dropper
        if rank != self.rank.rank and dropper:
            if not self.board:
                raise CheckpointError(
                    f"{dropper} may drop samples on other ranks, and without a process group "
                    "they cannot be asked; call init_process_group before the loop"
                )
            self.board.flush()
            mark = self.board.mark_of(rank, None if self.has_ended else self.step_count)
            if mark is None:
                raise CheckpointError(
                    f"{dropper} may drop samples, and rank {rank} has not told what it had used at "
                    f"step {self.step_count}; take the state at a step that all have just made"
                )
        if mark[0]:
            raise _refusal(mark[0])
        return mark[1]

    def _lanes_at(self, cursors: Sequence[Cursor | None], world_size: int) -> list[Lanes]:
        found, epoch = [], self.place.epoch
        for source, order, cursor in zip(self.plan.sources, self._orders, cursors, strict=True):
            count = order.size * (source.passes or source.goes_on)
            loop = None if source.passes is None else range(epoch * count, (epoch + 1) * count)
            cursor = cursor or Cursor.at(epoch * count)
            if (
                loop is not None
                and not loop.start <= cursor.position <= cursor.frontier <= loop.stop
            ):
                raise CheckpointError("the state's position is outside its epoch; use another")
            block = self.plan.block * self._bunch_size
            found.append(Lanes(cursor, loop, world_size, self._worker_count, block))
        return found

    def _tasks(self) -> list[Task]:
        count, quota = self._worker_count, self.plan.root.quota
        quotas: list[int | None] = [quota] * count
        if quota is not None and self.place.given_count:
            # What is left of the epoch is shared out in whole batches.
            left = max(0, quota * count - self.place.given_count // self.rank.world_size)
            sizes = [x.arguments["batchsize"] for x in self.plan.collation if x.kind == "batch"]
            shares = Lanes(Cursor.at(0), range(left), 1, count, max(sizes, default=1))
            quotas = [shares.length(0, worker) for worker in range(count)]
        workers = [(self._first_worker + i) % count for i in range(count)]
        pairs = zip(workers, quotas, strict=True)
        return [Task(self.rank.rank, x, self.mark[1][x], own) for x, own in pairs]

    def _steps(self, lanes: list[Lanes], tasks: list[Task]) -> Any:
        """The loader's outputs, each with its mark."""
        stages = self.plan.outer.stages
        marks_samples = any(stage.kind == "unbatch" for stage in stages)
        workers = _Workers(self, lanes, tasks, marks_samples=marks_samples)
        holders: list[str | None] = [None] * len(tasks)
        counts = [task.counts for task in sorted(tasks, key=lambda task: task.worker)]
        tally = Tally(lambda: tuple(counts), marks_samples=marks_samples)

        def received() -> Iterator[Any]:
            is_plain = not (self._options["num_workers"] or self._options["pin_memory"])
            options: Any = self._options | {"batch_size": None, "collate_fn": _same}
            for message in workers if is_plain else data.DataLoader(workers, **options):
                for item, (worker, (holders[worker], counts[worker]), inner) in zip(
                    message[0], message[1].marks, strict=True
                ):
                    before, after = tuple(counts[:worker]), tuple(counts[worker + 1 :])
                    tally.inner = inner and [(x, (*before, own, *after)) for x, own in inner]
                    yield item

        with contextlib.closing(items := received()):  # type: ignore[type-var]
            for item in tally.through(stages, items):
                holder, marks = tally.mark()
                yield item, (holder or next(filter(None, holders), None), marks)

    def _filling(self, board: Board) -> Iterator[Any]:
        """While another rank has steps left, this one repeats the first of the epoch."""
        lanes = self._lanes_at([None] * len(self._lanes), 1)
        tasks = [Task(0, x, [0] * (1 + len(lanes)), None) for x in range(self._worker_count)]
        while board.has_step(self.step_count + 1):
            first_count = self.step_count
            with contextlib.closing(self._steps(lanes, tasks)) as steps:
                for item, _ in steps:
                    self.step_count += 1
                    yield item
                    if not board.has_step(self.step_count + 1):
                        return
            if self.step_count == first_count:
                raise RankError(
                    f"{self.plan.dropper} leaves rank {self.rank.rank} no batch, while other "
                    "ranks have some; give all ranks the same stages"
                )


class _Marks:
    """Hides the marks from torch, which would look through them for tensors to pin."""

    def __init__(self, marks: list[Any]) -> None:
        self.marks = marks


class _Workers(data.IterableDataset[Any]):
    def __init__(
        self, loop: Loop, lanes: list[Lanes], tasks: list[Task], *, marks_samples: bool
    ) -> None:
        self._parts, self._tasks = (loop.plan, loop._orders, lanes), tasks
        self._seed, self._bunch_size = seed_of(loop.place.seed, "mix"), loop._bunch_size
        self._marks_samples, self._is_in_workers = marks_samples, loop._options["num_workers"]

    def __iter__(self) -> Iterator[Any]:
        task = self._tasks[this_worker().number if self._is_in_workers else 0]
        work = Work(*self._parts, task, seed=self._seed, marks_samples=self._marks_samples)
        items, marks, tally = [], [], work.tally
        for item in work:
            items.append(item)
            # The mark of a sample within a batch has the outputs from before that batch was made.
            holder, (_, *counts) = tally.mark()
            mark = holder, (work.given_count, *counts)
            marks.append((task.worker, mark, tally.inner if self._marks_samples else None))
            if len(items) == self._bunch_size:
                yield items, _Marks(marks)
                items, marks = [], []
        if items:
            yield items, _Marks(marks)


def _same(message: Any) -> Any:
    return message


def _refusal(holder: str) -> CheckpointError:
    return CheckpointError(
        f"{holder} may hold samples back, so a state could lose or repeat some; do its work with "
        "map, select or batched, or take the state at the end of an epoch"
    )
