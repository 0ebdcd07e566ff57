"""What is known of rows that have failed."""

from dataclasses import dataclass
from typing import Self

_COUNT_MAX = 100_000
"""A job that runs for weeks must not fill its memory with them. All are logged and counted."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A row that a stream has left out or replaced.

    Attributes:
        row: Its number in the dataset. In a mix, rows are numbered through the datasets.
        key: Empty if not even its index could be read.
        shard: The path of its shard.
        field: None if the fault is not of one field, as when the transform has raised.
        cause: The error's type and text.
    """

    row: int
    key: str
    shard: str
    field: str | None
    cause: str


@dataclass
class Fault:
    """It stands in the place of a sample, until the stream comes to it and decides."""

    error: BaseException
    key: str = ""
    shard: str | None = None
    """None if the row could not be read."""
    field: str | None = None


class Failures:
    """Each row is listed once, however many epochs meet it."""

    def __init__(self) -> None:
        self.listed: list[Failure] = []
        self._rows: set[int] = set()

    def add(self, *failures: Failure) -> Self:
        for failure in failures:
            if failure.row not in self._rows and len(self.listed) < _COUNT_MAX:
                self._rows.add(failure.row)
                self.listed.append(failure)
        return self
