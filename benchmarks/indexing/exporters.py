"""Index shards and export them for Energon, and check the export against the listing."""

import sqlite3
import struct
from contextlib import closing
from pathlib import Path

from benchmarks.harness.listing import listed_rows
from benchmarks.harness.model import ULTAR, Figures, MeasurementError, Metric
from benchmarks.harness.processes import Command, find_program, run_timed
from benchmarks.harness.workspace import Shards, link_shards
from benchmarks.indexing.indexers import Indexer, Job, energon_index_size


def to_energon(shards: Shards, *, with_sqlite: bool, io: str | None) -> Indexer:
    def index(job: Job) -> Figures:
        link_shards(source=job.source, links=job.out)
        export: Command = [job.program, "export", job.out, "--to", "energon", "--split", "1,0,0"]
        commands: list[Command] = [
            [find_program("ultar-index"), job.out, "--quiet", *(["--io", io] if io else [])],
            [*export, *(["--sqlite"] if with_sqlite else [])],
        ]
        first, second = (run_timed([command]).figures for command in commands)
        figures = {metric: max(first[metric], second[metric]) for metric in first}
        figures[Metric.SECONDS] = first[Metric.SECONDS] + second[Metric.SECONDS]
        _check(shards, job.out, with_sqlite=with_sqlite)
        return figures | energon_index_size(job)

    return Indexer(f"{ULTAR}, `--sqlite`" if with_sqlite else ULTAR, "ultar-dataloader", index)


def _check(shards: Shards, out: Path, *, with_sqlite: bool) -> None:
    samples = []
    for shard_index, shard in enumerate(shards.paths):
        rows = list(listed_rows(shard, shards.listing, len(shards.workload.fields)))
        last = rows[-1][-1]
        offsets = [row[0].header_offset for row in rows]
        offsets.append(last.payload_offset + last.payload_bytes + -last.payload_bytes % 512)
        path = out / f"{shard.name}.idx"
        if not path.exists() or path.read_bytes() != struct.pack(f"<{len(offsets)}Q", *offsets):
            raise MeasurementError(f"{path} does not hold the offsets of its shard's rows")
        samples += [(row[0].name.partition(".")[0], shard_index, i) for i, row in enumerate(rows)]
    if with_sqlite:
        member_count = len(samples) * len(shards.workload.fields)
        _check_sqlite(out / ".nv-meta/index.sqlite", samples, member_count=member_count)


def _check_sqlite(path: Path, samples: list[tuple[str, int, int]], *, member_count: int) -> None:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            found = database.execute(
                "SELECT sample_key, tar_file_id, sample_index FROM samples ORDER BY 2, 3"
            ).fetchall()
            (part_count,) = database.execute("SELECT count(*) FROM sample_parts").fetchone()
    except sqlite3.Error as error:
        raise MeasurementError(f"{path}: {error}") from error
    if found != samples or part_count != member_count:
        raise MeasurementError(f"{path} does not hold the rows and members of the shards")
