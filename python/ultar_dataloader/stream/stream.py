"""`Stream`: one rank's rows in a fixed order, and the state that resumes them."""

import dataclasses
import functools
import itertools
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Self

from ultar_dataloader.errors import CheckpointError, UltarWarning
from ultar_dataloader.stream import blocks, changes, commits, engine, ranks, recalling
from ultar_dataloader.stream.agreement import Agreement
from ultar_dataloader.stream.bad_rows import BadRows
from ultar_dataloader.stream.delivery import COUNTS, TIMES, Delivery
from ultar_dataloader.stream.failures import Failure, Failures
from ultar_dataloader.stream.feed import Feed, GroupFeed, RowFeed
from ultar_dataloader.stream.groups import GroupSchedule
from ultar_dataloader.stream.options import Options, StreamArguments
from ultar_dataloader.stream.ordering import Change, Ordering
from ultar_dataloader.stream.processing import Processor
from ultar_dataloader.stream.schedule import Cursor, Schedule, Worker
from ultar_dataloader.stream.states import StateReader, damaged, new_state, rounds_of
from ultar_dataloader.util.arguments import POSITION_MAX, whole
from ultar_dataloader.util.log import tell
from ultar_dataloader.views.fields import warn_of_undecoded
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View


class Stream:
    """What `Dataset.stream` returns: an iterable of samples, or of batches.

    Like a file, it has one position, from which every iteration goes on. Once it has run to its
    end, the next iteration starts it again. It reads ahead until it ends, is closed or is dropped.
    One thread at a time may use it. A pickled or forked copy goes on from the same position.
    """

    _KIND = "stream"

    _epoch: int
    # Older pickles lack these.
    _agreement: Agreement | None = None
    _resumed_world_size: int | None = None
    _shift = 0
    """How far changes of the data have moved the position, which `limit` does not count."""

    def __init__(
        self,
        reader: RowReader,
        arguments: StreamArguments,
        weights: tuple[int, ...] = (1,),
        changes: tuple[Change, ...] = (),
    ) -> None:
        self._reader = reader
        if reader.has_slices and arguments.get("columns") and not arguments.get("decode"):
            # Windows are arrays, and so are gathered as decoded fields are.
            arguments = arguments | {"decode": {}}
        self._options = Options.parse(arguments)
        if isinstance(decode := arguments.get("decode"), Mapping):
            warn_of_undecoded(reader.views, decode)
        if self._options.plan:
            self._options.plan._values.require_count(sum(x.row_count for x in reader.views))
        draws = None
        if arguments.get("weights") is not None:
            from ultar_dataloader.stream.draws import Draws  # It imports numpy.

            draws = Draws(arguments["weights"], reader.views[0].row_count)
        ordering = Ordering.of(reader, self._options, weights, draws)
        self._ordering = dataclasses.replace(ordering, changes=changes)
        self._delivery: Delivery | None = None
        self._totals: Counter[str] = Counter()
        self._worker = Worker()
        self._has_ended = False
        self._agreement = Agreement(arguments.get("group"))
        self._enter_epoch(0)
        self._check_blocks(self.world_size)
        if self._options.uneven == "keep" and self._options.replaces:
            message = (
                'uneven="keep" gives each row once, but on_error="replace" gives another row twice '
                'for each bad one; in an evaluation, give on_error="skip"'
            )
            warnings.warn(message, UltarWarning, stacklevel=3)

    @property
    def rank(self) -> int:
        return self._settle().rank

    @property
    def world_size(self) -> int:
        return self._settle().world_size

    @property
    def epoch(self) -> int:
        """The epoch at which a pass starts, as `set_epoch` or a state has set it."""
        return self._epoch

    def __len__(self) -> int:
        """This rank's samples, groups or batches in a whole pass, wherever the stream stands."""
        self._settle()
        if self._schedule.end is None:
            raise TypeError("a stream without an end has no length; give it epochs or limit")
        return self._schedule.step_count(self._schedule.begin)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: object) -> NoReturn:
        # torch's own loader takes anything with a length for a map-style dataset.
        raise ValueError(
            "a stream has no rows by number, as its dataset has; in place of torch's DataLoader, "
            "use ultar_dataloader.torch.StreamLoader(stream, batch_size)"
        )

    def __iter__(self) -> Iterator[Any]:
        if self._has_ended:
            self._rewind()
        return itertools.chain.from_iterable(iter(self._next_steps, None))

    def __next__(self) -> Any:
        while (steps := self._next_steps()) is not None:
            for step in steps:
                return step
        raise StopIteration

    def set_epoch(self, epoch: int) -> None:
        """Start at that epoch. If the stream is in it already, as after a resume, it stays put."""
        if whole("epoch", epoch) != self._epoch:
            self._move_to_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after what has been delivered, as small JSON.

        If all ranks have made the same number of steps, their states are equal, and resume on any
        world size. Otherwise each rank's own state resumes that rank, on the same world size.
        """
        cursor = self._current_cursor()
        terms = {name: value for name, value in self._terms().items() if value is not None}
        progress = changes.progress(self._reader.views, self._ordering, self._schedule, cursor)
        progress |= self._progress()
        state = new_state(
            self._KIND, terms, epoch=self._epoch, position=cursor.position, **progress
        )
        state["world_size"] = self.world_size
        if versions := self._versions():
            state["dataset_version"] = versions
        if pinned := commits.of_views(self._reader.views):
            state["commits"] = pinned
        if cursor.rounds:
            state["rounds"] = [list(each) for each in cursor.rounds]
        return state

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """Go on from a state at once. Raises `CheckpointError` if it is of another order.

        With `allow_changes`, the dataset may be a later version. The epoch in progress then keeps
        its order, less the rows that have been deleted, and new rows join at the next. Without it,
        a stream goes back to the state's commit if a branch of the Hub has moved since.
        """
        self.close()
        before = dict(vars(self))
        moved = {} if allow_changes else commits.differing(state, self._reader.views)
        try:
            if moved and not (self._options.plan or self._ordering.draws):
                self._take_views([commits.reopened(x, moved) for x in self._reader.views])
            self._load(state, allow_changes=allow_changes)
        except BaseException as error:
            self.__dict__ = before
            if moved and isinstance(error, CheckpointError):
                advice = f"It was taken on {commits.described(moved)}: put that after @ in the URL"
                raise CheckpointError(f"{error}. {advice}") from None
            raise
        if self._reader.views != before["_reader"].views:
            tell(f"the stream goes on at {commits.described(moved)}, where its state was taken")

    def _take_views(self, views: list[View]) -> None:
        self._reader = self._reader.of_views(views, self._reader.labels)
        weights = tuple(source.weight for source in self._ordering.sources)
        ordering = Ordering.of(self._reader, self._options, weights, self._ordering.draws)
        self._ordering = dataclasses.replace(ordering, changes=self._ordering.changes)

    def _load(self, state: Mapping[str, Any], *, allow_changes: bool) -> None:
        terms = self._terms()
        if isinstance(state, Mapping) and "payloads" not in state:
            names = [view.layout_identity for view in self._reader.views]
            terms["dataset"] = names[0] if self._reader.labels is None else names
        ordering = self._seeded_as(StateReader(state, self._KIND, {}))
        resume = changes.Resume(self._KIND, terms, self._reader.views, ordering, self._options)
        reader, news = resume.read(state, self._versions(), allow_changes=allow_changes)
        world_size = reader.number("world_size") if "world_size" in state else None
        self._ordering, self._shift = resume.with_carries(reader), reader.shift()
        self._restore(reader)
        self._resumed_world_size = world_size
        if news:
            tell(f"the data has changed since the state was taken: {news}")

    def _seeded_as(self, state: StateReader) -> Ordering:
        return self._ordering

    def rows_at(self, step: int, *, workers: int = 0) -> list[list[tuple[Any, int]]]:
        """Return the rows that each rank gets at a step, without reading or replaying any.

        Each is its dataset's name in a mix, or else None, and its number in that dataset. Rows
        that took the place of bad ones are not known.

        Args:
            step: Counted from where the stream stands: 0 is the next, and -1 the last one made.
            workers: A loader's `num_workers`. It matters only for `shuffle="blocks"`.
        """
        self._settle()
        step = whole("step", step, least=-POSITION_MAX)
        worker = self._worker_among(max(1, whole("workers", workers)))
        found = recalling.rows_at(
            self._schedule, self._ordering, self._current_cursor(), step, worker
        )
        labels = self._reader.labels or [None]
        return [[(labels[i], x) for i, x in map(self._reader.locate, rows)] for rows in found]

    def _worker_among(self, count: int, number: int = 0) -> Worker:
        return Worker(number, count, self._reader.labels is None and self._ordering.has_runs)

    def stats(self) -> dict[str, Any]:
        """Count for this stream what `Dataset.stats` counts, the forgiven `errors`, and times.

        `wait_seconds` is how long the loop has waited for the stream. `read_seconds` is how long
        the stream has waited for storage. `decode_seconds` and `transform_seconds` add up all
        threads.
        """
        totals = Counter(dict.fromkeys(COUNTS + TIMES, 0))
        totals.update(self._totals)
        if self._delivery and not self._delivery.loader.is_inherited:
            totals.update(self._delivery.stats())
        return dict(totals)

    @property
    def failures(self) -> list[Failure]:
        """The rows that have been skipped or replaced, each once; at most the first 100,000."""
        return list(self._failures.listed)

    @functools.cached_property
    def _failures(self) -> Failures:
        return Failures()

    def close(self) -> None:
        """Free the threads, files and buffers now. A later iteration goes on from here."""
        if self._delivery:
            self._totals = Counter(Stream.stats(self))
            self._past_steps = self._step_count
            delivery, self._delivery = self._delivery, None
            delivery.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        own = {"_past_steps": self._step_count, "_failures": Failures().add(*self.failures)}
        return self.__dict__ | own | {"_delivery": None}

    @property
    def _step_count(self) -> int:
        """The steps since `_cursor`."""
        return self._past_steps + (self._delivery.step_count if self._delivery else 0)

    def _current_cursor(self) -> Cursor:
        cursor = self._schedule.after(self._cursor, self._step_count, self._worker)
        if self._has_ended and self._schedule.end is not None:
            return Cursor(max(cursor.position, self._schedule.end))
        return cursor

    def _progress(self) -> dict[str, Any]:
        """What a state needs besides the epoch and the position."""
        ordering = self._ordering
        places = [source.place for source in ordering.sources]
        origin = {"origin": ordering.origin, "origin_places": places}
        return origin if ordering.origin else {"shift": self._shift} if self._shift else {}

    def _terms(self) -> dict[str, Any]:
        return self._ordering.terms(self._reader, self._options)

    def _settle(self) -> ranks.Place:
        """Take the rank anew if it was not given, and go on from the same global position."""
        place = ranks.current(self._options.place)
        if place != self._options.place:
            cursor, has_ended = self._current_cursor(), self._has_ended
            self._options = dataclasses.replace(self._options, **place._asdict())
            self._schedule = self._schedule_for(self._epoch)
            self._seek(cursor)
            self._has_ended = has_ended
            self._check_blocks(place.world_size)
        return place

    def _check_ranks(self, *, is_shared: bool) -> None:
        """Before a pass: make sure that the ranks together give each row once."""
        place = self._settle()
        ranks.check_split(place, is_shared=is_shared)
        if self._agreement and self._agreement.is_due(place):
            # On the same world size, each rank may go on from a position of its own.
            is_resized = self._resumed_world_size not in (None, place.world_size)
            terms = self._terms() | {
                "the number of shards": sum(len(x.base.shards.paths) for x in self._reader.views),
                "weights": [source.weight for source in self._ordering.sources],
                "the schedule": [[at, *weights] for at, weights in self._ordering.changes],
                "start": self._options.start,
                "the position from another world size": is_resized and self._cursor.position,
            }
            self._agreement.compare(place, terms)

    def _versions(self) -> int | list[int | None] | None:
        """They are no term of a state: another version with the same rows resumes it too."""
        versions = [view.base.version for view in self._reader.views]
        if not any(versions):
            return None
        return versions[0] if self._reader.labels is None else versions

    def _next_steps(self) -> Iterator[Any] | None:
        if self._has_ended:
            return None
        try:
            if self._delivery and self._delivery.loader.is_inherited:
                self.close()
            if not self._delivery:
                self._check_ranks(is_shared=self._worker.of > 1)
                self._delivery = self._start()
            if self._agreement:
                self._agreement.recheck()
            steps = self._delivery.next_steps()
        except BaseException:
            # The step that has failed is not counted, so it is the first of the next attempt.
            self.close()
            raise
        if steps is None:
            self._end()
        return steps

    def _start(self) -> Delivery:
        options, ordering, worker = self._options, self._ordering, self._worker
        processor = Processor(self._reader, options)
        reader = processor.reader
        comes_again = self._epoch > 0 or options.epochs != 1 or reader.labels is not None
        loader = engine.start(reader, options, ordering, worker, comes_again=comes_again)
        start = self._cursor, worker, self._past_steps
        has_slots = options.forgives or options.processes
        feed: Feed
        if isinstance(self._schedule, GroupSchedule):
            feed = GroupFeed(
                reader, loader, ordering, self._schedule.steps(*start), has_slots=has_slots
            )
        else:
            feed = RowFeed(
                reader, loader, ordering, self._schedule.spans(*start), has_slots=has_slots
            )
        bad_rows = BadRows(processor, options, ordering, self._failures)
        budget = engine.stage_bytes(reader, options, ordering, worker)
        return Delivery(options, feed, processor, bad_rows, budget=budget)

    def _end(self) -> None:
        self.close()
        self._has_ended = True

    def _move_to_epoch(self, epoch: int) -> None:
        position, previous = self._current_cursor().position, self._epoch
        self._enter_epoch(epoch)
        if epoch > previous and position > self._schedule.begin and self._options.epochs != 1:
            message = (
                f"set_epoch({epoch}) repeats rows, as one loop over a stream with "
                f"epochs={self._options.epochs} has gone into that epoch already; "
                "leave out either epochs or the loop with set_epoch"
            )
            warnings.warn(message, UltarWarning, stacklevel=3)

    def _enter_epoch(self, epoch: int) -> None:
        self._schedule = self._schedule_for(epoch)
        self._epoch = epoch
        self._rewind()

    def _schedule_for(self, epoch: int) -> Schedule:
        options = self._options
        begin, end, epoch_rows = self._extent(epoch)
        if options.limit is not None:
            stop = begin + options.limit + self._shift
            end = stop if end is None else min(end, stop)
        if max(begin, end or 0) > POSITION_MAX:
            raise ValueError(f"the stream would pass position {POSITION_MAX}; use epochs=None")
        schedule = Schedule(
            begin=begin,
            end=end,
            epoch_rows=epoch_rows,
            rank=options.rank,
            world_size=options.world_size,
            uneven=options.uneven,
            batch_size=options.batch_size or 1,
            drop_last=options.drop_last,
        )
        if end is None and schedule.is_barren():
            raise ValueError(
                f"{epoch_rows} rows do not fill one step of {options.world_size} ranks, so the "
                'endless stream would give nothing; use uneven="pad" without drop_last'
            )
        if options.plan:
            return GroupSchedule(**vars(schedule), plan=options.plan, ordering=self._ordering)
        return schedule

    def _extent(self, epoch: int) -> tuple[int, int | None, int | None]:
        """The first position, the end before any limit, and the rows of an epoch."""
        rows, epochs = self._ordering.sources[0].order.row_count, self._options.epochs
        if self._options.epoch_rows and not rows:
            raise ValueError("epoch_rows needs a dataset that has rows")
        rows = self._options.epoch_rows or rows
        end = None if epochs is None else (epoch + epochs) * rows
        return epoch * rows + self._options.start, end, rows

    def _rewind(self) -> None:
        if not self._ordering.origin and (
            self._ordering.carries or self._ordering.cut or self._shift
        ):
            # A pass from the start has the order of today's data.
            self._ordering, self._shift = dataclasses.replace(self._ordering, carries=(), cut=0), 0
            self._schedule = self._schedule_for(self._epoch)
        self._seek(Cursor(max(self._schedule.begin, self._ordering.origin)))

    def _seek(self, cursor: Cursor, *, past_steps: int = 0) -> None:
        self.close()
        self._cursor = cursor
        self._past_steps = past_steps
        self._has_ended = False

    def _restore(self, state: StateReader) -> None:
        cursor = Cursor(state.number("position"), rounds_of(state))
        self._epoch = state.number("epoch")
        try:
            self._schedule = self._schedule_for(self._epoch)
        except ValueError as error:
            raise damaged("epoch") from error
        if self._options.plan and cursor.position < (self._ordering.cut or self._schedule.begin):
            raise damaged("position")
        self._seek(cursor)

    def _check_blocks(self, reader_count: int) -> None:
        if self._options.shuffle == "blocks":
            blocks.warn_if_wasteful(
                self._ordering.sources[0].order,
                self._reader.views[0],
                world_size=self.world_size,
                reader_count=reader_count,
                budget_bytes=engine.budget_bytes(self._reader, self._options, self._ordering),
            )


def stream_of_rows(view: View, rows: range) -> Stream:
    """Some neighbouring rows in order, whatever the rank."""
    return Stream(RowReader([view]), {"world_size": 1, "start": rows.start, "limit": len(rows)})
