"""What becomes of a row that cannot be read, decoded or transformed: an error, a gap or another."""

import itertools
from array import array
from collections.abc import Callable, Iterator
from typing import Any

from ultar_dataloader._core import Rows
from ultar_dataloader.errors import DecodeError, UltarError
from ultar_dataloader.stream.failures import Failure, Failures, Fault
from ultar_dataloader.stream.feed import Slot
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.stream.processing import Processor
from ultar_dataloader.util.log import logger
from ultar_dataloader.views.members import place_of_fault

Use = Callable[[Rows, Slot], Any]
"""It takes one row, and returns what it has made of it, or a `Fault`."""

_PLAN_ATTEMPTS_MAX = 100_000

_EARLY_ERRORS_MAX = 100
"""A rate says little of the first rows, among which this many may fail."""


class BadRows:
    def __init__(
        self, processor: Processor, options: Options, ordering: Ordering, failures: Failures
    ) -> None:
        self._processor = processor
        self._reader = processor.reader
        self._options = options
        self._ordering = ordering
        self._failures = failures
        self.error_count = 0
        self.row_count = 0
        """Those that the pass has come to, good or bad."""

    def mend(self, fault: Fault, slot: Slot, use: Use) -> list[Any]:
        """Return what takes the row's place, which may be nothing; or raise its error."""
        if fault.shard is None and self._may_forgive(fault):
            # A row may have failed only because it shared a read with a bad neighbour. Trying it
            # alone makes the outcome the same for every budget and world size.
            outcome = self._read_alone(slot, use)
            if not isinstance(outcome, Fault):
                return [outcome]
            fault = outcome
        self._forgive(fault, slot[1])
        return [] if self._options.skips else [self.substitute(slot, use)]

    def substitute(self, slot: Slot, use: Use) -> Any:
        position, row_number = slot
        for other in self._substitutes(row_number):
            outcome = self._read_alone((position, other), use)
            if not isinstance(outcome, Fault):
                return outcome
            self._forgive(outcome, other)
        raise UltarError("a row has failed, and no other fits its place in the plan; mend the data")

    def _read_alone(self, slot: Slot, use: Use) -> Any:
        loader = self._reader.borrow()
        self._reader.push(loader, array("Q", [slot[1]]))
        loader.advance()
        try:
            failure = loader.failure()
            return Fault(*failure) if failure else use(loader.rows, slot)
        finally:
            self._reader.give_back(loader)

    def _substitutes(self, row_number: int) -> Iterator[int]:
        """Other rows of the same source. They depend on the row and the seed alone."""
        import hashlib  # Like logging, it is slow to import, and only failures need it.

        sources = self._ordering.sources
        draws, plan = self._ordering.draws, self._options.plan
        source = next(x for x in sources if draws or row_number < x.first_row + x.order.row_count)
        row_count, row_index = source.order.row_count, row_number - source.first_row
        for attempt in range(_PLAN_ATTEMPTS_MAX) if plan else itertools.count():
            digest = hashlib.sha256(array("Q", [source.order.seed, row_index, attempt])).digest()
            distance = 1 + int.from_bytes(digest[:8], "little") % max(1, row_count - 1)
            other = source.first_row + (row_index + distance) % row_count
            if draws:
                (other,) = draws.rows(array("Q", [other]), range(1), source.order.seed)
            if not plan or (other != row_number and plan._may_replace(row_number, other)):
                yield other

    def _may_forgive(self, fault: Fault) -> bool:
        """Some errors are no fault of the row."""
        error = fault.error
        is_of_row = isinstance(error, Exception) and not isinstance(
            error, ImportError | MemoryError
        )
        return is_of_row and self._options.forgives

    def _forgive(self, fault: Fault, row_number: int) -> None:
        """Count, list and log the error, or raise it if the stream may not go on."""
        error, key = fault.error, fault.key
        name = (
            f"{key!r} (row {row_number})" if fault.shard is None else f"{key!r} of {fault.shard!r}"
        )
        if not self._may_forgive(fault):
            if fault.shard is not None and not isinstance(error, DecodeError):
                error.add_note(f"The sample is {name}.")
            raise error
        if limit := self._limit_reached():
            raise UltarError(
                f"more than {limit[1]} have failed, the last being {name}: {error}; mend the "
                f"data, or raise {limit[0]}"
            ) from error
        self.error_count += 1
        shard, field = fault.shard, fault.field
        if shard is None:
            i, row = self._reader.locate(row_number)
            shard, field = place_of_fault(self._processor.views[i], row, error)
        cause = f"{type(error).__name__}: {getattr(error, 'cause', '') or error}"
        self._failures.add(Failure(row=row_number, key=key, shard=shard, field=field, cause=cause))
        verb = "skipping" if self._options.skips else "replacing"
        logger().warning("%s %s (%d so far): %r", verb, name, self.error_count, error)

    def _limit_reached(self) -> tuple[str, str] | None:
        """The option that forbids another error, and what it allows."""
        count, rate = self._options.max_errors, self._options.max_error_rate
        if self.error_count == count:
            return "max_errors", f"max_errors={count} rows"
        if rate is None:
            return None
        early_count = min(_EARLY_ERRORS_MAX, rate * sum(x.row_count for x in self._reader.views))
        if self.error_count + 1 > max(early_count, rate * self.row_count):
            counts = f"{self.error_count + 1:,} of {self.row_count:,}"
            return "max_error_rate", f"max_error_rate={rate} of the rows ({counts})"
        return None
