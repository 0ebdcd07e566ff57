"""One pass over a stream: turns a feed's rows into samples or batches."""

import itertools
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any

from ultar_dataloader._core import Loader, Rows
from ultar_dataloader.errors import DataError
from ultar_dataloader.stream.bad_rows import BadRows
from ultar_dataloader.stream.batches import Batch, next_batches
from ultar_dataloader.stream.failures import Fault
from ultar_dataloader.stream.feed import Feed, Slot
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.pool import Pool
from ultar_dataloader.stream.processing import Processor
from ultar_dataloader.util.log import warn
from ultar_dataloader.views.columns import ColumnBuilder
from ultar_dataloader.views.reader import STATS

TIMES = ("read_seconds", "decode_seconds", "transform_seconds", "wait_seconds")
COUNTS = (*STATS, "errors")

_NO_STEP_LEFT = (
    'on_error="skip" has left nothing of a step, and a rank with fewer steps would make the others '
    'hang; so another row comes in its place. To leave such steps out, give uneven="keep"'
)


class Delivery:
    """After an exception it must be closed; `step_count` still says how far it came."""

    def __init__(
        self, options: Options, feed: Feed, processor: Processor, bad_rows: BadRows, *, budget: int
    ) -> None:
        """`budget` is the bytes that a pool may hold."""
        self._options = options
        self._feed = feed
        self._processor = processor
        self._reader = processor.reader
        self._bad_rows = bad_rows
        self.loader = feed.loader
        self._rows = self.loader.rows
        # Such rows go from the engine to the user with no Python in between.
        self._is_plain = not (options.batch_size or options.plan or feed.has_slots)
        self._gathers_columns = options.columns and not (options.processes or options.skips)
        self.loader.offers_destinations = not self._gathers_columns
        self._step_count = 0
        self._wait_seconds = 0.0
        self._error: DataError | None = None
        self._pool = None
        if options.has_pool:
            self._pool = Pool(
                feed,
                processor,
                batch_size=options.batch_size or 1,
                thread_count=options.threads,
                budget_bytes=budget,
            )
            # The threads keep the pool alive, but not this.
            self._stop_pool = weakref.finalize(self, _stop, self.loader, self._pool)
            self._pool.start()

    @property
    def step_count(self) -> int:
        """The rows or batches that have been handed out, or of which nothing was left."""
        return self._rows.delivered if self._is_plain else self._step_count

    def stats(self) -> dict[str, float]:
        counts = Counter(self.loader.stats())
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
        self.loader.close()

    def next_steps(self) -> Iterator[Any] | None:
        """Return the next steps, or None after the last. If rows are skipped, it is one or none."""
        began = perf_counter()
        try:
            return self._plain_steps() if self._is_plain else self._next_step()
        finally:
            self._wait_seconds += perf_counter() - began

    def _plain_steps(self) -> Iterator[Any] | None:
        if self._error:
            raise self._error
        if not self._feed.has_rows():
            return None
        self._feed.wait()
        if failure := self.loader.failure():
            raise failure[0]
        return self._finished_rows() if self._reader.has_slices else self._rows

    def _finished_rows(self) -> Iterator[Any]:
        try:
            yield from map(self._reader.finish, self._rows)
        except DataError as error:
            self._rows.delivered -= 1
            self._error = error

    def _next_step(self) -> Iterator[Any] | None:
        options = self._options
        if self._pool:
            batches = self._pool.next_step()
        else:
            batches = next_batches(self._feed, options.batch_size or 1, self._processor.shapes)
        if not batches:
            return None
        if self._gathers_columns:
            step: list[Any] = list(map(self._columns, batches))
        else:
            step = list(map(self._samples, batches))
            if not any(step) and options.world_size > 1 and options.uneven != "keep":
                warn(_NO_STEP_LEFT)
                step[0].append(self._bad_rows.substitute(batches[0].slots[0], self._use))
            pairs = zip(batches, step, strict=True)
            step = [batch.columns(x) if options.columns else x for batch, x in pairs if x]
        self._step_count += 1
        if options.plan and options.batch_size and step:
            return iter((step,))
        return iter(step if options.plan or options.batch_size or not step else step[0])

    def _samples(self, batch: Batch) -> list[Any]:
        feed, process = self._feed, self._processor
        if not feed.has_slots:
            return self._sound_samples(batch.row_count)
        outcomes: Iterable[Any] = batch.outcomes
        if not self._pool:
            outcomes = (process(feed.next_row(), x, batch, i) for i, x in enumerate(batch.slots))
        samples = []
        for slot, outcome in zip(batch.slots, outcomes, strict=True):
            self._bad_rows.row_count += 1
            if isinstance(outcome, Fault):
                samples += self._bad_rows.mend(outcome, slot, self._use)
            else:
                samples.append(outcome)
        return samples

    def _sound_samples(self, row_count: int) -> list[Any]:
        """Where nothing is processed or forgiven, no Python runs for each row."""
        samples: list[Any] = []
        while len(samples) < row_count:
            self._feed.wait()
            samples += itertools.islice(self._rows, row_count - len(samples))
            if len(samples) < row_count and (failure := self.loader.failure()):
                raise failure[0]
        return list(map(self._reader.finish, samples)) if self._reader.has_slices else samples

    def _columns(self, batch: Batch) -> dict[str, Any]:
        builder = ColumnBuilder(batch.row_count)
        self._bad_rows.row_count += batch.row_count
        while len(builder) < batch.row_count:
            self._feed.wait()
            builder.gather(self._rows)
            if len(builder) < batch.row_count and (fault := self._feed.pass_fault()):
                if not batch.slots:
                    raise fault.error
                slot = batch.slots[len(builder)]
                self._bad_rows.mend(fault, slot, lambda rows, _: builder.gather(rows))
        return builder.finish(self._reader.describe)

    def _use(self, rows: Rows, slot: Slot) -> Any:
        return self._processor(next(rows), slot)


def _stop(loader: Loader, pool: Pool) -> None:
    loader.close()
    pool.close()
