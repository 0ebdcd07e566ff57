"""The cases and targets of scale. Their shards are hard links to a few real, warm ones."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks.harness import storage
from benchmarks.harness.links import link_many
from benchmarks.harness.model import (
    MB,
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    at_least,
    at_most,
    figure,
    peak_at_most,
    ratio,
)
from benchmarks.harness.processes import Command, find_program, measure_probe, run
from benchmarks.harness.workloads import BILLION_SEED, IMAGE
from benchmarks.harness.workspace import Workspace, emptied
from benchmarks.remote.server import serving

RATE = Metric.ROWS_PER_SECOND


def _probe(name: str, under: Command = (), **arguments: object) -> Figures:
    return measure_probe(f"scale.probes.{name}", under=under, **arguments)


class _Rows:
    """A hundred million rows in 10,000 shards."""

    def __init__(self, workspace: Workspace) -> None:
        self._seeds = workspace.shards(BILLION_SEED)
        self._root = self._seeds.scratch / "scale"
        self.scaled: Callable[[int], int] = lambda count: math.ceil(count * workspace.scale)
        self.shard_count = self.scaled(10_000)

    @cached_property
    def folder(self) -> Path:
        return link_many(self._seeds, self.shard_count, emptied(self._root) / "large")

    @cached_property
    def with_deletion(self) -> list[Path]:
        """A commit would hash every shard, so the deletion is in a small folder beside the rest."""
        small = link_many(self._seeds, 1, self.folder.with_name("small"))
        program = find_program("ultar-dataloader")
        key = run([program, "ls", small]).split()[0]
        run([program, "delete", small, key])
        return [self.folder, small]

    def first(self, count: int) -> list[Path]:
        return [self.folder / f"{number:06d}.tar" for number in range(self.scaled(count))]

    def braces(self, count: int) -> str:
        return f"{{000000..{self.scaled(count) - 1:06d}}}.tar"

    def remotely(self, name: str, path: str, **arguments: object) -> Figures:
        cache = ["env", f"XDG_CACHE_HOME={emptied(self.folder.with_name('cache'))}"]
        with serving(self.folder) as server:
            figures = _probe(name, cache, paths=server.url + path, **arguments)
        return figures | {Metric.REQUESTS: server.request_count}

    def release(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        for name in ("folder", "with_deletion"):
            vars(self).pop(name, None)


def _way(words: str) -> str:
    return f"{ULTAR}, {words}"


def _opening_cases(rows: _Rows) -> Iterator[Case]:
    yield Case(
        "scale/deletion",
        "opening 100 million rows after one deletion",
        [Contender(ULTAR, lambda: _probe("opening", paths=rows.with_deletion))],
        [peak_at_most(60), at_most(1, "MB of pickle", figure(Metric.PICKLE_BYTES, unit=MB))],
    )
    ways: dict[str, Callable[[], Any]] = {
        ULTAR: lambda: rows.folder,
        _way("by braces"): lambda: rows.folder / rows.braces(10_000),
        _way("by a glob"): lambda: rows.folder / "*.tar",
    }
    opened = lambda paths: _probe("opening", paths=paths())  # noqa: E731
    yield Case(
        "scale/patterns",
        "opening 10,000 shards",
        [Contender(name, partial(opened, paths)) for name, paths in ways.items()],
        [
            at_most(1.5, f"times the folder's time,{name.partition(',')[2]}", growth)
            for name in list(ways)[1:]
            for growth in [ratio(Metric.SECONDS, of=name, to=ULTAR)]
        ],
    )
    yield Case(
        "scale/remote-pattern",
        "opening 300 remote shards by braces",
        [Contender(ULTAR, lambda: rows.remotely("opening", rows.braces(300)))],
        [at_most(20, "requests", figure(Metric.REQUESTS))],
    )


def _reading_cases(rows: _Rows) -> Iterator[Case]:
    def shuffled(count: int) -> Figures:
        return _probe("shuffled", paths=rows.folder, row_count=rows.scaled(count))

    def remote() -> Figures:
        count = rows.scaled(400_000)
        figures = rows.remotely("shuffled", "", row_count=count)
        return figures | {Metric.READS_PER_ROW: figures[Metric.REQUESTS] / count}

    yield Case(
        "scale/shuffled",
        "shuffled rows among 100 million",
        [
            Contender(ULTAR, partial(shuffled, 3_000_000)),
            Contender(_way("the first 100,000"), partial(shuffled, 100_000)),
            Contender(_way("remote"), remote, runs_once=True),
        ],
        [
            at_most(1.3, "reads a row", figure(Metric.READS_PER_ROW)),
            at_most(1.3, "requests a row", figure(Metric.READS_PER_ROW, name=_way("remote"))),
        ],
        note="The first 3 million rows of an epoch, or 400,000 remote ones.",
    )

    def busy(idle: bool) -> Figures:
        paths = rows.folder / rows.braces(2_000)
        return _probe("beside_idle", busy=paths, idle=rows.folder if idle else None)

    beside = _way("beside an idle dataset")
    yield Case(
        "scale/idle",
        "shuffled rows of 2,000 shards",
        [Contender(ULTAR, partial(busy, False)), Contender(beside, partial(busy, True))],
        [at_least(0.9, "times that rate beside an idle dataset", ratio(RATE, of=beside, to=ULTAR))],
    )

    def single(thread_count: int) -> Figures:
        paths, count = rows.first(50), rows.scaled(300_000)
        return _probe("single_rows", paths=paths, thread_count=thread_count, row_count=count)

    many = _way("on 32 threads")
    yield Case(
        "scale/threads",
        "`dataset[i]`",
        [Contender(ULTAR, partial(single, 1)), Contender(many, partial(single, 32))],
        [
            at_least(1, "times one thread's rate, on 32", ratio(RATE, of=many, to=ULTAR)),
            at_most(64, "threads of Ultar's", figure(Metric.THREADS, name=many)),
        ],
    )

    def mixed(shard_count: int, *, apart: bool) -> Figures:
        paths = rows.first(shard_count)
        groups = [[path] for path in paths] if apart else [paths]
        return _probe("mixed", groups=groups, row_count=rows.scaled(1_000_000))

    mix, tenth = _way("as a mix of 1,000 datasets"), _way("a tenth of them, as a mix")
    yield Case(
        "scale/mix",
        "shuffled rows of 1,000 shards",
        [
            Contender(ULTAR, partial(mixed, 1_000, apart=False)),
            Contender(mix, partial(mixed, 1_000, apart=True)),
            Contender(tenth, partial(mixed, 100, apart=True)),
        ],
        [
            at_most(1.5, "times the CPU, as a mix", ratio(Metric.CPU_SECONDS, of=mix, to=ULTAR)),
            at_most(12.5, "times a tenth's time to make", ratio(Metric.SECONDS, of=mix, to=tenth)),
        ],
    )


def _crowded(workspace: Workspace) -> Case:
    shards = workspace.shards(IMAGE)
    share_bytes = 256 * MB

    def measure() -> Figures:
        rank_count = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // share_bytes
        under = ["env", f"LOCAL_WORLD_SIZE={rank_count}"]
        return storage.slow(shards, lambda source: _probe("slow_consumer", under, paths=source))

    return Case(
        "scale/ranks",
        "one of so many ranks that each has 256 MB",
        [Contender(ULTAR, measure, runs_once=True)],
        [peak_at_most(share_bytes / 2 / MB)],
        note="`image`, slow, with a pause after the first row to fill the default budget.",
        compared_by=Metric.PEAK_BYTES,
    )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    rows = _Rows(workspace)
    release = rows.release
    yield from (replace(case, release=release) for case in _opening_cases(rows))
    yield from (replace(x, compared_by=RATE, release=release) for x in _reading_cases(rows))
    yield _crowded(workspace)
