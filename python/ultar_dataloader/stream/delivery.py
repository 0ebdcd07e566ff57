"""One pass over a stream: turns a feed's rows into samples or batches."""

import itertools
from collections.abc import Iterator
from typing import Any

from ultar_dataloader._core import Rows
from ultar_dataloader.stream.bad_rows import BadRows, Rejected, transformed
from ultar_dataloader.stream.feed import Feed, Slot
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.views.columns import ColumnBuilder
from ultar_dataloader.views.reader import RowReader


class Delivery:
    """After an exception it must be closed; `step_count` still says how far it came."""

    def __init__(self, reader: RowReader, options: Options, ordering: Ordering, feed: Feed) -> None:
        self._reader = reader
        self._options = options
        self.bad_rows = BadRows(reader, options, ordering)
        self._feed = feed
        self.loader = self._feed.loader
        self.loader.offers_destinations = not options.columns
        self._rows = self.loader.rows
        # Such rows go from the engine to the user with no Python in between.
        self._is_plain = not (
            options.batch_size or options.transform or options.replaces or options.plan
        )
        self._step_count = 0

    @property
    def step_count(self) -> int:
        """The rows or batches that have been handed out."""
        return self._rows.delivered if self._is_plain else self._step_count

    def next_steps(self) -> Iterator[Any] | None:
        """Return the next one or more steps, or None after the last."""
        if self._is_plain:
            if not self._feed.has_rows():
                return None
            self._feed.wait()
            if failure := self.loader.failure():
                raise failure[0]
            return self._rows

        options = self._options
        if not (sizes := self._feed.next_step(options.batch_size or 1)):
            return None
        step = list(map(self._gathered, sizes))
        self._step_count += 1
        if options.plan:
            return iter((step,) if options.batch_size else step)
        return iter(step if options.batch_size else step[0])

    def _gathered(self, row_count: int) -> Any:
        slots = self._feed.take_slots(row_count) if self._feed.has_slots else []
        return (self._columns if self._options.columns else self._samples)(row_count, slots)

    def _samples(self, row_count: int, slots: list[Slot]) -> list[Any]:
        samples: list[Any] = []
        while len(samples) < row_count:
            self._feed.wait()
            if self._options.transform is None:
                samples += itertools.islice(self._rows, row_count - len(samples))
            elif (sample := next(self._rows, None)) is not None:
                samples.append(self._transformed(sample, slots[len(samples)]))
                continue
            if len(samples) < row_count and self._passes_failure():
                _, row_number = slots[len(samples)]
                samples.append(self.bad_rows.replace_unread(row_number, self._use_sample))
        return samples

    def _columns(self, row_count: int, slots: list[Slot]) -> dict[str, Any]:
        builder = ColumnBuilder(row_count)
        while len(builder) < row_count:
            self._feed.wait()
            builder.gather(self._rows)
            if len(builder) < row_count and self._passes_failure():
                _, row_number = slots[len(builder)]
                self.bad_rows.replace_unread(row_number, builder.gather)
        return builder.finish(self._reader.describe)

    def _passes_failure(self) -> bool:
        """If the next row could not be read, move past it so that it is replaced, or raise."""
        if not (failure := self.loader.failure()):
            return False
        if not self._options.replaces:
            raise failure[0]
        self._rows.index += 1
        self._rows.delivered += 1
        return True

    def _transformed(self, sample: dict[str, Any], slot: Slot) -> Any:
        try:
            return transformed(sample, self._options.transform)
        except Rejected as error:
            rejected = error
        # Outside the handler, so that the user's error is not chained to ours.
        return self.bad_rows.replace_rejected(rejected, slot[1], self._use_sample)

    def _use_sample(self, rows: Rows) -> Any:
        return transformed(next(rows), self._options.transform)
