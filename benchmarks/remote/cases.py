"""The cases and targets of reading remote shards."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Metric,
    Quantity,
    Results,
    at_least,
    at_most,
    figure,
    ratio,
)
from benchmarks.harness.workloads import IMAGE
from benchmarks.harness.workspace import Workspace
from benchmarks.remote.server import LIMIT_REQUESTS, LIMIT_SECONDS
from benchmarks.remote.tools import Remote, Run

LOOP = "a request a row"
WHOLE_SHARDS = "whole shards"
LOCAL = "local shards"
UNCACHED = "no cache"
SAME_JOB = f"{ULTAR}, in the same job"
PEERS = {"webdataset": "webdataset", "LitData": "litdata", "Mosaic Streaming": "mosaic_streaming"}
DOWNLOADS = {f"{WHOLE_SHARDS}, {count} at once": count for count in (2, 4, 8)}


def _ultar(measure: Callable[[], Run], *, runs_once: bool = False) -> Contender:
    return Contender(ULTAR, lambda: measure().figures, runs_once=runs_once)


def _per_rows(metric: Metric, row_count: int) -> Quantity:
    return lambda r: row_count * r.figure(ULTAR, metric) / r.figure(ULTAR, Metric.ROWS)


def _share_of_downloads(results: Results) -> float:
    """Ultar is credited only with fields, and downloads with headers and padding too."""

    def bytes_per_second(name: str) -> float:
        sent_bytes = results.figure(name, Metric.BYTES_READ)
        delivered_bytes = sent_bytes / results.figure(name, Metric.AMPLIFICATION)
        return delivered_bytes / results.figure(name, Metric.SECONDS)

    return bytes_per_second(ULTAR) / max(map(bytes_per_second, DOWNLOADS))


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    """`io` chooses how files are read, so it has no part here."""
    for case in _cases(Remote(workspace.shards(IMAGE))):
        yield replace(case, compared_by=Metric.ROWS_PER_SECOND)


def _cases(remote: Remote) -> Iterator[Case]:
    yield Case(
        "remote/image/random-rows",
        "1% of remote rows, at random",
        [_ultar(remote.random_rows)],
        [
            at_most(1.2, "times their bytes sent", figure(Metric.AMPLIFICATION)),
            at_most(1, "request a row", _per_rows(Metric.PAYLOAD_REQUESTS, 1)),
        ],
        note="In one `take`.",
    )
    yield Case(
        "remote/image/neighbours",
        "8 MB of neighbouring remote rows",
        [_ultar(remote.neighbours)],
        [at_most(1, "request", figure(Metric.PAYLOAD_REQUESTS))],
        note="In one `take`.",
    )
    yield Case(
        "remote/image/limited",
        "a remote epoch under a rate limit",
        [_ultar(remote.limited_blocks, runs_once=True)],
        [
            at_most(1, "request of any kind per 50 rows", _per_rows(Metric.REQUESTS, 50)),
            at_most(0, "requests refused", figure(Metric.REFUSED_REQUESTS)),
        ],
        note=f'`shuffle="blocks", run_rows=128`, limited to {LIMIT_REQUESTS:,} '
        f"requests per {LIMIT_SECONDS} s.",
    )
    faster = ratio(Metric.ROWS_PER_SECOND, of=ULTAR, to=LOOP)
    downloads = [
        Contender(name, partial(remote.downloads, count), tool=WHOLE_SHARDS)
        for name, count in DOWNLOADS.items()
    ]
    peers = [
        Contender(
            f"{tool}, {count} workers", partial(remote.peer, name, count), is_peer=True, tool=tool
        )
        for tool, name in PEERS.items()
        for count in (0, 4)
    ]
    share = "times the bytes a second of downloading shards"
    yield Case(
        "remote/image/shuffled",
        "a remote epoch, shuffled",
        [
            _ultar(remote.shuffled),
            Contender(LOOP, remote.request_loop, is_peer=True, runs_once=True),
            *downloads,
        ],
        [
            at_least(10, f"times the rate of {LOOP}", faster),
            at_least(0.6, share, _share_of_downloads),
        ],
        note="With `max_concurrency` at 512. The downloads give bytes, not rows.",
    )
    yield Case(
        "remote/image/blocks",
        "a remote epoch, in blocks",
        [_ultar(remote.blocks), *downloads, *peers],
        [at_least(0.9, share, _share_of_downloads)],
        note="With `run_rows=8`. The peers shuffle shards, and rows within a few of them.",
    )
    yield Case(
        "remote/image/filling",
        "a first remote epoch, with `cache_dir`",
        [_ultar(remote.first_epoch), Contender(UNCACHED, lambda: remote.shuffled().figures)],
        [],
        note="Shuffled. Every member is written to the local disk.",
    )
    to_local = partial(ratio, Metric.ROWS_PER_SECOND, to=LOCAL)
    yield Case(
        "remote/image/cached",
        "a second remote epoch, with `cache_dir`",
        [
            _ultar(remote.second_epoch),
            Contender(SAME_JOB, remote.second_loop),
            Contender(LOCAL, remote.local),
        ],
        [
            at_most(0, "requests for payload", figure(Metric.PAYLOAD_REQUESTS)),
            at_least(0.8, f"times the rate of {LOCAL}", to_local(of=ULTAR)),
            at_least(0.8, f"times the rate of {LOCAL}, in the same job", to_local(of=SAME_JOB)),
        ],
        note="Shuffled, in a new process and another order. Both are in the page cache.",
    )
