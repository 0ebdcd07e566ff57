"""The cases and targets of the key index."""

import math
from collections.abc import Iterator

from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Metric,
    at_least,
    at_most,
    figure,
    peak_at_most,
    ratio,
)
from benchmarks.harness.workspace import Workspace
from benchmarks.keys.synthetic import Synthetic
from benchmarks.keys.tools import Peer, Ultar

SQLITE = "SQLite"
ROCKSDB = "RocksDB"
TENTH = "ultar, a tenth of the rows"
FIRST = "ultar, first lookups"
TRACED = "ultar, traced first lookups"

RATE = Metric.ROWS_PER_SECOND
SIZE_TARGETS = [
    peak_at_most(1_000),
    at_most(10, "bytes a key on disk", figure(Metric.INDEX_BYTES_PER_ROW)),
]


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    def ultar_on(*, shard_count: int, rows_per_shard: int) -> Ultar:
        shards = Synthetic(
            shard_count=math.ceil(shard_count * workspace.scale),
            rows_per_shard=rows_per_shard,
            scratch=workspace.scratch / "keys",
        )
        return Ultar(shards, io)

    ultar = ultar_on(shard_count=160, rows_per_shard=62_500)
    sqlite, rocksdb = Peer(ultar.shards, "sqlite3"), Peer(ultar.shards, "rocksdict")
    yield Case(
        "keys/build",
        "building an index of 10 million keys",
        [
            Contender(ULTAR, ultar.build),
            Contender(SQLITE, sqlite.build, is_peer=True, runs_once=True),
            Contender(ROCKSDB, rocksdb.build, is_peer=True),
        ],
        [
            at_least(bound, f"times as fast as {name}", ratio(RATE, of=ULTAR, to=name))
            for name, bound in {SQLITE: 20, ROCKSDB: 4}.items()
        ],
        note=f"{ultar.shards}. The peers start with the keys in memory.",
        release=ultar.shards.release,
    )
    yield Case(
        "keys/lookup",
        "looking up among 10 million keys",
        [
            Contender(ULTAR, ultar.warm_lookups),
            Contender(SQLITE, sqlite.warm_lookups, is_peer=True),
            Contender(FIRST, ultar.first_lookups),
            Contender(TRACED, ultar.traced_lookups, runs_once=True),
        ],
        [
            at_least(2, f"times as fast as {SQLITE}", ratio(RATE, of=ULTAR, to=SQLITE)),
            at_most(2, "reads a segment", figure(Metric.READS_PER_SEGMENT, name=TRACED)),
        ],
        note=f"One random key at a time, among {ultar.shards}.",
        compared_by=RATE,
        release=ultar.shards.release,
    )

    large = ultar_on(shard_count=4_000, rows_per_shard=61_000)
    tenth = ultar_on(shard_count=400, rows_per_shard=61_000)
    growth = at_most(1.5, "times a tenth's time a key", ratio(RATE, of=TENTH, to=ULTAR))

    def release_both() -> None:
        large.shards.release()
        tenth.shards.release()

    yield Case(
        "keys/scale",
        "building an index of 244 million keys",
        [Contender(ULTAR, large.build, runs_once=True), Contender(TENTH, tenth.build)],
        [*SIZE_TARGETS, growth],
        note=f"{large.shards}, and {tenth.shards}.",
        release=release_both,
    )

    billion = ultar_on(shard_count=16_000, rows_per_shard=62_500)
    yield Case(
        "keys/billion",
        "building an index of a billion keys",
        [Contender(ULTAR, billion.build, runs_once=True)],
        SIZE_TARGETS,
        note=f"{billion.shards}.",
        runs_only_by_name=True,
        release=billion.shards.release,
    )
