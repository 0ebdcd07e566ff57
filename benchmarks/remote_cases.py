"""The cases and targets of reading remote shards."""

from collections.abc import Callable, Iterator
from functools import partial

from .model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Quantity,
    Results,
    UnavailableError,
    at_least,
    at_most,
    figure,
    ratio,
)
from .remote_server import LIMIT_REQUESTS, LIMIT_SECONDS
from .remote_tools import Remote, Run
from .workloads import IMAGE
from .workspace import Workspace

LOOP = "a request a row"
DOWNLOADS = {f"whole shards, {count} at once": count for count in (2, 4, 8)}


class _Counted:
    """Ultar as a contender that keeps the server's counts, for targets to judge the worst run."""

    def __init__(self, measure: Callable[[], Run], *, runs_once: bool = False) -> None:
        self._runs: list[Run] = []

        def figures() -> Figures:
            self._runs.append(measure())
            return self._runs[-1].figures

        self.contender = Contender(ULTAR, figures, runs_once=runs_once)

    def most(self, count: Callable[[Run], float]) -> Quantity:
        def quantity(results: Results) -> float:
            if ULTAR not in results.runs:
                raise UnavailableError(f"no requests for {ULTAR}")
            return max(map(count, self._runs))

        return quantity


def _payload_requests(run: Run) -> float:
    return run.server.payload_request_count


def _share_of_downloads(remote: Remote, results: Results) -> float:
    """Ultar is credited only with fields, and downloads with headers and padding too."""
    seconds = results.figure(ULTAR, Metric.SECONDS)
    best_seconds = min(results.figure(name, Metric.SECONDS) for name in DOWNLOADS)
    field_bytes = remote.shards.expected_tally(whole_rows=False).byte_count
    return (field_bytes / seconds) / (remote.shards.total_bytes / best_seconds)


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    """`io` chooses how files are read, so it has no part here."""
    remote = Remote(workspace.shards(IMAGE))

    ours = _Counted(remote.random_rows)
    yield Case(
        "remote/image/random-rows",
        [ours.contender],
        [
            at_most(1.2, "bytes sent / those of the rows", figure(Metric.AMPLIFICATION)),
            at_most(1, "requests a row", ours.most(lambda r: _payload_requests(r) / r.row_count)),
        ],
        note="1% of the rows in one `take`.",
    )

    ours = _Counted(remote.neighbours)
    yield Case(
        "remote/image/neighbours",
        [ours.contender],
        [at_most(1, "requests", ours.most(_payload_requests))],
        note="8 MB of neighbouring rows in one `take`.",
    )

    ours = _Counted(remote.limited_blocks)
    per_50_rows = ours.most(lambda run: 50 * run.server.request_count / run.row_count)
    yield Case(
        "remote/image/limited",
        [ours.contender],
        [
            at_most(1, "requests of any kind per 50 rows", per_50_rows),
            at_most(0, "requests refused", ours.most(lambda run: run.server.refused_count)),
        ],
        note=f'An epoch with `shuffle="blocks", run_rows=128`, limited to {LIMIT_REQUESTS:,} '
        f"requests per {LIMIT_SECONDS} s.",
    )

    yield Case(
        "remote/image/shuffled",
        [
            Contender(ULTAR, lambda: remote.shuffled().figures),
            Contender(LOOP, remote.request_loop, is_peer=True),
            *(
                Contender(name, partial(remote.downloads, count), is_peer=True)
                for name, count in DOWNLOADS.items()
            ),
        ],
        [
            at_least(
                10,
                f"rate of {ULTAR} / that of {LOOP}",
                ratio(Metric.ROWS_PER_SECOND, of=ULTAR, to=LOOP),
            ),
            at_least(
                0.8,
                f"bytes a second of {ULTAR} / those of the best downloads",
                partial(_share_of_downloads, remote),
            ),
        ],
        note="An epoch with `shuffle=True`. The downloads give bytes, not rows.",
    )

    ours = _Counted(remote.second_epoch, runs_once=True)
    yield Case(
        "remote/image/cached",
        [ours.contender],
        [at_most(0, "requests for payload", ours.most(_payload_requests))],
        note="A second shuffled epoch with `cache_dir`, in a new process and another order.",
    )
