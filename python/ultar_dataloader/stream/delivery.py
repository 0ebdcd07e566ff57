"""One pass over a stream: turns a feed's rows into samples or batches, and replaces bad ones."""

import itertools
from array import array
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ultar_dataloader._core import Rows
from ultar_dataloader._rack import Rack
from ultar_dataloader.errors import UltarError
from ultar_dataloader.stream.columns import ColumnBuilder
from ultar_dataloader.stream.feed import Feed
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.ordering import Ordering

_Result = TypeVar("_Result")


class Delivery:
    """After an exception it must be closed; `step_count` still says how far it came."""

    def __init__(self, rack: Rack, options: Options, ordering: Ordering, feed: Feed) -> None:
        self._rack = rack
        self._options = options
        self._ordering = ordering
        self._feed = feed
        self.loader = self._feed.loader
        self.loader.offers_homes = not options.columns
        self._rows = self.loader.rows
        # Such rows go from the engine to the user with no Python in between.
        self._is_plain = not (options.batch_size or options.transform or options.replaces)
        self._step_count = 0
        self.error_count = 0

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

        row_count = self._feed.batch_rows(self._options.batch_size or 1)
        if not row_count:
            return None
        step = self._columns(row_count) if self._options.columns else self._samples(row_count)
        self._step_count += 1
        return iter((step,) if self._options.batch_size else step)

    def _samples(self, row_count: int) -> list[Any]:
        samples: list[Any] = []
        while len(samples) < row_count:
            self._feed.wait()
            if self._options.transform is None:
                samples += itertools.islice(self._rows, row_count - len(samples))
            elif (sample := next(self._rows, None)) is not None:
                samples.append(self._transform_or_replace(sample))
                continue
            if len(samples) < row_count and (failure := self.loader.failure()):
                samples.append(self._replace_unread(failure[0], self._use_sample))
        return samples

    def _columns(self, row_count: int) -> dict[str, Any]:
        builder = ColumnBuilder(row_count)
        while not builder.is_full:
            self._feed.wait()
            builder.gather(self._rows)
            if not builder.is_full and (failure := self.loader.failure()):
                self._replace_unread(failure[0], builder.gather)
        return builder.finish(self._rack.describe)

    def _transform_or_replace(self, sample: dict[str, Any]) -> Any:
        try:
            return self._transform(sample)
        except _Rejected as rejected:
            error, name = rejected.error, rejected.name
        # Outside the handler, so that the user's error is not chained to ours.
        self._forgive(error, name)
        row_number = self._feed.row_number(self._rows.delivered - 1)
        return self._first_good(self._substitutes(row_number), self._use_sample)

    def _replace_unread(self, error: Exception, use: Callable[[Rows], _Result]) -> _Result:
        if not self._options.replaces:
            raise error
        row_number = self._feed.row_number(self._rows.delivered)
        self._rows.index += 1
        self._rows.delivered += 1
        # A row may have failed only because it shared a read with a bad neighbour. Trying it alone
        # makes the outcome the same for every budget and world size.
        return self._first_good(itertools.chain([row_number], self._substitutes(row_number)), use)

    def _first_good(self, row_numbers: Iterator[int], use: Callable[[Rows], _Result]) -> _Result:
        for row_number in row_numbers:
            loader = self._rack.borrow()
            loader.push(self._rack.requests(array("Q", [row_number])))
            loader.advance()
            try:
                if failure := loader.failure():
                    self._forgive(failure[0], f"{failure[1]!r} (row {row_number})")
                    continue
                return use(loader.rows)
            except _Rejected as rejected:
                self._forgive(rejected.error, rejected.name)
            finally:
                self._rack.give_back(loader)
        raise AssertionError("substitutes never run out")

    def _use_sample(self, rows: Rows) -> Any:
        return self._transform(next(rows))

    def _transform(self, sample: dict[str, Any]) -> Any:
        # The transform may change the sample before it fails.
        key, url = sample["__key__"], sample["__url__"]
        try:
            return self._options.transform(sample) if self._options.transform else sample
        except Exception as error:
            raise _Rejected(_unless_stop(error), f"{key!r} of {url!r}") from None

    def _substitutes(self, row_number: int) -> Iterator[int]:
        """Other rows of the same source. They depend on the row and the seed alone."""
        import hashlib  # Like logging, it is slow to import, and only failures need it.

        sources = self._ordering.sources
        source = next(x for x in sources if row_number < x.first_row + x.order.row_count)
        row_count, row_index = source.order.row_count, row_number - source.first_row
        for attempt in itertools.count():
            digest = hashlib.sha256(array("Q", [source.order.seed, row_index, attempt])).digest()
            distance = 1 + int.from_bytes(digest[:8], "little") % max(1, row_count - 1)
            yield source.first_row + (row_index + distance) % row_count

    def _forgive(self, error: Exception, name: str) -> None:
        """Count and log the error, or raise it if the stream may not replace another row."""
        import logging

        if not self._options.replaces or isinstance(error, MemoryError):
            error.add_note(f"The sample is {name}.")
            raise error
        if self.error_count == self._options.max_errors:
            raise UltarError(
                f"more than max_errors={self._options.max_errors} rows have failed, the last being "
                f"{name}: {error}; mend the data, or raise max_errors"
            ) from error
        self.error_count += 1
        log = logging.getLogger("ultar_dataloader")
        log.warning("replacing %s (%d so far): %r", name, self.error_count, error)


class _Rejected(Exception):
    """The transform has raised."""

    def __init__(self, error: Exception, name: str) -> None:
        self.error = error
        self.name = name


def _unless_stop(error: Exception) -> Exception:
    """StopIteration would end the epoch in silence."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("the transform raised StopIteration")
    replacement.__cause__ = error
    return replacement
