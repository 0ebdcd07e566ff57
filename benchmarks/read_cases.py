"""The cases and targets of reading."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from . import billion, fio, storage
from .fio import FIO
from .model import (
    MB,
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Target,
    at_least,
    at_most,
    figure,
    peak_at_most,
    ratio,
)
from .readers import BARE_LOOP, DALI, ENERGON, ITAR, LUA, STREAM, WEBDATASET, WIDS, Epoch, Reader
from .storage import LINK
from .workloads import IMAGE, TEXT
from .workspace import Workspace

LIMIT_SECONDS = 2
"""For readers whose whole epoch would take minutes."""
DEFAULT_BUDGET_BYTES = 256 << 20
SHUFFLE_NOTE = "webdataset and DALI only mix a buffer, and Energon runs of 100 rows."


def _contender(epoch: Epoch, reader: Reader, seconds_max: float = math.inf) -> Contender:
    return Contender(reader.name, partial(epoch.rate, reader, seconds_max))


def _peers(epoch: Epoch, *readers: Reader) -> list[Contender]:
    return [
        # Those two take far longer to open than to measure, and no target depends on them.
        replace(_contender(epoch, r, LIMIT_SECONDS), is_peer=True, runs_once=r in (WIDS, ENERGON))
        for r in readers
    ]


def _rate(bound: float, name: str, *, of: str = ULTAR) -> Target:
    label = f"rate of {of} / that of {name}"
    return at_least(bound, label, ratio(Metric.ROWS_PER_SECOND, of=of, to=name))


LUA_TARGET = _rate(0.7, ULTAR, of=LUA.name)
IN_ORDER_TARGETS = {
    TEXT: [_rate(2, BARE_LOOP.name), _rate(20, WEBDATASET.name), LUA_TARGET],
    IMAGE: [_rate(1, BARE_LOOP.name), LUA_TARGET],
}
SHUFFLED_TARGETS = {TEXT: [_rate(1.2, BARE_LOOP.name)], IMAGE: [_rate(1, BARE_LOOP.name)]}
MEMORY_TARGETS = [
    peak_at_most(DEFAULT_BUDGET_BYTES / MB + 50),
    # "Flat" leaves 5% for the allocator.
    at_most(1.05, "peak memory at the end / at half", figure(Metric.PEAK_GROWTH)),
]


def _warm_contenders(epoch: Epoch, *ours: Reader) -> list[Contender]:
    unbounded = [_contender(epoch, reader) for reader in (*ours, BARE_LOOP)]
    return unbounded + _peers(epoch, WEBDATASET, WIDS, ITAR, DALI, ENERGON)


def _warm_cases(workspace: Workspace, io: str | None) -> Iterator[Case]:
    for workload in (TEXT, IMAGE):
        prefix = f"read/{workload.name}/warm"
        in_order = Epoch(shards=workspace.shards(workload), on=storage.warm, shuffle=False, io=io)
        shuffled = replace(in_order, shuffle=True)
        yield Case(
            f"{prefix}/in-order",
            _warm_contenders(in_order, STREAM, LUA),
            IN_ORDER_TARGETS[workload],
        )
        yield Case(
            f"{prefix}/shuffled",
            _warm_contenders(shuffled, STREAM),
            SHUFFLED_TARGETS[workload],
            note=SHUFFLE_NOTE,
        )
        yield Case(
            f"{prefix}/memory",
            [Contender(ULTAR, partial(shuffled.memory, STREAM), runs_once=True)],
            MEMORY_TARGETS,
            note="A shuffled epoch, with a pause after the first row to fill the default budget.",
        )


def _amplification(blocks: Epoch) -> Case:
    def contender(world_size: int, worker_count: int) -> Contender:
        epoch = replace(blocks, world_size=world_size, worker_count=worker_count)

        def measure() -> Figures:
            bytes_read = epoch.rate(STREAM)[Metric.BYTES_READ]
            share_bytes = epoch.shards.total_bytes / world_size
            return {Metric.BYTES_READ: bytes_read, Metric.AMPLIFICATION: bytes_read / share_bytes}

        workers = f" of {worker_count} workers" if worker_count else ""
        # The order is seeded, so another run would read the same rows.
        return Contender(f"{world_size} ranks{workers}", measure, runs_once=True)

    contenders = [contender(ranks, workers) for workers in (0, 4) for ranks in (8, 24, 64)]
    return Case(
        "read/text/slow/amplification",
        contenders,
        [
            at_most(1.5, f"amplification at {c.name}", figure(Metric.AMPLIFICATION, name=c.name))
            for c in contenders
        ],
        note='The bytes that rank 0 reads with `shuffle="blocks"`, over its share of the shards.',
    )


def _slow_cases(workspace: Workspace, io: str | None) -> Iterator[Case]:
    image = Epoch(shards=workspace.shards(IMAGE), on=storage.slow, shuffle=True, io=io)
    yield Case(
        "read/image/slow/shuffled",
        [
            _contender(image, STREAM),
            storage.link(image.shards, Metric.ROWS_PER_SECOND),
            _contender(image, BARE_LOOP, LIMIT_SECONDS),
            *_peers(image, WEBDATASET, ITAR, DALI, ENERGON),
        ],
        [_rate(0.8, LINK)],
        note=f"{SHUFFLE_NOTE} wids is absent: opening a shard pulls it into the page cache.",
    )

    text = replace(image, shards=workspace.shards(TEXT))
    yield Case(
        "read/text/slow/shuffled",
        [
            # Late in an epoch the page cache would serve the rows, which it never does for fio.
            _contender(text, STREAM, LIMIT_SECONDS),
            fio.random_reads(text.shards, seconds=LIMIT_SECONDS),
            _contender(text, BARE_LOOP, LIMIT_SECONDS),
        ],
        [_rate(0.6, FIO)],
    )

    blocks = replace(text, shuffle="blocks")
    yield Case(
        "read/text/slow/blocks",
        [_contender(blocks, STREAM), storage.link(blocks.shards, Metric.ROWS_PER_SECOND)],
        [_rate(0.7, LINK)],
    )
    yield _amplification(blocks)


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    yield from _warm_cases(workspace, io)
    yield from _slow_cases(workspace, io)
    yield billion.case(workspace)
