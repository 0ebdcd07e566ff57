"""`Run`: the threads and buffers that turn one worker's steps into samples or batches."""

import contextlib
import functools
import itertools
import operator
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any

from ultar_dataloader._core import Loader, Rows
from ultar_dataloader.order.steps import Worker
from ultar_dataloader.stream import engine
from ultar_dataloader.stream.bad_rows import BadRows
from ultar_dataloader.stream.batch import PADDING, Batch, next_batches
from ultar_dataloader.stream.failures import Failures, Fault
from ultar_dataloader.stream.feed import Feed, Slot
from ultar_dataloader.stream.pool import Pool
from ultar_dataloader.stream.processor import Processor
from ultar_dataloader.stream.progress import Progress
from ultar_dataloader.util import randomness
from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.util.log import warn
from ultar_dataloader.views.columns import ColumnBuilder
from ultar_dataloader.views.reader import STATS

TIMES = ("read_seconds", "decode_seconds", "transform_seconds", "wait_seconds")
COUNTS = (*STATS, "errors")

_DESCRIBED_COUNT_MAX = 2**14
_NO_STEP_LEFT = (
    "skipping has left nothing of a step, and a rank with fewer steps would make the others hang; "
    'so another row comes in its place. To leave such steps out, give uneven="keep"'
)


class Run:
    """It gives the worker's steps from the progress's start on, less the first `skipped_count`.

    A step is counted in C as it is handed over, so that Ctrl-C cannot come between the two. After
    an exception the run must be closed; `step_count` still says how far it came.
    """

    def __init__(
        self, progress: Progress, worker: Worker, skipped_count: int, failures: Failures
    ) -> None:
        description, segment = progress.description, progress.segment
        self._options = options = description.options
        self._has_plan = segment.arrangement.options.plan is not None
        self._skipped_count, self._empty_steps = skipped_count, progress.empty_steps
        self._needs_all_steps = progress.rank.world_size > 1 and options.uneven != "keep"
        self._processor = Processor(
            description.reader_of(segment.blend), options, segment.blend.seed
        )
        self._reader = reader = self._processor.reader
        self._bad_rows = BadRows(self._processor, options, segment, failures)
        has_slots = options.forgives or options.processes
        # Such rows go from the engine to the user with no Python in between.
        self._is_plain = not (
            options.batch_size or self._has_plan or has_slots or options.uneven == "mask"
        )
        self._is_counted_by_engine = self._is_plain and not reader.needs_finish
        may_lose_rows = options.on_error == "skip" or (options.forgives and self._has_plan)
        self._gathers_columns = options.columns and reader.has_columns
        self._gathers_columns &= not (options.processes or may_lose_rows)
        budget_bytes = engine.stage_bytes(description, progress.rank.world_size, worker.of)
        self._loader = engine.start(
            description,
            reader,
            budget_bytes=budget_bytes,
            worker_count=worker.of,
            epoch=segment.epoch,
        )
        self._loader.offers_destinations = not self._gathers_columns
        self._rows = self._loader.rows
        self._describe = functools.lru_cache(_DESCRIBED_COUNT_MAX)(reader.describe)
        self._feed = Feed(
            reader,
            self._loader,
            progress.steps.chunks(progress.start, worker, skipped_count),
            has_runs=segment.blend.has_runs,
            has_steps=not self._is_plain,
            has_slots=has_slots,
        )
        self._tickets = iter(range(1, POSITION_MAX + 1))
        """`compress` takes one for each step that it hands over."""
        self._made_count = 0
        self._wait_seconds = 0.0
        self._row_count = 0
        self._pool = None
        if options.has_pool:
            self._pool = Pool(
                self._feed, self._processor, thread_count=options.threads, budget_bytes=budget_bytes
            )
            # The threads keep the pool alive, but not this.
            self._stop_pool = weakref.finalize(self, _stop, self._loader, self._pool)
            self._pool.start()

    @property
    def step_count(self) -> int:
        """Those that were skipped, that have been handed over, or of which nothing was left."""
        if self._is_counted_by_engine:
            return self._skipped_count + self._rows.delivered
        return self._skipped_count + POSITION_MAX - operator.length_hint(self._tickets)

    @property
    def row_count(self) -> int:
        return self._rows.delivered if self._is_plain else self._row_count

    @property
    def is_inherited(self) -> bool:
        return self._loader.is_inherited

    @property
    def is_sound(self) -> bool:
        """False after a fork, and if a step has been made that was not handed over."""
        made_count = self._rows.delivered if self._is_plain else self._made_count
        return self._skipped_count + made_count == self.step_count and not self.is_inherited

    def stats(self) -> dict[str, float]:
        counts = Counter(self._loader.stats())
        if self._processor.file_reader:
            counts.update(self._processor.file_reader.stats())
        return dict(counts) | {
            "errors": self._bad_rows.error_count,
            "read_seconds": self._feed.wait_seconds,
            "decode_seconds": self._processor.decode_seconds,
            "transform_seconds": self._processor.transform_seconds,
            "wait_seconds": self._wait_seconds,
        }

    def close(self) -> None:
        if self._pool:
            self._stop_pool()
        self._loader.close()

    def next_steps(self) -> Iterable[Any] | None:
        """Return the next steps, or None after the last. If rows are skipped, it is one or none."""
        began = perf_counter()
        try:
            return self._plain_steps() if self._is_plain else self._next_step()
        finally:
            self._wait_seconds += perf_counter() - began

    def each_step(self) -> Iterator[tuple[Any, ...]]:
        """Each comes alone in a tuple, which is empty if all its rows were skipped."""
        with contextlib.closing(self):
            while (steps := self.next_steps()) is not None:
                yield from zip(steps) if self._is_plain else [tuple(steps)]

    def _plain_steps(self) -> Iterable[Any] | None:
        if not self._feed.has_rows():
            return None
        self._feed.wait()
        if failure := self._loader.failure():
            raise failure[0]
        if self._is_counted_by_engine:
            return self._rows
        # Unlike `map`, a generator gives nothing more after an exception.
        finish = self._reader.finish
        return itertools.compress((finish(row) for row in self._rows), self._tickets)

    def _next_step(self) -> Iterable[Any] | None:
        options = self._options
        batches = (
            self._pool.next_step()
            if self._pool
            else next_batches(self._feed, self._processor.shapes)
        )
        if not batches:
            return None
        if self._gathers_columns:
            step: list[Any] = list(map(self._columns, batches))
        else:
            if options.seed_globals:
                with randomness.globals_kept():
                    step = self._lists(batches)
            else:
                step = self._lists(batches)
            if options.columns or not all(step):
                pairs = zip(batches, step, strict=True)
                step = [
                    batch.columns(x, pad=options.pad) if options.columns else x
                    for batch, x in pairs
                    if x
                ]
        if not step:
            self._empty_steps.append(self.step_count)
            next(self._tickets)
        elif self._has_plan and options.batch_size:
            step = [step]
        elif not (self._has_plan or options.batch_size):
            step = step[0]
        self._made_count += 1
        return itertools.compress(step, self._tickets)

    def _lists(self, batches: list[Batch]) -> list[list[Any]]:
        lists = list(map(self._samples, batches))
        if self._needs_all_steps and not any(lists):
            if self._options.uneven != "mask":
                warn(_NO_STEP_LEFT)
            lists[0] += self._bad_rows.substitute(batches[0].slots[0], self._use, is_alone=True)
        self._row_count += sum(map(len, lists))
        return lists

    def _samples(self, batch: Batch) -> list[Any]:
        feed, process = self._feed, self._processor
        if not feed.has_slots:
            return self._sound_samples(batch)
        outcomes: Iterable[Any] = batch.outcomes
        if not self._pool:
            outcomes = (process(feed.next_row(), x, batch, i) for i, x in enumerate(batch.slots))
        samples = []
        for i, (slot, outcome) in enumerate(zip(batch.slots, outcomes, strict=True)):
            self._bad_rows.row_count += 1
            if isinstance(outcome, Fault):
                samples += self._bad_rows.mend(outcome, slot, self._use, i >= batch.own_count)
            else:
                samples.append(outcome)
        return samples

    def _sound_samples(self, batch: Batch) -> list[Any]:
        """Where nothing is processed or forgiven, no Python runs for each row."""
        samples: list[Any] = []
        while count := batch.row_count - len(samples):
            self._feed.wait()
            samples += itertools.islice(self._rows, count)
            if len(samples) < batch.row_count and (failure := self._loader.failure()):
                raise failure[0]
        samples = list(map(self._reader.finish, samples)) if self._reader.needs_finish else samples
        if self._options.uneven == "mask":
            for i, sample in enumerate(samples):
                sample[PADDING] = i >= batch.own_count
        return samples

    def _columns(self, batch: Batch) -> dict[str, Any]:
        builder, repeats = (
            ColumnBuilder(batch.row_count),
            [*range(batch.own_count, batch.row_count)],
        )

        def use(rows: Rows, slot: Slot, is_repeat: bool) -> None:
            repeats.extend([len(builder)] * is_repeat)
            builder.gather(rows)

        self._bad_rows.row_count += batch.row_count
        while len(builder) < batch.row_count:
            self._feed.wait()
            builder.gather(self._rows)
            if len(builder) < batch.row_count and (fault := self._feed.pass_fault()):
                if not batch.slots:
                    raise fault.error
                self._bad_rows.mend(fault, batch.slots[len(builder)], use, False)
        self._row_count += len(builder)
        columns = self._reader.finish_columns(builder.finish(self._describe))
        if self._options.uneven == "mask":
            import numpy as np

            columns[PADDING] = np.isin(np.arange(len(builder)), repeats)
        return columns

    def _use(self, rows: Rows, slot: Slot, is_repeat: bool) -> Any:
        return self._processor(next(rows), slot, is_repeat=is_repeat)


def _stop(loader: Loader, pool: Pool) -> None:
    loader.close()
    pool.close()
