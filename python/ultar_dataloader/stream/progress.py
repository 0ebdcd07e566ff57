"""`Progress`: where a stream or a loader stands, and where its next loop begins. It reads no rows.

A loop never repeats the one before it, unless it is asked to.
"""

import copy
import functools
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.order.arrangement import OrderOptions
from ultar_dataloader.order.segment import Segment
from ultar_dataloader.order.steps import Cursor, Share, Steps, Worker
from ultar_dataloader.stream import engine, ranks
from ultar_dataloader.stream.agreement import LEFT_LOOPS, Agreement, Looper
from ultar_dataloader.stream.description import Description
from ultar_dataloader.stream.trail import Gait, Trail
from ultar_dataloader.util.arguments import POSITION_MAX, whole
from ultar_dataloader.util.log import tell

if TYPE_CHECKING:
    from ultar_dataloader.checkpoint.checkpoint import Checkpoint

_EMPTY_STEPS_MAX = 4096
_REMADE = ("steps", "_whole_loop")


class Progress:
    """It stands `step_count` steps after `start`. Whoever makes the steps counts them there.

    A copy is independent, and goes on from the same place.
    """

    step_count: int
    _has_given: bool
    _is_asked_again: bool
    _passed_epochs: range

    def __init__(self, description: Description, rank: ranks.Rank, agreement: Agreement) -> None:
        self.description, self.rank, self._agreement = description, rank, agreement
        self.worker_count = 1
        """How many share this rank's steps."""
        self.steady_count: int | None = None
        """The steps that each epoch is made to have."""
        self._rebased_at: Cursor | None = None
        """Where a resume has begun that is right only if all ranks have made it alike."""
        self._checked_rank: ranks.Rank | None = None
        self._left_count = 0
        """The loops that were left before their end, since an epoch or a state was named."""
        self._trail = Trail()
        arrangement = description.arrangement
        self._enter(Segment(arrangement, arrangement.first_blend, epoch=0))
        engine.check_blocks(description, rank.world_size, worker_count=1)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in _REMADE}
        return own | {
            "empty_steps": self.empty_steps.copy(),
            "_agreement": copy.copy(self._agreement),
        }

    @property
    def epoch(self) -> int:
        return self.segment.epoch

    @property
    def share(self) -> Share:
        options = self.description.options
        return Share(*self.rank[:2], options.batch_size, options.uneven, options.drop_last)

    @functools.cached_property
    def steps(self) -> Steps:
        return self.segment.steps(self.share)

    @property
    def is_endless(self) -> bool:
        return self.steps.extent.end is None

    @property
    def goes_on(self) -> bool:
        """Whether a loop takes up where the last one stopped, and not at an epoch of its own."""
        return self.is_endless or bool(self._order_options.epoch_rows and not self._is_slice)

    @property
    def is_placed(self) -> bool:
        """Whether no loop has moved it since it was made, or was put where it stands."""
        return not (self.step_count or self.has_ended or self._has_given)

    @property
    def is_at_beginning(self) -> bool:
        """Whether all of its epoch is yet to come."""
        return self.cursor().position == self.steps.extent.begin and self.steps_left() != 0

    @property
    def is_over(self) -> bool:
        """Whether the latest loop has left nothing for the next to finish."""
        return self.has_ended or (not self.is_placed and self.goes_on and self.steps_left() == 0)

    @property
    def has_epochs(self) -> bool:
        """Nothing tells the epochs of an endless mix apart but where the loop stands."""
        arrangement = self.segment.arrangement
        return not (arrangement.schedule and self.is_endless and not arrangement.options.epoch_rows)

    @property
    def epochs_in_loop(self) -> int:
        return self._order_options.epochs or 1

    @property
    def following_epoch(self) -> int:
        """That of the loop after this one."""
        return self.epoch if self._is_slice else self.epoch + self.epochs_in_loop

    def cursor(self, behind: int = 0) -> Cursor:
        """Where all ranks stand, or stood before the last few batches of this loop."""
        if self.has_ended and not behind:
            return Cursor.at(max(self.start.position, self.steps.extent.end or 0))
        return self.steps.after(self.start, self._step_count_before(behind), self.worker_count)

    def step_count_of_loop(self) -> int:
        """This rank's steps in a whole loop on today's data, wherever it stands."""
        self.settle()
        if self.is_endless:
            raise TypeError("a stream without an end has no length; give it epochs or limit")
        return self.steady_count or self._whole_loop.step_count(self._whole_loop.extent.begin)

    def row_count_of_loop(self) -> int:
        self.step_count_of_loop()
        return self._whole_loop.row_count()

    def steps_left(self) -> int | None:
        return None if self.is_endless else self.steps.step_count(self.cursor().position)

    def rows_at(self, step: int, worker_count: int) -> list[list[int]]:
        """For each rank, the blend's rows at a step that is counted from here."""
        self.settle()
        step, cursor = whole("step", step, least=-POSITION_MAX), self.cursor()
        if step < 0:
            cursor, step = self.steps.before(cursor, -step)
            if self.steps.after(cursor, step, 1).position < self._trail.known_from(self._gait):
                raise IndexError(
                    "the state does not tell that earlier step, which was made with other ranks, "
                    "batches or data; use a state from before that change"
                )
        skipped_count, number = divmod(step, worker_count)
        rows = [
            self.steps.for_rank(rank).rows_of_step(
                cursor, Worker(number, worker_count), skipped_count
            )
            for rank in range(self.rank.world_size)
        ]
        if not any(rows):
            raise IndexError("the stream has ended before that step")
        return rows

    def with_options(self, **changes: Any) -> Self:
        """A copy for a loader, whose first loop is the one that would come next here."""
        self.settle()
        other = copy.copy(self)
        other.begin_loop(keeps_place=True)
        cursor = other.cursor()
        other.description, other.worker_count = self.description.with_options(**changes), 1
        other._enter(other.segment, cursor)
        return other

    def settle(self) -> None:
        """Take the rank anew if it was not given, and go on from the same global position."""
        if (rank := ranks.current(self.rank)) != self.rank:
            self._rebase()
            self.rank, is_steady = rank, self.steady_count is not None
            self._forget_steps()
            if is_steady:
                self.make_steady()
            engine.check_blocks(self.description, rank.world_size, worker_count=1)

    def check_ranks(self, looper: Looper = "stream") -> None:
        """Before a loop, in the rank's own process: make sure that the ranks give each row once."""
        self.settle()
        ranks.check_split(self.rank)
        if self._checked_rank != self.rank:
            ranks.check_sharing(self.rank)
            # For workers this is also called long before a loop, when there may be no mesh yet.
            self._checked_rank = None if looper == "workers" else self.rank
        if self._agreement.is_due(self.rank):
            self._agreement.begin(self.rank, looper, self._kind(), self._terms())

    def recheck_ranks(self) -> None:
        """At each step, and at the end. It is cheap."""
        self._agreement.step()

    def begin_loop(self, *, keeps_place: bool) -> None:
        """Move to where a new loop begins. `keeps_place` has it finish one that was left."""
        if self.is_placed:
            return
        if not (keeps_place or self._is_asked_again) and (self.goes_on or not self._is_slice):
            self._count_left_loop()
        if not self.is_over and (keeps_place or (self.goes_on and not self._is_asked_again)):
            self._is_asked_again = False
        elif self._is_asked_again:
            self._enter_epoch(self.epoch)
        else:
            self.next_epoch()

    def share_among(self, worker_count: int) -> None:
        """The steps from here on are counted anew, and shared among that many workers."""
        self._rebase()
        self.worker_count = worker_count

    def count_empty_step(self) -> None:
        self.empty_steps.append(self.step_count)
        self.step_count += 1

    def end(self) -> None:
        self.has_ended = True

    def next_epoch(self) -> None:
        self._enter_epoch(self.following_epoch)

    def move_on(self) -> None:
        """For a framework that counts its loops as epochs, so that a slice moves too."""
        if not self.is_endless:
            self._count_left_loop()
            passed = range(self.epoch + 1, self.epoch + self.epochs_in_loop)
            self._enter_epoch(passed.stop)
            self._passed_epochs = passed

    def restart(self) -> None:
        """Have the next loop give the latest one's epoch again."""
        if not self.is_placed:
            self._enter(self.segment.in_epoch(self.epoch))

    def take_back(self, batch_count: int) -> None:
        """Have the next loop begin with the last few batches of this one."""
        self._enter(self.segment, self.cursor(batch_count))

    def set_epoch(self, epoch: int) -> None:
        epoch, options = whole("epoch", epoch), self._order_options
        if epoch == self.epoch and self.start.position > self.steps.extent.begin:
            # A rank that has made no step stays within the epoch, and the others begin it anew.
            self._count_left_loop()
        elif self.has_epochs:
            self._left_count = 0
        if epoch == self.epoch:
            self._is_asked_again = not self.is_placed and self.has_epochs
        elif not self.has_epochs:
            self._name_epoch_of_mix(epoch)
        elif epoch in self._passed_epochs or (
            options.epochs != 1 and self.epoch < epoch and self._has_gone_into(epoch)
        ):
            raise ValueError(
                f"set_epoch({epoch}) would repeat rows, as one loop over a stream with "
                f"epochs={options.epochs} has gone into that epoch already; "
                "leave out either epochs or the loop with set_epoch"
            )
        else:
            self._enter_epoch(epoch)

    def advance(self, step_count: int) -> None:
        self.settle()
        step_count = whole("steps", step_count)
        if self.has_ended:
            self.begin_loop(keeps_place=True)
        self.step_count += step_count
        self._enter(self.segment, self.cursor())

    def steps_to_skip(self, step_count: int) -> int:
        """How many steps from here lead that many into the loop's epoch."""
        made_count = self._whole_loop.steps_to(self.cursor().position)
        if step_count < made_count:
            raise ValueError(
                f"skip_batches({step_count}) counts from the start of the epoch, where the loader "
                f"has made {made_count} steps already; to pass over steps from there, call "
                f"advance(steps={step_count})"
            )
        return step_count - made_count

    def go_to(self, segment: Segment, cursor: Cursor | None = None) -> None:
        """For a worker, which is told where each loop begins."""
        self._enter(segment, cursor)

    def make_steady(self) -> None:
        """Give all epochs the same number of steps, for a framework that asks for it only once."""
        self.steady_count = self.segment.steady_count(self.share)
        if self.cursor().position == self.steps.extent.begin and not self.segment.blend.origin:
            self._enter(self._steady(self.segment))

    def state_dict(self, behind: int = 0) -> dict[str, Any]:
        from ultar_dataloader.checkpoint.state import state_of

        self.settle()
        # A prefetcher that has been told of the end holds one batch fewer.
        behind = max(0, whole("behind", behind) - self.has_ended)
        checkpoint, step_count = self._checkpoint(behind), self._step_count_before(behind)
        noted = self._trail.noted(checkpoint, self.segment, self._gait, self.start, step_count)
        return state_of("stream", noted)

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool | None) -> None:
        """After an error, it stands where it did."""
        from ultar_dataloader.checkpoint.resumption import Resumption
        from ultar_dataloader.checkpoint.upgrade import checkpoint_of

        description = self.description
        checkpoint = checkpoint_of(state, description.arrangement.sources)
        if allow_changes is None:
            allow_changes = description.options.allow_changes
        own = {name: x for view in description.reader.views for name, x in view.commits.items()}
        moved = {name: x for name, x in checkpoint.commits.items() if own.get(name, x) != x}
        commits = " and ".join(f"the commit {x} of {name!r}" for name, x in moved.items())
        if moved and not allow_changes:
            description = description.at_commits(moved)
        try:
            found = Resumption(
                checkpoint, description.arrangement, self.share, allow_changes=allow_changes
            )
        except CheckpointError as error:
            if allow_changes or not moved:
                raise
            advice = f"It was taken on {commits}: put that after @ in the URL"
            raise CheckpointError(f"{error}. {advice}") from None
        self._enter(found.segment, found.cursor)
        self._left_count = 0
        self._trail = Trail.of(checkpoint, found.cursor.position)
        if found.is_rebased or checkpoint.world_size not in (0, self.rank.world_size):
            self._rebased_at = found.cursor
        if description is not self.description:
            self.description = description
            tell(f"the stream goes on at {commits}, where its state was taken")
        if found.news:
            tell(f"the data has changed since the state was taken: {found.news}")

    @property
    def _order_options(self) -> OrderOptions:
        return self.segment.arrangement.options

    @property
    def _is_slice(self) -> bool:
        return bool(self._order_options.start or self._order_options.limit is not None)

    @functools.cached_property
    def _whole_loop(self) -> Steps:
        arrangement = self.segment.arrangement
        if not self.segment.blend.origin and self.segment.epoch_start is None:
            return self.steps
        return Segment(arrangement, arrangement.first_blend, self.epoch).steps(self.share)

    def _count_left_loop(self) -> None:
        """A rank that has left a loop alone gets other rows than it should from then on."""
        arrangement, options = self.segment.arrangement, self._order_options
        varies = options.shuffle or options.plan or arrangement.schedule or self.goes_on
        varies = varies or any(source.weigh for source in arrangement.sources)
        if varies and not (self.is_placed or self.has_ended or self.steps_left() == 0):
            self._left_count += 1

    def _kind(self) -> list[Any]:
        """What the program's text decides, and so tells its streams apart on any rank."""
        options, sources = self._order_options, self.segment.arrangement.sources
        classes = [type(x).__name__ for x in (options.plan, *(x.recipe for x in sources))]
        is_cut = [options.limit is None, options.epoch_rows is None]
        return [options.shuffle, options.epochs, is_cut, self.share.uneven, sorted(set(classes))]

    def _terms(self) -> dict[str, Any]:
        """What the ranks must agree in. Their positions may differ, if they consume unevenly."""
        from ultar_dataloader.checkpoint.comparison import all_terms

        arrangement, rebased = self.description.arrangement, self._rebased_at
        views = self.description.reader.views
        return all_terms(self._checkpoint()) | {
            "the number of shards": sum(len(x.base.shards.paths) for x in views),
            "weights": [[at, *weights] for at, weights in arrangement.phases],
            "start": arrangement.options.start,
            "the position of the resume": rebased and rebased.position,
            LEFT_LOOPS: self._left_count,
        }

    def _has_gone_into(self, epoch: int) -> bool:
        extent, options = self.steps.extent, self._order_options
        start = extent.offset + epoch * (options.epoch_rows or extent.epoch_rows or 0)
        return self.cursor().position > start + options.start

    def _name_epoch_of_mix(self, epoch: int) -> None:
        arrangement, cursor = self.segment.arrangement, self.cursor()
        if not epoch:
            self._enter(Segment(arrangement, arrangement.first_blend, epoch=0))
        elif epoch > self.epoch and cursor.position > arrangement.options.start:
            self._enter(self.segment.in_epoch(epoch), cursor)
        else:
            raise ValueError(
                f"an endless mix cannot tell where epoch {epoch} begins; give it epoch_rows, "
                "load a state, or count its epochs from 0"
            )

    def _checkpoint(self, behind: int = 0) -> "Checkpoint":
        from ultar_dataloader.checkpoint.capture import capture

        return capture(self.segment, self.cursor(behind), self.share)

    @property
    def _gait(self) -> Gait:
        options = self._order_options
        worker_count = self.worker_count if options.shuffle == "blocks" and not options.plan else 1
        _, world_size, batch_size, uneven, drop_last = self.share
        uneven = "pad" if uneven == "mask" else uneven
        return Gait(world_size, batch_size, uneven, drop_last, worker_count)

    def _step_count_before(self, batch_count: int) -> int:
        step_count = self.step_count
        while batch_count and step_count:
            step_count -= 1
            batch_count -= step_count not in self.empty_steps
        return step_count

    def _enter_epoch(self, epoch: int) -> None:
        self._enter(self._steady(self.segment.in_epoch(epoch)))
        self._trail = Trail()

    def _steady(self, segment: Segment) -> Segment:
        if self.steady_count is None:
            return segment
        return segment.with_step_count(self.share, self.steady_count)

    def _rebase(self) -> None:
        self._has_given |= self.step_count > 0
        self.start, self.step_count = self.cursor(), 0
        self.empty_steps.clear()

    def _forget_steps(self) -> None:
        for name in _REMADE:
            vars(self).pop(name, None)

    def _enter(self, segment: Segment, cursor: Cursor | None = None) -> None:
        steps = segment.steps(self.share)
        self._forget_steps()
        self.segment, self.steps = segment, steps
        self.start = cursor or Cursor.at(steps.extent.begin)
        self.step_count = 0
        self.empty_steps: deque[int] = deque(maxlen=_EMPTY_STEPS_MAX)
        """The latest of which nothing was left, as all their rows were skipped."""
        self.has_ended = False
        self._has_given = False
        """Whether there were steps before `start`, since it was last put anywhere."""
        self._passed_epochs = range(0)
        """The later epochs of the loop from which `move_on` has just come."""
        self._is_asked_again = False
        """Whether `set_epoch` has named the epoch of the latest loop once more."""
