"""What is known of rows that have failed."""

import errno
import sys
from dataclasses import dataclass
from typing import Self

from ultar_dataloader.errors import DataError, Skip, UnavailableError

_COUNT_MAX = 100_000
"""A job that runs for weeks must not fill its memory with them. All are logged and counted."""

_OUTAGE_ERRNOS = {errno.EIO, errno.EREMOTEIO, errno.ESTALE, errno.ENODEV, errno.EKEYEXPIRED}
_OUTAGE_ERRNOS |= {errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN}
_OUTAGE_ERRNOS |= {errno.ENETUNREACH, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC}
_OUTAGE_ERRNOS |= {errno.EDQUOT}


def outage_behind(error: BaseException) -> BaseException | None:
    """The failure of a server, a disk or the machine that has led to an error, if there is one.

    A transform that raises `Skip` has judged its own files and servers, but not the dataset's.
    """
    is_judged = isinstance(error, Skip)
    # A loop that tries again within an `except` block gives every error that context.
    seen = {id(sys.exception())} - {id(error)}
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        if isinstance(link, UnavailableError) or (isinstance(link, DataError) and link._errno):
            return link
        # FFmpeg gives such numbers for damaged payloads, but in classes of PyAV's.
        if isinstance(link, OSError) and type(link).__module__ == "builtins" and not is_judged:
            is_lost = isinstance(link, ConnectionError | TimeoutError)
            if is_lost or link.errno in _OUTAGE_ERRNOS:
                return link
        seen.add(id(link))
        link = link.__cause__ or link.__context__
    return None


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
