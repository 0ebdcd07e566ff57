"""`Stream`: one rank's rows in a fixed order. It is a description, a progress and a run."""

import copy
import itertools
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn, Protocol, Self

from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.order.steps import Worker
from ultar_dataloader.recipes.whole import Whole
from ultar_dataloader.stream import ranks
from ultar_dataloader.stream.agreement import Agreement
from ultar_dataloader.stream.description import Description
from ultar_dataloader.stream.failures import Failure, Failures
from ultar_dataloader.stream.options import StreamArguments
from ultar_dataloader.stream.progress import Progress
from ultar_dataloader.stream.run import COUNTS, TIMES, Run
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View


class Holder(Protocol):
    """A loader that was made of a stream. What moves the stream by name moves the loader too."""

    @property
    def has_moved(self) -> bool:
        """Whether it may stand elsewhere than the stream."""

    def follow(self, move: str, *arguments: Any, **options: Any) -> None:
        """The stream's method of that name has been called."""


class Stream:
    """What `Dataset.stream` returns: an iterable of samples, or of batches.

    Like a file, it has one position, from which every loop goes on. Once it has run to its end,
    the next loop gives the next epoch. It reads ahead until it ends, is closed or is dropped.
    One thread at a time may use it. A pickled or forked copy goes on from the same position.
    """

    def __init__(self, description: Description, arguments: StreamArguments) -> None:
        group = arguments.get("group")
        rank = ranks.resolve(
            rank=arguments.get("rank"), world_size=arguments.get("world_size"), group=group
        )
        self._own_progress = Progress(description, rank, Agreement(group))
        self._run: Run | None = None
        self._totals: Counter[str] = Counter()
        self._failures = Failures()
        self._holders: weakref.WeakSet[Holder] = weakref.WeakSet()

    @property
    def rank(self) -> int:
        return self._settled().rank.rank

    @property
    def world_size(self) -> int:
        return self._settled().rank.world_size

    @property
    def epoch(self) -> int:
        """That at which the latest loop began, or that `set_epoch` or a state has named since."""
        return self._progress.epoch

    def __len__(self) -> int:
        """This rank's samples, groups or batches in a whole loop, wherever the stream stands."""
        return self._settled().step_count_of_loop()

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: object) -> NoReturn:
        # torch's own loader takes anything with a length for a map-style dataset.
        raise ValueError(
            "a stream has no rows by number, as its dataset has; in place of torch's DataLoader, "
            "use ultar_dataloader.torch.StreamLoader(stream, batch_size)"
        )

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._loop())

    def __next__(self) -> Any:
        while (steps := self._next_steps()) is not None:
            for step in steps:
                return step
        raise StopIteration

    def set_epoch(self, epoch: int) -> None:
        """Start at that epoch. If the stream is in it already, as after a resume, it stays put."""
        if epoch != self.epoch:
            self.close()
        self._progress.set_epoch(epoch)
        self._tell_holders("set_epoch", epoch)

    def advance(self, steps: int) -> None:
        """Pass over that many steps from where it stands, at most to its end. None is read."""
        self.close()
        self._progress.advance(steps)
        self._tell_holders("advance", steps)

    def state_dict(self, *, behind: int = 0) -> dict[str, Any]:
        """Return the position after what the loop has received, as small JSON.

        If all ranks have made the same number of steps, their states are equal, and resume on any
        world size. Otherwise `merge_states` makes one of them all.

        Args:
            behind: The steps that a prefetcher holds, which then come again on a resume.
        """
        if any(holder.has_moved for holder in self._holders):
            raise CheckpointError(
                "a loader reads this stream, and only that knows how far the loop has come; "
                "call the loader's state_dict()"
            )
        return self._settled().state_dict(behind)

    def load_state_dict(
        self, state: Mapping[str, Any], *, allow_changes: bool | None = None
    ) -> None:
        """Go on from a state at once. Raises `CheckpointError` if it is of another order.

        With `allow_changes`, here or as the stream's argument, the data may be a later version. The
        epoch in progress then keeps its order, less the rows that have been deleted, and new rows
        join at the next. Without it, a stream goes back to the state's commit if a branch of the
        Hub has moved since.
        """
        self.close()
        self._settled().load_state_dict(state, allow_changes=allow_changes)
        self._tell_holders("load_state_dict", state, allow_changes=allow_changes)

    def rows_at(self, step: int, *, workers: int = 0) -> list[list[tuple[Any, int]]]:
        """Return the rows that each rank gets at a step, without reading or replaying any.

        Each is its dataset's name in a mix, or else None, and its number in that dataset. Rows
        that took the place of bad ones are not known.

        Args:
            step: Counted from where the stream stands: 0 is the next, and -1 the last one made.
            workers: A loader's `num_workers`. It matters only for `shuffle="blocks"`.
        """
        found = located_at(self, step, workers)
        return [[(name, view.dataset_row(row)) for name, view, row in own] for own in found]

    def stats(self) -> dict[str, Any]:
        """Count for this stream what `Dataset.stats` counts, the forgiven `errors`, and times.

        `wait_seconds` is how long the loop has waited for the stream. `read_seconds` is how long
        the stream has waited for storage. `decode_seconds` and `transform_seconds` add up all
        threads.
        """
        totals = Counter(dict.fromkeys(COUNTS + TIMES, 0))
        totals.update(self._totals)
        if self._run and not self._run.is_inherited:
            totals.update(self._run.stats())
        return dict(totals)

    @property
    def failures(self) -> list[Failure]:
        """The rows that have been skipped or replaced, each once; at most the first 100,000."""
        return list(self._failures.listed)

    def close(self) -> None:
        """Free the threads, files and buffers now. A later loop goes on from here."""
        if self._run:
            self._totals = Counter(Stream.stats(self))
            self._own_progress.step_count = self._run.step_count
            run, self._run = self._run, None
            run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        own: dict[str, Any] = {"_own_progress": copy.copy(self._progress), "_run": None}
        own |= {"_failures": Failures().add(*self.failures)}
        return {name: x for name, x in (vars(self) | own).items() if name != "_holders"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _holders=weakref.WeakSet())

    @property
    def _progress(self) -> Progress:
        """A run counts its own steps, so that no Python need run for each."""
        if self._run:
            self._own_progress.step_count = self._run.step_count
        return self._own_progress

    def _settled(self) -> Progress:
        if ranks.current(self._own_progress.rank) != self._own_progress.rank:
            self.close()
            self._own_progress.settle()
        return self._progress

    def _tell_holders(self, move: str, *arguments: Any, **options: Any) -> None:
        for holder in self._holders:
            holder.follow(move, *arguments, **options)

    def _loop(self) -> Iterator[Iterable[Any]]:
        if self._progress.is_over:
            self.close()
        self._progress.begin_loop(keeps_place=True)
        while (steps := self._next_steps()) is not None:
            yield steps

    def _next_steps(self) -> Iterable[Any] | None:
        progress = self._own_progress
        if progress.has_ended:
            return None
        try:
            if self._run and not self._run.is_sound:
                self.close()
            if not self._run:
                progress.check_ranks()
                ranks.refuse_in_workers(progress.rank)
                self._run = Run(progress, Worker(), progress.step_count, self._failures)
            progress.recheck_ranks()
            steps = self._run.next_steps()
        except BaseException:
            # The step that has failed is not counted, so it is the first of the next attempt.
            self.close()
            raise
        if steps is None:
            self.close()
            progress.end()
        return steps


def lend(stream: Stream, holder: Holder | None, **changes: Any) -> Progress:
    """A progress of its own for a loader, from where the stream stands, with other options."""
    if holder is not None:
        stream._holders.add(holder)
    return stream._settled().with_options(**changes)


def located_at(stream: Stream, step: int, workers: int) -> list[list[tuple[Any, View, int]]]:
    """As `Stream.rows_at`, but each row is one of a view, which may be of an earlier edition."""
    progress = stream._settled()
    found = progress.rows_at(step, max(1, whole("workers", workers)))
    reader = progress.description.reader_of(progress.segment.blend)
    labels = reader.labels or [None] * len(reader.views)
    return [[(labels[i], reader.views[i], x) for i, x in map(reader.locate, own)] for own in found]


def stream_of_rows(view: View, rows: range) -> Stream:
    """Some neighbouring rows in order, whatever the rank."""
    arguments: StreamArguments = {"world_size": 1, "start": rows.start, "limit": len(rows)}
    return Stream(Description.of({None: Whole(view)}, RowReader([view]), arguments), arguments)


def copy_with(stream: Stream, **changes: Any) -> Stream:
    """An independent stream from where that one stands, with other options but the same order."""
    other = copy.copy(stream)
    other._own_progress = lend(stream, None, **changes)
    return other
