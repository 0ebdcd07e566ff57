"""Run each indexer, and each baseline that passes over the shards, at its best settings."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.listing import shards_in
from benchmarks.harness.model import ULTAR, Figures, MeasurementError, Metric
from benchmarks.harness.processes import PROCESS_COUNT, Command, find_program, run_timed
from benchmarks.harness.workspace import Shards, link_shards


@dataclass(frozen=True, kw_only=True)
class Job:
    program: str
    source: Path
    out: Path
    """An empty folder for whatever the indexer writes."""
    row_count: int


@dataclass(frozen=True)
class Indexer:
    name: str
    program_name: str
    index: Callable[[Job], Figures]

    def job(self, shards: Shards, *, source: Path, out: Path) -> Job:
        program = find_program(self.program_name)
        return Job(program=program, source=source, out=out, row_count=shards.workload.row_count)

    def build(self, shards: Shards, out: Path) -> None:
        """Index for a reader's sake rather than for the clock."""
        self.index(self.job(shards, source=shards.folder, out=out))


def ultar(*, io: str | None, open_files_max: int | None = None) -> Indexer:
    def index(job: Job) -> Figures:
        command: Command = [job.program, job.source, "--out-dir", job.out, "--force", "--quiet"]
        command = [*command, "--json", *(["--io", io] if io else [])]
        if open_files_max is not None:
            command = ["sh", "-c", f'ulimit -n {open_files_max} && exec "$@"', "sh", *command]
        timed = run_timed([command], keep_output=True)
        reports = [json.loads(line) for line in timed.output.splitlines()]
        bytes_read = sum(report["bytes_read"] for report in reports)
        size = _index_size(job, rows_found=sum(report["rows"] for report in reports))
        return timed.figures | size | {Metric.BYTES_READ: bytes_read}

    return Indexer(ULTAR, "ultar-index", index)


def _on_each_shard(*options: str) -> Callable[[Job], Figures]:
    def index(job: Job) -> Figures:
        commands: list[Command] = [[job.program, *options, s] for s in shards_in(job.source)]
        return run_timed(commands).figures

    return index


def dali_index_paths(*, source: Path, out: Path) -> dict[Path, Path]:
    return {shard: out / f"{shard.name}.idx" for shard in shards_in(source)}


def _wds2idx(job: Job) -> Figures:
    indexes = dali_index_paths(source=job.source, out=job.out)
    timed = run_timed([[job.program, shard, index] for shard, index in indexes.items()])
    # An index has one line of heading, then one for each row.
    rows_found = sum(index.read_bytes().count(b"\n") - 1 for index in indexes.values())
    return timed.figures | _index_size(job, rows_found=rows_found)


def _energon_prepare(job: Job) -> Figures:
    link_shards(source=job.source, links=job.out)
    options = ["--non-interactive", "--no-progress", f"--num-workers={PROCESS_COUNT}"]
    options += ["--split-ratio=1,0,0", "--sample-type=CrudeWebdataset"]
    timed = run_timed([[job.program, "prepare", job.out, *options]])
    return timed.figures | energon_index_size(job)


def energon_index_size(job: Job) -> Figures:
    counts = json.loads((job.out / ".nv-meta/.info.json").read_text())["shard_counts"]
    return _index_size(job, rows_found=sum(counts.values()))


def _index_size(job: Job, *, rows_found: int) -> Figures:
    if rows_found != job.row_count:
        raise MeasurementError(f"indexed {rows_found} rows of {job.row_count} in {job.source}")
    written = [path for path in job.out.rglob("*") if path.is_file() and not path.is_symlink()]
    return {Metric.INDEX_BYTES_PER_ROW: sum(p.stat().st_size for p in written) / job.row_count}


CAT = Indexer("cat", "cat", _on_each_shard())
GNU_TAR = Indexer("GNU tar", "tar", _on_each_shard("-tf"))
# Records of 1 MiB save round trips between small members and waste bytes on large ones, so
# neither setting is the best everywhere.
GNU_TAR_TUNED = Indexer("GNU tar -b 2048", "tar", _on_each_shard("-b", "2048", "-tf"))
WDS2IDX = Indexer("wds2idx", "wds2idx", _wds2idx)
ENERGON_PREPARE = Indexer("Energon prepare", "energon", _energon_prepare)
