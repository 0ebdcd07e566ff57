"""The cases and targets of plans, on `text` with log-normal lengths."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import storage
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Results,
    at_most,
    figure,
)
from benchmarks.harness.processes import measure_probe
from benchmarks.harness.workloads import TEXT
from benchmarks.harness.workspace import Workspace, link_shards
from benchmarks.plans import peers

UNPLANNED = "no plan"
_WASTE = {
    "Bins": (1, "padding"),
    "Padded": (5, "padding"),
    "Buckets": (2, "of rows in short batches"),
}


def _planning_percent(results: Results) -> float:
    return (
        100 * results.figure(ULTAR, Metric.CPU_SECONDS) / results.figure(UNPLANNED, Metric.SECONDS)
    )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    yield peers.case(workspace)
    shards = workspace.shards(TEXT)

    def measure(kind: str, world_size: int) -> Figures:
        folder = shards.derived("deriving", lambda x: link_shards(source=shards.folder, links=x))
        probe = partial(
            measure_probe, "plans.probes.epoch", folder=folder, kind=kind, world_size=world_size
        )
        return storage.warm(shards, lambda _: probe())

    for kind, world_size in [*((kind, 1) for kind in _WASTE), ("Bins", 64)]:
        bound, words = _WASTE[kind]
        yield Case(
            f"plans/{kind.lower()}/{world_size}",
            f"`{kind}` of `text`" + (f", on one of {world_size} ranks" if world_size > 1 else ""),
            [
                Contender(name, partial(measure, x, world_size))
                for name, x in ((ULTAR, kind), (UNPLANNED, ""))
            ],
            [
                at_most(bound, f"percent {words}", figure(Metric.PERCENT_WASTED)),
                at_most(5, "percent of the rank's reading, to plan", _planning_percent),
            ],
            compared_by=Metric.ROWS_PER_SECOND,
        )
