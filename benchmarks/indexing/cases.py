"""The cases and targets of indexing and of exporting indexes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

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
from benchmarks.harness.processes import find_program
from benchmarks.harness.storage import LINK, Storage
from benchmarks.harness.workloads import IMAGE, LARGE_SHARD, MANY_SHARDS, NFS, STANDARD, TEXT, VIDEO
from benchmarks.harness.workspace import Shards, Workspace
from benchmarks.indexing import exporters, indexers
from benchmarks.indexing.indexers import (
    CAT,
    ENERGON_PREPARE,
    GNU_TAR,
    GNU_TAR_TUNED,
    WDS2IDX,
    Indexer,
)

TARS = (GNU_TAR, GNU_TAR_TUNED)
BEST_SLOW_TAR = {TEXT: GNU_TAR_TUNED, IMAGE: GNU_TAR_TUNED, VIDEO: GNU_TAR}
"""The other setting takes 1.7 to 9 times as long on the simulated link."""
PEAK_MEGABYTES = 10
PEAK = peak_at_most(PEAK_MEGABYTES, scope="indexing")


def _contender(indexer: Indexer, shards: Shards, on: Storage, *, once: bool = False) -> Contender:
    def measure() -> Figures:
        # A missing peer should cost no warming or mounting.
        find_program(indexer.program_name)
        # The peers' readers find these indexes afterwards, which saves building them twice.
        return shards.rebuild(
            indexer.program_name,
            lambda out: on(
                shards, lambda source: indexer.index(indexer.job(shards, source=source, out=out))
            ),
        )

    is_peer = not indexer.name.startswith(ULTAR) and indexer is not CAT
    tool = GNU_TAR.name if indexer in TARS else ""
    return Contender(indexer.name, measure, is_peer=is_peer, runs_once=once, tool=tool)


def _within(bound: float, name: str) -> Target:
    return at_most(bound, f"times the time of {name}", ratio(Metric.SECONDS, of=ULTAR, to=name))


def _faster(bound: float, name: str) -> Target:
    return at_least(bound, f"times as fast as {name}", ratio(Metric.SECONDS, of=name, to=ULTAR))


def _lead_over(results: Results, *others: Indexer) -> float:
    fastest = min(results.medians((other.name for other in others), Metric.SECONDS))
    return fastest / results.figure(ULTAR, Metric.SECONDS)


def _faster_than_tar(bound: float) -> Target:
    return at_least(bound, "times as fast as GNU tar at its best", lambda r: _lead_over(r, *TARS))


def _reads_at_most(percent: float) -> Target:
    share = ratio(Metric.BYTES_READ, of=ULTAR, to=LINK)
    return at_most(percent, "percent of the bytes read", lambda results: 100 * share(results))


TEXT_WARM_TARGETS = [
    _within(1.8, CAT.name),
    _faster_than_tar(3),
    at_most(32, "index bytes a row", figure(Metric.INDEX_BYTES_PER_ROW)),
]
SLOW_TARGETS = {
    TEXT: [_within(1.25, LINK)],
    IMAGE: [_faster(2, LINK), _faster_than_tar(15), _reads_at_most(20)],
    VIDEO: [_faster(8, LINK), _faster_than_tar(15), _reads_at_most(5)],
}
COLD = "indexing on a cold disk"
COLD_TARGETS = [
    at_least(0.9, "times the rate of cat", lambda r: _lead_over(r, CAT), scope=COLD),
    replace(_faster_than_tar(1), scope=COLD),
]


def _large_shard(ultar: Indexer, shards: Shards) -> Case:
    def peak_over_allowance(results: Results) -> float:
        index_bytes_per_row = results.figure(ULTAR, Metric.INDEX_BYTES_PER_ROW)
        bytes_per_row = index_bytes_per_row + 32 * len(shards.workload.fields)
        allowance = PEAK_MEGABYTES * MB + bytes_per_row * shards.workload.row_count
        return results.figure(ULTAR, Metric.PEAK_BYTES) / allowance

    label = f"times the memory of {PEAK_MEGABYTES} MB + the index + 32 bytes a member"
    return Case(
        "index/large-shard",
        f"indexing one shard of {shards.workload.row_count:,} rows",
        [_contender(ultar, shards, storage.warm)],
        [at_most(1, label, peak_over_allowance)],
    )


def _nfs(ultar: Indexer, shards: Shards) -> Case:
    return Case(
        "index/nfs",
        "indexing 32 shards of 1.4 GB of images, slow",
        [_contender(ultar, shards, storage.slow), storage.link(shards, Metric.SECONDS)],
        [_faster(2, LINK), peak_at_most(PEAK_MEGABYTES)],
        note="GNU tar is absent: it would take longer than the link.",
    )


def _export(shards: Shards, prepare: Contender, *, io: str | None) -> Case:
    plain = exporters.to_energon(shards, with_sqlite=False, io=io)
    full = exporters.to_energon(shards, with_sqlite=True, io=io)
    label = f"times as fast as {ENERGON_PREPARE.name}, with `--sqlite`"
    return Case(
        "export/energon",
        "indexing `text` and exporting it to Energon",
        [*(_contender(each, shards, storage.warm) for each in (plain, full)), prepare],
        [
            _faster(100, ENERGON_PREPARE.name),
            at_least(10, label, ratio(Metric.SECONDS, of=ENERGON_PREPARE.name, to=full.name)),
        ],
        note=f"`ultar-index`, then `ultar-dataloader export`, on {shards.workload.name}.",
    )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    ultar = indexers.ultar(io=io)
    prepare = _contender(ENERGON_PREPARE, workspace.shards(TEXT), storage.warm, once=True)
    # It takes over a minute, so one run serves both of its cases.
    prepare = replace(prepare, measure=cache(prepare.measure))
    for name, workload in STANDARD.items():
        shards = workspace.shards(workload)

        warm = [_contender(each, shards, storage.warm) for each in (ultar, CAT)]
        warm_targets = [PEAK]
        if workload is TEXT:
            warm += [_contender(tar, shards, storage.warm) for tar in TARS]
            warm += [_contender(WDS2IDX, shards, storage.warm, once=True), prepare]
            warm_targets = [*TEXT_WARM_TARGETS, PEAK]
        yield Case(f"index/{name}/warm", f"indexing `{name}`, warm", warm, warm_targets)

        slow = [
            _contender(ultar, shards, storage.slow),
            storage.link(shards, Metric.SECONDS),
        ]
        for tar in TARS:
            contender = _contender(tar, shards, storage.slow, once=True)
            slow.append(replace(contender, is_optional=tar is not BEST_SLOW_TAR[workload]))
        yield Case(
            f"index/{name}/slow", f"indexing `{name}`, slow", slow, [*SLOW_TARGETS[workload], PEAK]
        )

        cold = [_contender(each, shards, storage.cold) for each in (ultar, CAT, *TARS)]
        yield Case(f"index/{name}/cold", f"indexing `{name}`, cold", cold, [*COLD_TARGETS, PEAK])

    yield _nfs(ultar, workspace.shards(NFS))
    many = workspace.shards(MANY_SHARDS)
    yield Case(
        "index/many-shards",
        f"indexing {many.workload.shard_count:,} small shards, `ulimit -n 256`",
        [_contender(indexers.ultar(io=io, open_files_max=256), many, storage.warm)],
        [PEAK],
    )
    yield _large_shard(ultar, workspace.shards(LARGE_SHARD))
    yield _export(workspace.shards(TEXT), prepare, io=io)
