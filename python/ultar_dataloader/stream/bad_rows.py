"""What becomes of a row that cannot be read, decoded or transformed: an error, a gap or another."""

from array import array
from collections.abc import Callable, Iterator
from typing import Any

from ultar_dataloader._core import Rows
from ultar_dataloader.errors import DecodeError, Skip, UltarError
from ultar_dataloader.order.segment import Segment
from ultar_dataloader.stream.failures import Failure, Failures, Fault, outage_behind
from ultar_dataloader.stream.feed import Slot
from ultar_dataloader.stream.options import Options
from ultar_dataloader.stream.processor import Processor
from ultar_dataloader.util.log import logger
from ultar_dataloader.views.members import place_of_fault

Use = Callable[[Rows, Slot, bool], Any]
"""It takes one row, and whether that is a repeat. It returns what it has made, or a `Fault`."""

_ATTEMPTS_MAX = 100_000

_EARLY_ERRORS_MAX = 100
"""A rate says little of the first rows, among which this many may fail."""

_OUTAGE_NOTE = (
    "on_error does not apply, as the row itself may be good. The stream stays before it, and goes "
    "on when it is read again."
)


class BadRows:
    def __init__(
        self, processor: Processor, options: Options, segment: Segment, failures: Failures
    ) -> None:
        self._processor, self._reader = processor, processor.reader
        self._options, self._segment, self._failures = options, segment, failures
        # A batch that has lost a row would be left out whole, and on one rank alone.
        self._keeps_batches_full = options.drop_last and not (
            segment.arrangement.options.plan and options.batch_size
        )
        self.error_count = 0
        self.row_count = 0
        """Those that the run has come to, good or bad."""

    def mend(self, fault: Fault, slot: Slot, use: Use, is_repeat: bool) -> list[Any]:
        """Return what takes the row's place, which may be nothing; or raise its error."""
        if fault.shard is None and self._may_forgive(fault):
            # A row may have failed only because it shared a read with a bad neighbour. Trying it
            # alone makes the outcome the same for every budget and world size.
            outcome = self._read_alone(slot, use, is_repeat)
            if not isinstance(outcome, Fault):
                return [outcome]
            fault = outcome
        self._forgive(fault, slot[1])
        replaces = self._options.on_error == "replace" and not isinstance(fault.error, Skip)
        return self.substitute(slot, use) if replaces or self._keeps_batches_full else []

    def substitute(self, slot: Slot, use: Use, *, is_alone: bool = False) -> list[Any]:
        """Another row, or none if none fits its place in a plan. Any fits a group of its own."""
        (position, row), plan = slot, None if is_alone else self._segment.arrangement.options.plan
        today = self._segment.today_of(row) if plan else row
        for other in self._substitutes(row):
            if plan and (other == row or not plan.may_replace(today, other)):
                continue
            outcome = self._read_alone((position, other), use, True)
            if not isinstance(outcome, Fault):
                return [outcome]
            self._forgive(outcome, other)
        if plan:
            return []
        raise UltarError(
            f"{_ATTEMPTS_MAX:,} rows in a row were skipped in the search for one to fill a step; "
            'leave them out with select, or give uneven="keep" without drop_last'
        )

    def _read_alone(self, slot: Slot, use: Use, is_repeat: bool) -> Any:
        loader = self._reader.borrow()
        self._reader.push(loader, array("Q", [slot[1]]))
        loader.advance()
        try:
            failure = loader.failure()
            return Fault(*failure) if failure else use(loader.rows, slot, is_repeat)
        finally:
            self._reader.give_back(loader)

    def _substitutes(self, row: int) -> Iterator[int]:
        """Other rows of the same source. They depend on the row and the seed alone."""
        import hashlib  # Like logging, it is slow to import, and only failures need it.

        order, first_row, *_ = self._segment.blend.strands[self._segment.source_of(row)]
        (count, seed, *_), own = order.permutation, row - first_row
        for attempt in range(_ATTEMPTS_MAX):
            digest = hashlib.sha256(array("Q", [seed, own, attempt])).digest()
            distance = 1 + int.from_bytes(digest[:8], "little") % max(1, count - 1)
            yield first_row + order.row_in((own + distance) % count)

    def _may_forgive(self, fault: Fault) -> bool:
        """Some errors are no fault of the row."""
        error = fault.error
        is_of_row = isinstance(error, Exception) and not isinstance(
            error, ImportError | MemoryError
        )
        return is_of_row and self._options.forgives and not outage_behind(error)

    def _forgive(self, fault: Fault, row_number: int) -> None:
        """Count, list and log the error, or raise it if the stream may not go on."""
        error, key = fault.error, fault.key
        if outage := outage_behind(error):
            # A decoder's error would blame the sample, and `Skip` would drop it.
            error = outage if isinstance(error, DecodeError | Skip) else error
        elif isinstance(error, Skip):
            return
        name = (
            f"{key!r} (row {row_number})" if fault.shard is None else f"{key!r} of {fault.shard!r}"
        )
        if not self._may_forgive(fault):
            if fault.shard is not None and not isinstance(error, DecodeError):
                error.add_note(f"The sample is {name}.")
            if outage and self._options.forgives:
                error.add_note(_OUTAGE_NOTE)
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
        verb = "skipping" if self._options.on_error == "skip" else "replacing"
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
