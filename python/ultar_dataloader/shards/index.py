"""`ultar.index`: what `ultar-index` does, from Python."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Unpack

from ultar_dataloader._core import IndexerRun, IndexShape, KeyRule, OnWait, Outcome, RunOptions
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.reports import Report, refuse_or_skip, warn_of
from ultar_dataloader.storage.settings import RemoteArguments
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import Backend, PathLike, Paths, whole

if TYPE_CHECKING:
    from concurrent.futures import Executor


def index(
    paths: Paths,
    *,
    out_dir: "PathLike | None" = None,
    force: bool = False,
    fmt: Literal["msgpack", "rows", "jsonl"] = "msgpack",
    key_rule: KeyRule | None = None,
    group: Literal["key", "adjacent"] | None = None,
    meta_rule: str | Sequence[str] | None = None,
    salvage: bool | None = None,
    checksums: bool | None = None,
    keys: bool = False,
    part: tuple[int, int] | str | None = None,
    io: Backend = "auto",
    queue_depth: int = 64,
    skip_damaged: bool = False,
    executor: "Executor | None" = None,
    **remote: Unpack[RemoteArguments],
) -> list[Report]:
    """Index each shard whose index is not current, and return a report for each.

    `paths` is a shard, a folder, a pattern or a list of those, as paths or URLs. The options are
    those of `ultar-index`, and for URLs those of `Dataset`. An `executor` spreads the shards over
    its workers, and the manifest and the key index are then built here.

    An index keeps its `key_rule`, `group`, `meta_rule`, `salvage` and `checksums`, unless they are
    given. So `meta_rule=()` drops the metadata, and `checksums=False` the checksums.

    If shards fail, the others are still indexed, and then the first failure is
    raised; with `skip_damaged` it is a warning, and its report says `failed`.
    """
    rules = (meta_rule,) if isinstance(meta_rule, str) else meta_rule
    options = RunOptions(
        mode="force" if force else "update",
        io=io,
        shape=IndexShape(
            fmt, group, None if rules is None else tuple(rules), salvage, checksums, key_rule
        ),
        keys=bool(keys),
        part=None if part is None else parse_part(part),
        queue_depth=whole("queue_depth", queue_depth, most=2**32 - 1),
    )
    inputs = Inputs.of(paths, out_dir, Storage(**remote), name="out_dir")
    run = run_indexer(inputs, options, executor)
    reports: list[Report] = [run.report(i) for i in range(len(run.outcomes))]
    warn_of(reports, run.warnings, stacklevel=3)
    refuse_or_skip(run.failures(), skip_damaged=skip_damaged, stacklevel=3)
    if run.keys_failure:
        raise run.keys_failure
    return reports


def run_indexer(
    inputs: Inputs,
    options: RunOptions,
    executor: "Executor | None" = None,
    on_wait: OnWait = lambda finished, total: None,
) -> IndexerRun:
    """Indexes that a store will not take go to the user's cache, where a `Dataset` finds them."""
    if executor is not None:
        from ultar_dataloader.shards.index_tasks import delegate

        own = options._replace(keys=False, part=None, keeps_manifests=True)
        return inputs.run(options, delegate=functools.partial(delegate, executor, inputs, own))
    if not inputs.storage.has_urls or inputs.index_dir is not None:
        return inputs.run(options, on_wait=on_wait)
    spare = Inputs(inputs.paths, None, inputs.storage.narrowed([]))

    def watch(finished: int, total: int) -> None:
        on_wait(finished, total)
        if inputs.storage.service().was_denied:
            raise _DeniedError

    try:
        run = inputs.run(options, on_wait=watch)
        if Outcome.UNWRITABLE in run.outcomes or run.keys_failure:
            watch(len(run.outcomes), len(run.outcomes))
    except _DeniedError:
        run = spare.run(spare.in_cache(options), on_wait=on_wait)
    return run


class _DeniedError(Exception):
    """Ends a run, which would otherwise scan every shard in vain."""


def parse_part(part: tuple[int, int] | str) -> tuple[int, int]:
    try:
        number, count = map(int, part.split("/")) if isinstance(part, str) else part
    except (TypeError, ValueError):
        raise ValueError(f"part must be (i, n) or 'i/n', not {part!r}") from None
    return whole("part", number, most=2**32 - 1), whole("part", count, most=2**32 - 1)
