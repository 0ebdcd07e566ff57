"""`ultar.index`: what `ultar-index` does, from Python."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

from ultar_dataloader._arguments import Backend, PathLike, Paths, optional_folder, path_list, whole
from ultar_dataloader._core import IndexerRun, Outcome
from ultar_dataloader.errors import (
    DamagedIndexError,
    DamagedShardError,
    MissingIndexError,
    StaleIndexError,
    UltarError,
    UltarWarning,
)

_ERRORS: dict[int, type[UltarError]] = {
    Outcome.UNREADABLE: DamagedShardError,
    Outcome.DAMAGED_SHARD: DamagedShardError,
    Outcome.UNWRITABLE: UltarError,
    Outcome.MISSING_INDEX: MissingIndexError,
    Outcome.STALE_INDEX: StaleIndexError,
    Outcome.DAMAGED_INDEX: DamagedIndexError,
}

_LISTED_MAX = 5
"""One fault tends to affect every shard, so a message lists only the first few."""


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


def index(
    paths: Paths,
    *,
    out_dir: "PathLike | None" = None,
    force: bool = False,
    fmt: Literal["msgpack", "rows", "jsonl"] = "msgpack",
    group: Literal["key", "adjacent"] = "key",
    meta_rule: str | Sequence[str] = (),
    salvage: bool = False,
    keys: bool = False,
    part: tuple[int, int] | str | None = None,
    io: Backend = "auto",
    queue_depth: int = 64,
    skip_damaged: bool = False,
) -> list[Report]:
    """Index each shard whose index is not current, and return a report for each.

    `paths` is a shard, a folder, a pattern or a list of those. The options are those of
    `ultar-index`. If shards fail, the others are still indexed, and then the first failure is
    raised; with `skip_damaged` it is a warning, and its report says `failed`.
    """
    run = IndexerRun(
        path_list(paths),
        mode="force" if force else "update",
        out_dir=optional_folder("out_dir", out_dir),
        fmt=fmt,
        group=group,
        meta_rules=[meta_rule] if isinstance(meta_rule, str) else meta_rule,
        salvage=bool(salvage),
        keys=bool(keys),
        part=None if part is None else _parse_part(part),
        io=io,
        queue_depth=whole("queue_depth", queue_depth, most=2**32 - 1),
    )
    reports: list[Report] = [run.report(i) for i in range(len(run.outcomes))]
    warn_of(reports, stacklevel=3)
    failures = [pair for pair in zip(run.outcomes, reports, strict=True) if pair[1]["error"]]
    refuse_or_skip(failures, skip_damaged=skip_damaged, stacklevel=3)
    if run.keys_failure:
        raise run.keys_failure
    return reports


def warn_of(reports: Iterable[Report], *, stacklevel: int) -> None:
    """Pass the reports' warnings on, as one."""
    lines = [f"{report['path']!r}: {text}" for report in reports for text in report["warnings"]]
    if lines:
        warnings.warn(_abridge(lines), UltarWarning, stacklevel=stacklevel)


def refuse_or_skip(
    failures: Sequence[tuple[int, Report]], *, skip_damaged: bool, stacklevel: int
) -> None:
    """Raise for the failures, given with their outcomes; or only warn of damaged shards."""
    fatal = [x for x in failures if not skip_damaged or _ERRORS[x[0]] is not DamagedShardError]
    if fatal:
        error = _ERRORS[fatal[0][0]](_abridge([str(report["error"]) for _, report in fatal]))
        if isinstance(error, DamagedShardError):
            error.add_note("To go on without such shards, pass skip_damaged=True.")
        raise error
    if failures:
        listed = _abridge([str(report["error"]) for _, report in failures])
        warnings.warn(
            f"shards skipped: {len(failures)}\n{listed}", UltarWarning, stacklevel=stacklevel
        )


def _abridge(lines: Sequence[str]) -> str:
    more = len(lines) - _LISTED_MAX
    rest = [f"and {more} more, which `ultar-index` lists"] if more > 0 else []
    return "\n".join([*lines[:_LISTED_MAX], *rest])


def _parse_part(part: tuple[int, int] | str) -> tuple[int, int]:
    try:
        number, count = map(int, part.split("/")) if isinstance(part, str) else part
    except (TypeError, ValueError):
        raise ValueError(f"part must be (i, n) or 'i/n', not {part!r}") from None
    return whole("part", number, most=2**32 - 1), whole("part", count, most=2**32 - 1)
