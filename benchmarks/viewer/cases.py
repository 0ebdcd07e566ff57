"""The cases and targets of the viewer and the mount."""

import math
import shutil
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks.harness.links import link_many
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    at_least,
    at_most,
    figure,
    ratio,
)
from benchmarks.harness.workloads import BILLION_SEED, IMAGE, TEXT
from benchmarks.harness.workspace import Workspace
from benchmarks.reading.billion import SHARD_COUNT
from benchmarks.viewer import filters, mounts, pages
from benchmarks.viewer.mounts import RATARMOUNT


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    """The commands have no choice of `io`."""
    yield from _page_cases(workspace)
    yield from _filter_cases(workspace)
    tools = (ULTAR, RATARMOUNT)
    for workload in (IMAGE, TEXT):
        shards = workspace.shards(workload)
        yield Case(
            f"viewer/mount/{workload.name}/ready",
            f"mounting cold tars of `{workload.name}`",
            [
                Contender(ULTAR, partial(mounts.ready, ULTAR, shards)),
                Contender(
                    RATARMOUNT,
                    partial(mounts.ready, RATARMOUNT, shards),
                    is_peer=True,
                    runs_once=workload is TEXT,
                ),
            ],
            [
                at_least(
                    1, "times as fast as ratarmount", ratio(Metric.SECONDS, of=RATARMOUNT, to=ULTAR)
                )
            ],
            note="Without indexes, up to the first file's bytes.",
        )
        faster = ratio(Metric.ROWS_PER_SECOND, of=ULTAR, to=RATARMOUNT)
        yield Case(
            f"viewer/mount/{workload.name}/random",
            f"random files of mounted `{workload.name}`",
            [
                Contender(x, partial(mounts.random_files, x, shards), is_peer=x != ULTAR)
                for x in tools
            ],
            [at_least(1, "times the rate of ratarmount", faster)],
            note="A file counts as a row. The shards are warm, and the mount is new.",
            compared_by=Metric.ROWS_PER_SECOND,
        )


def _page_cases(workspace: Workspace) -> Iterator[Case]:
    seeds = workspace.shards(BILLION_SEED)
    shard_count = math.ceil(SHARD_COUNT * workspace.scale)
    row_count = shard_count * seeds.workload.rows_per_shard

    @cache
    def linked() -> Path:
        return link_many(seeds, shard_count, seeds.scratch / "viewed")

    def release() -> None:
        shutil.rmtree(seeds.scratch / "viewed", ignore_errors=True)

    yield Case(
        "viewer/first-page",
        "the viewer's first page of a billion rows",
        [Contender(ULTAR, lambda: pages.first_page(linked()))],
        [at_most(2, "seconds from the start", figure(Metric.SECONDS))],
        release=release,
    )
    yield Case(
        "viewer/slowest-page",
        "the slowest of eight other pages",
        [Contender(ULTAR, lambda: pages.slowest_page(linked(), row_count))],
        [at_most(200, "ms", figure(Metric.SECONDS, unit=0.001))],
        note="The memory is that after 100 more pages of random rows.",
        release=release,
    )


def _filter_cases(workspace: Workspace) -> Iterator[Case]:
    shard_count = math.ceil(filters.SHARD_COUNT * workspace.scale)
    folder = workspace.scratch / "filtered"
    written = cache(partial(filters.write, folder, shard_count))
    release = partial(shutil.rmtree, folder, ignore_errors=True)

    def count(kind: str) -> Figures:
        parameters, passing_count = filters.FILTERS[kind]
        return pages.filter_count(written(), parameters, passing_count * shard_count)

    yield Case(
        "viewer/filter/first-page",
        "the viewer's first page of ten million rows",
        [Contender(ULTAR, lambda: pages.first_page(written()))],
        [at_most(1, "second from the start", figure(Metric.SECONDS))],
        release=release,
    )
    for kind in filters.FILTERS:
        yield Case(
            f"viewer/filter/{kind}",
            f"a filter's count on ten million rows, by {kind}",
            [Contender(ULTAR, partial(count, kind))],
            [at_most(1, "second", figure(Metric.SECONDS))],
            note="The viewer is new, and has not read the column.",
            release=release,
        )
