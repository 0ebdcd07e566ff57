"""The cases and targets of reading."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.harness import storage
from benchmarks.harness.model import (
    MB,
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Results,
    Target,
    at_least,
    at_most,
    figure,
    peak_at_most,
    ratio,
)
from benchmarks.harness.storage import LINK
from benchmarks.harness.workloads import IMAGE, TEXT
from benchmarks.harness.workspace import Workspace
from benchmarks.reading import billion, fio, importing
from benchmarks.reading.fio import FIO
from benchmarks.reading.readers import (
    BARE_LOOP,
    CHECKED,
    COLUMNS,
    DALI,
    DALI_BATCHES,
    ENERGON,
    ITAR,
    LUA,
    STREAM,
    WEBDATASET,
    WIDS,
    Epoch,
    Reader,
)

LIMIT_SECONDS = 2
"""For readers whose whole epoch would take minutes."""
DEFAULT_BUDGET_BYTES = 256 << 20
SHUFFLE_NOTE = "webdataset and DALI only mix a buffer, and Energon runs of 100 rows."


def _contender(epoch: Epoch, reader: Reader, seconds_max: float = math.inf) -> Contender:
    return Contender(reader.name, partial(epoch.rate, reader, seconds_max))


def _peers(epoch: Epoch, *readers: Reader) -> list[Contender]:
    # They take far longer to open than to measure, so only the headline's rivals are repeated.
    repeated = (ITAR, DALI) if epoch.shuffle and epoch.on is not storage.cold else ()
    return [
        replace(_contender(epoch, r, LIMIT_SECONDS), is_peer=True, runs_once=r not in repeated)
        for r in readers
    ]


def _rate(bound: float, name: str) -> Target:
    quantity = ratio(Metric.ROWS_PER_SECOND, of=ULTAR, to=name)
    return at_least(bound, f"times the rate of {name}", quantity)


MEMORY_TARGETS = [
    peak_at_most(DEFAULT_BUDGET_BYTES / MB + 50, scope="reading"),
    # "Flat" leaves 5% for the allocator.
    at_most(1.05, "times the memory at half an epoch", figure(Metric.PEAK_GROWTH), scope="reading"),
]


def _warm_contenders(epoch: Epoch, *ours: Reader) -> list[Contender]:
    unbounded = [_contender(epoch, reader) for reader in (*ours, BARE_LOOP)]
    return unbounded + _peers(epoch, WEBDATASET, WIDS, ITAR, DALI, ENERGON)


def _warm_cases(workspace: Workspace, io: str | None) -> Iterator[Case]:
    for workload in (TEXT, IMAGE):
        prefix, title = f"read/{workload.name}/warm", f"reading `{workload.name}`, warm"
        in_order = Epoch(shards=workspace.shards(workload), on=storage.warm, shuffle=False, io=io)
        if workload is TEXT:
            # With two, a small row takes a fifth more CPU time.
            in_order = replace(in_order, dali_thread_count=1)
        shuffled = replace(in_order, shuffle=True)
        yield Case(
            f"{prefix}/in-order",
            f"{title}, in order",
            _warm_contenders(in_order, STREAM, LUA),
            [_rate(20, WEBDATASET.name)] if workload is TEXT else [],
        )
        yield Case(
            f"{prefix}/shuffled",
            f"{title}, shuffled",
            _warm_contenders(shuffled, STREAM),
            [],
            note=SHUFFLE_NOTE,
        )
        yield Case(
            f"{prefix}/memory",
            f"{title}, slow consumer",
            [Contender(ULTAR, partial(shuffled.memory, STREAM), runs_once=True)],
            MEMORY_TARGETS,
            note="A shuffled epoch, with a pause after the first row to fill the default budget.",
        )


def _columns(workspace: Workspace, io: str | None) -> Case:
    epoch = Epoch(shards=workspace.shards(TEXT), on=storage.warm, shuffle=False, io=io)
    # With rows this small, its second thread may cost more than it gives.
    dalis = [
        Contender(
            f"{DALI.name}, num_threads={count}",
            partial(
                replace(epoch, dali_thread_count=count).batch_rate, DALI_BATCHES, LIMIT_SECONDS
            ),
            is_peer=True,
            tool=DALI.name,
        )
        for count in (1, 2)
    ]

    def lead(results: Results) -> float:
        best = max(results.medians((each.name for each in dalis), Metric.ROWS_PER_SECOND))
        return results.figure(ULTAR, Metric.ROWS_PER_SECOND) / best

    return Case(
        "read/text/warm/columns",
        "reading `text`, warm, `columns=True`",
        [Contender(ULTAR, partial(epoch.batch_rate, COLUMNS)), *dalis],
        [at_least(10, "times the rate of DALI's batches", lead)],
        note="In order, and both consumed as batches.",
    )


def _checksums(workspace: Workspace, io: str | None) -> Case:
    epoch = Epoch(shards=workspace.shards(IMAGE), on=storage.warm, shuffle=True, io=io)
    share = ratio(Metric.ROWS_PER_SECOND, of=CHECKED.name, to=ULTAR)
    return Case(
        "read/image/warm/checksums",
        "reading `image`, warm, shuffled again",
        [_contender(epoch, STREAM), _contender(epoch, CHECKED)],
        [at_least(0.9, "times the rate without checksums", share)],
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

    def worst(results: Results) -> float:
        return max(results.figure(each.name, Metric.AMPLIFICATION) for each in contenders)

    return Case(
        "read/text/slow/amplification",
        'reading `text`, slow, `"blocks"`, on 8 to 64 ranks',
        contenders,
        [at_most(1.5, "times a rank's share read", worst)],
        note='The bytes that rank 0 reads with `shuffle="blocks"`, over its share of the shards.',
    )


def _image_storage_cases(workspace: Workspace, io: str | None) -> Iterator[Case]:
    shards = workspace.shards(IMAGE)

    def row_bytes() -> float:
        return shards.total_bytes / shards.workload.row_count

    for on in (storage.slow, storage.cold):
        epoch = Epoch(shards=shards, on=on, shuffle=True, io=io)
        contenders = [
            _contender(epoch, STREAM),
            # Like the epoch, it reads all of the shards once.
            fio.random_reads(shards, on, row_bytes=row_bytes, seconds_max=60),
            replace(_contender(epoch, BARE_LOOP, LIMIT_SECONDS), runs_once=True),
            *_peers(epoch, WEBDATASET, ITAR, DALI, ENERGON),
        ]
        targets = [_rate(0.9, FIO)]
        if on is storage.slow:
            contenders.append(storage.link(shards, Metric.ROWS_PER_SECOND))
            targets.append(_rate(0.8, LINK))
        yield Case(
            f"read/image/{on.__name__}/shuffled",
            f"reading `image`, {on.__name__}, shuffled",
            contenders,
            targets,
            note=f"{SHUFFLE_NOTE} wids is absent: opening a shard pulls it into the page cache.",
        )


def _slow_text_cases(workspace: Workspace, io: str | None) -> Iterator[Case]:
    text = Epoch(shards=workspace.shards(TEXT), on=storage.slow, shuffle=True, io=io)
    yield Case(
        "read/text/slow/shuffled",
        "reading `text`, slow, shuffled",
        [
            # Late in an epoch the page cache would serve the rows, which it never does for fio.
            _contender(text, STREAM, LIMIT_SECONDS),
            # One page is the least that a shuffled row can cost.
            fio.random_reads(
                text.shards, text.on, row_bytes=lambda: fio.PAGE_BYTES, seconds_max=LIMIT_SECONDS
            ),
            replace(_contender(text, BARE_LOOP, LIMIT_SECONDS), runs_once=True),
        ],
        [_rate(0.6, FIO)],
    )

    blocks = replace(text, shuffle="blocks")
    yield Case(
        "read/text/slow/blocks",
        'reading `text`, slow, `"blocks"`',
        [_contender(blocks, STREAM), storage.link(blocks.shards, Metric.ROWS_PER_SECOND)],
        [_rate(0.8, LINK)],
    )
    yield _amplification(blocks)


def _epoch_cases(workspace: Workspace, io: str | None) -> Iterator[Case]:
    yield from _warm_cases(workspace, io)
    yield _columns(workspace, io)
    yield _checksums(workspace, io)
    yield from _image_storage_cases(workspace, io)
    yield from _slow_text_cases(workspace, io)


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    for case in _epoch_cases(workspace, io):
        yield replace(case, compared_by=Metric.ROWS_PER_SECOND)
    yield billion.case(workspace)
    yield importing.case()
