"""What has become of each shard in a run of the indexer, and the warnings and errors for that."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

from ultar_dataloader._core import Outcome, ShardFailure
from ultar_dataloader.errors import (
    DamagedIndexError,
    DamagedShardError,
    MissingIndexError,
    StaleIndexError,
    UltarError,
    UltarWarning,
    UnavailableError,
)
from ultar_dataloader.util.wording import abridged, counted, listed

_ERRORS: dict[int, type[UltarError]] = {
    Outcome.UNREADABLE: DamagedShardError,
    Outcome.DAMAGED_SHARD: DamagedShardError,
    Outcome.UNWRITABLE: UltarError,
    Outcome.UNAVAILABLE: UnavailableError,
    Outcome.MISSING_INDEX: MissingIndexError,
    Outcome.STALE_INDEX: StaleIndexError,
    Outcome.DAMAGED_INDEX: DamagedIndexError,
}

_LINES_MAX = 5


class Report(TypedDict):
    """What became of one shard: the object that `ultar-index --json` prints."""

    path: str
    index: str
    status: Literal["indexed", "current", "failed"]
    rows: int
    bytes: int
    bytes_read: int
    io: str
    warnings: list[str]
    notices: list[str]
    skipped: dict[str, int]
    error: str | None


def warn_of(reports: Iterable[Report], others: Iterable[str], *, stacklevel: int) -> None:
    """Pass the reports' warnings on, as one, after the others."""
    own = [f"{report['path']!r}: {text}" for report in reports for text in report["warnings"]]
    if lines := [*others, *own]:
        warnings.warn(_first_few(lines), UltarWarning, stacklevel=stacklevel)


def warn_of_cut(paths: Sequence[bytes], *, stacklevel: int) -> None:
    if paths:
        warnings.warn(
            f"{counted(len(paths), 'shard')} may be cut short, with no end marker or with "
            f"megabytes of zeros: {listed(map(os.fsdecode, paths), most=_LINES_MAX)}; fetch each "
            "again, or accept it as it is with `ultar-index --force --salvage`",
            UltarWarning,
            stacklevel=stacklevel,
        )


def refuse(failures: Sequence[ShardFailure], *, could_skip: bool = False) -> None:
    """Raise for all the failures, if there are any. The error's fields are those of the first."""
    if not failures:
        return
    outcome, problem = failures[0]
    error = problem.as_error(_ERRORS[outcome], _first_few(list(map(_message, failures))))
    if could_skip and isinstance(error, DamagedShardError):
        error.add_note("To go on without such shards, pass skip_damaged=True.")
    elif outcome == Outcome.UNWRITABLE:
        error.add_note("--out-dir is out_dir= for `index`, and index_dir= for a `Dataset`.")
    raise error


def refuse_or_skip(
    failures: Sequence[ShardFailure],
    *,
    skip_damaged: bool,
    has_others: bool = True,
    stacklevel: int,
) -> None:
    """The same, but with `skip_damaged` only warn of damaged shards."""
    fatal = [x for x in failures if not skip_damaged or _ERRORS[x.outcome] is not DamagedShardError]
    refuse(fatal, could_skip=has_others)
    if failures:
        causes = _first_few(list(map(_message, failures)))
        if not has_others:
            message = f"every shard is damaged, so none is left to read:\n{causes}"
            raise failures[0].problem.as_error(DamagedShardError, message)
        message = f"shards skipped: {len(failures)}\n{causes}"
        warnings.warn(message, UltarWarning, stacklevel=stacklevel)


def _message(failure: ShardFailure) -> str:
    """A path that cannot be opened may be in one of webdataset's own spellings."""
    message, path = failure.problem.message, failure.problem.path
    if failure.outcome == Outcome.UNREADABLE and path.startswith("pipe:"):
        return f"{message}. A pipe has no random access: give the shard's own path or URL"
    if failure.outcome == Outcome.UNREADABLE and "::" in path:
        return f"{message}. '::' does not separate shards: give them as a list"
    return message


def _first_few(lines: Sequence[str]) -> str:
    shown = abridged(lines, most=_LINES_MAX)
    return "\n".join(shown) + (", which `ultar-index` lists" if len(lines) > _LINES_MAX else "")
