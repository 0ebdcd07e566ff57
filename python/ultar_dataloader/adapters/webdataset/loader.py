"""`WebLoader`: webdataset's, with a length, even ranks and a state."""

import dataclasses
import secrets
from collections.abc import Iterator, Mapping
from typing import Any, Self

import webdataset as wds

from ultar_dataloader.adapters.webdataset.board import Board
from ultar_dataloader.adapters.webdataset.loop import Loop
from ultar_dataloader.adapters.webdataset.place import Place, place_of, state_of
from ultar_dataloader.adapters.webdataset.plan import Plan
from ultar_dataloader.adapters.webdataset.seeds import seed_of
from ultar_dataloader.adapters.webdataset.stages import Stage
from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.stream import ranks
from ultar_dataloader.stream.agreement import LEFT_LOOPS, Agreement
from ultar_dataloader.util.arguments import whole

_TORCH_OPTIONS = (
    *("generator", "multiprocessing_context", "num_workers", "pin_memory", "pin_memory_device"),
    *("prefetch_factor", "timeout", "worker_init_fn", "in_order"),
)


@dataclasses.dataclass
class _Course:
    place: Place | None = None
    """Where the next loop begins, if that is not after the latest."""
    loop: Loop | None = None
    next_epoch: int | None = None
    left_count: int = 0
    agreement: Agreement | None = None


class WebLoader(wds.WebLoader):  # type: ignore[misc]
    """Each loop gives the next epoch. `state_dict` resumes on any number of ranks and workers."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._course = _Course()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as each of the fluent stages makes, begins where this would have."""
        return vars(self) | {"_course": _Course(self._course.place)}

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """This rank's steps in a whole loop in which no sample fails."""
        if hasattr(self, "size"):
            return int(self.size)
        if not (plan := self._plan()).sources:
            raise TypeError("the length of this dataset is unknown; give it to with_length")
        return self._loop_at(plan, _start(plan, 0)).length()

    def __iter__(self) -> Iterator[Any]:
        plan = self._plan()
        return self._items(plan) if plan.sources else iter(super().__iter__())

    def with_length(self, n: int, silent: bool = False) -> Self:
        self.size = n
        return self

    @property
    def epoch(self) -> int:
        """That of the latest loop, or that which `set_epoch` or a state has named since."""
        course = self._course
        if course.next_epoch is not None:
            return course.next_epoch
        place = course.loop.place if course.loop else course.place
        return place.epoch if place else 0

    def set_epoch(self, epoch: int) -> None:
        """Have the next loop give that epoch. It does not undo a resume within it."""
        course, epoch = self._course, whole("epoch", epoch)
        if course.loop:
            course.next_epoch = epoch
        elif epoch != self.epoch:
            plan = self._plan()
            place = course.place or _start(plan, epoch)
            pairs = zip(plan.sources, place.cursors, strict=True)
            course.place = Place(epoch, place.seed, [x if y.goes_on else None for y, x in pairs])

    def state_dict(self) -> dict[str, Any]:
        """Return where all ranks stand after the steps that this loop has received, as small JSON.

        It is exact, or it raises `CheckpointError` and names the stage that is in the way. Any rank
        can call it alone.
        """
        plan, course = self._own_plan(), self._course
        if not course.loop:
            return state_of(course.place or _start(plan, 0), _terms(plan), _rank(plan).world_size)
        place = course.loop.place_now()
        if course.next_epoch is not None:
            pairs = zip(plan.sources, place.cursors, strict=True)
            cursors = [x if source.goes_on else None for source, x in pairs]
            place = Place(course.next_epoch, place.seed, cursors)
        return state_of(place, _terms(plan), course.loop.rank.world_size)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next loop go on from a state. Load the same one on all ranks."""
        self._course = _Course(place_of(state, _terms(self._own_plan())))

    def _plan(self) -> Plan:
        loader = self.pipeline[0]
        if loader.batch_size is None:
            collation = Stage(_Converter(loader.collate_fn), "same")
        else:
            is_partial = not loader.drop_last
            collation = Stage.of(wds.batched(loader.batch_size, loader.collate_fn, is_partial))
        return Plan(loader.dataset, [collation], self)

    def _own_plan(self) -> Plan:
        if not (plan := self._plan()).sources:
            raise CheckpointError(
                f"{type(self.pipeline[0].dataset).__name__} reads no shards through Ultar, so its "
                "position is unknown; give the loader a WebDataset, a DataPipeline or a RandomMix"
            )
        return plan

    def _loop_at(self, plan: Plan, place: Place) -> Loop:
        options = {name: getattr(self.pipeline[0], name) for name in _TORCH_OPTIONS}
        return Loop(plan, place, _rank(plan), options)

    def _items(self, plan: Plan) -> Iterator[Any]:
        course = self._course
        loop, agreement = self._begin(plan)
        for item in loop:
            agreement.step()
            yield item
            if self._course is not course or course.loop is not loop:
                raise RuntimeError("the loader has been moved or restarted; loop over it anew")

    def _begin(self, plan: Plan) -> tuple[Loop, Agreement]:
        course, rank = self._course, _rank(plan)
        last, place = course.loop, course.place or _start(plan, 0)
        if last:
            epoch = last.place.epoch + 1 if course.next_epoch is None else course.next_epoch
            place = _start(plan, epoch)._replace(seed=last.place.seed)
            is_named = course.next_epoch is not None and not any(x.goes_on for x in plan.sources)
            course.left_count = 0 if is_named else course.left_count + (not last.has_ended)
        if plan.is_split:
            ranks.check_split(rank)
            ranks.check_sharing(rank)
        agreement = course.agreement = course.agreement or Agreement(plan.group)
        can_talk = agreement.is_due(rank)
        kind = [[stage.name for stage in node.stages] for node in plan.outer.nodes()]
        members = plan.group and ranks.distributed().get_process_group_ranks(plan.group)
        terms = _terms(plan)
        board = Board(str(seed_of(members, kind, terms)), rank) if can_talk else None
        if place.seed is None or (last and last.rank[:2] != rank[:2]):
            place = place._replace(seed=_seed(plan, rank, board))
        loop = self._loop_at(plan, place)
        if last and last.rank[:2] == rank[:2]:
            loop.go_on_from(last)
        loop.board = board
        if board:
            shared = {
                f"{x} of source {i}": y for i, own in enumerate(terms) for x, y in own.items()
            }
            shared |= {"seed": place.seed, LEFT_LOOPS: course.left_count}
            shared["epoch"] = place.epoch if any(x.is_shuffled for x in plan.sources) else None
            shared["the position of the resume"] = [x and x.position for x in place.cursors]
            shared["num_workers"] = self.pipeline[0].num_workers
            board.start = seed_of(shared)
            shared["the number of loops over such loaders"] = board.serial
            agreement.begin(rank, "loader", ["webdataset", kind], shared)
        course.loop, course.place, course.next_epoch = loop, None, None
        return loop, agreement


@dataclasses.dataclass
class _Converter:
    """What torch does to each item when it makes no batches."""

    convert: Any

    def __call__(self, items: Any) -> Any:
        return map(self.convert, items)


def _start(plan: Plan, epoch: int) -> Place:
    return Place(epoch, None, [None] * len(plan.sources))


def _rank(plan: Plan) -> ranks.Rank:
    return ranks.resolve(rank=None, world_size=None if plan.is_split else 1, group=plan.group)


def _seed(plan: Plan, rank: ranks.Rank, board: Board | None) -> int:
    """Programs often give each rank a seed of its own, but the ranks must share one order."""
    is_random = len(plan.sources) > 1 or plan.sources[0].is_shuffled
    if not is_random or (rank.world_size > 1 and not board):
        return 0
    given = [seed for source in plan.sources for seed in source.seeds]
    seed = seed_of(given) if given else secrets.randbits(52)
    return board.first_ranks(seed) if board else seed


def _terms(plan: Plan) -> list[dict[str, Any]]:
    return [
        {
            "the dataset": source.dataset.identity,
            "the shuffle": source.is_shuffled,
            "the number of passes": source.passes,
            "the weights": None if source.weights is None else seed_of(*map(float, source.weights)),
        }
        for source in plan.sources
    ]
