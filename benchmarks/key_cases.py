"""The cases and targets of the key index."""

import math
from collections.abc import Iterator

from .key_tools import Peer, Ultar
from .model import ULTAR, Case, Contender, Metric, at_least, at_most, figure, peak_at_most, ratio
from .synthetic import Synthetic
from .workspace import Workspace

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
        [
            Contender(ULTAR, ultar.build),
            Contender(SQLITE, sqlite.build, is_peer=True),
            Contender(ROCKSDB, rocksdb.build, is_peer=True),
        ],
        [
            at_least(bound, f"times faster than {name}", ratio(RATE, of=ULTAR, to=name))
            for name, bound in {SQLITE: 20, ROCKSDB: 4}.items()
        ],
        note=f"{ultar.shards}. The peers start with the keys in memory.",
    )
    yield Case(
        "keys/lookup",
        [
            Contender(ULTAR, ultar.warm_lookups),
            Contender(SQLITE, sqlite.warm_lookups, is_peer=True),
            Contender(FIRST, ultar.first_lookups),
            Contender(TRACED, ultar.traced_lookups, runs_once=True),
        ],
        [
            at_least(2, f"times faster than {SQLITE}", ratio(RATE, of=ULTAR, to=SQLITE)),
            at_most(2, "reads a segment", figure(Metric.READS_PER_SEGMENT, name=TRACED)),
        ],
        note=f"One random key at a time, among {ultar.shards}.",
    )

    large = ultar_on(shard_count=4_000, rows_per_shard=61_000)
    tenth = ultar_on(shard_count=400, rows_per_shard=61_000)
    growth = at_most(1.5, "time a key / that at a tenth", ratio(RATE, of=TENTH, to=ULTAR))
    yield Case(
        "keys/scale",
        [Contender(ULTAR, large.build), Contender(TENTH, tenth.build)],
        [*SIZE_TARGETS, growth],
        note=f"{large.shards}, and {tenth.shards}.",
    )

    billion = ultar_on(shard_count=16_000, rows_per_shard=62_500)
    yield Case(
        "keys/billion",
        [Contender(ULTAR, billion.build, runs_once=True)],
        SIZE_TARGETS,
        note=f"{billion.shards}.",
        runs_only_by_name=True,
    )
