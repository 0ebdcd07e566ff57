"""What happens to a row that cannot be read or transformed: an error, or another in its place."""

import itertools
from array import array
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ultar_dataloader._core import Rows
from ultar_dataloader.errors import UltarError
from ultar_dataloader.stream.options import Options, Transform
from ultar_dataloader.stream.ordering import Ordering
from ultar_dataloader.views.reader import RowReader

_Result = TypeVar("_Result")

_PLAN_ATTEMPTS_MAX = 100_000


class BadRows:
    """`use` takes one row from the `Rows` that it is given, and may raise `Rejected`."""

    def __init__(self, reader: RowReader, options: Options, ordering: Ordering) -> None:
        self._reader = reader
        self._options = options
        self._ordering = ordering
        self.error_count = 0

    def replace_unread(self, row_number: int, use: Callable[[Rows], _Result]) -> _Result:
        # A row may have failed only because it shared a read with a bad neighbour. Trying it alone
        # makes the outcome the same for every budget and world size.
        return self._first_good(itertools.chain([row_number], self._substitutes(row_number)), use)

    def replace_rejected(
        self, rejected: "Rejected", row_number: int, use: Callable[[Rows], _Result]
    ) -> _Result:
        self._forgive(rejected.error, rejected.name)
        return self._first_good(self._substitutes(row_number), use)

    def _first_good(self, row_numbers: Iterator[int], use: Callable[[Rows], _Result]) -> _Result:
        for row_number in row_numbers:
            loader = self._reader.borrow()
            self._reader.push(loader, array("Q", [row_number]))
            loader.advance()
            try:
                if failure := loader.failure():
                    self._forgive(failure[0], f"{failure[1]!r} (row {row_number})")
                    continue
                return use(loader.rows)
            except Rejected as rejected:
                self._forgive(rejected.error, rejected.name)
            finally:
                self._reader.give_back(loader)
        raise UltarError("a row has failed, and no other fits its place in the plan; mend the data")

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


class Rejected(Exception):
    """The transform has raised."""

    def __init__(self, error: Exception, name: str) -> None:
        self.error = error
        self.name = name


def transformed(sample: dict[str, Any], transform: Transform | None) -> Any:
    # The transform may change the sample before it fails.
    key, url = sample["__key__"], sample["__url__"]
    try:
        return transform(sample) if transform else sample
    except Exception as error:
        raise Rejected(_unless_stop(error), f"{key!r} of {url!r}") from None


def _unless_stop(error: Exception) -> Exception:
    """StopIteration would end the epoch in silence."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("the transform raised StopIteration")
    replacement.__cause__ = error
    return replacement
