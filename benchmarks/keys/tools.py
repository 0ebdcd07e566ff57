"""Run each tool of the key benchmarks on a synthetic workload, and check what it built."""

import json
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness.model import Figures, MeasurementError, Metric
from benchmarks.harness.processes import Command, find_program, require_module, run_probe, run_timed
from benchmarks.harness.workspace import emptied
from benchmarks.keys.synthetic import Synthetic

TRACED_LOOKUP_COUNT = 20
# Opening a file tries a read past its end to learn what the file system supports. It gets no bytes.
SEGMENT_READ = re.compile(r"read\w*\(\d+<[^>]*/(ultar\.keys\.\w+)>.* = [1-9]\d*$", re.MULTILINE)


def _build_figures(shards: Synthetic, *, seconds: float, written: list[Path]) -> Figures:
    written_bytes = sum(path.stat().st_size for path in written if path.is_file())
    return {
        Metric.SECONDS: seconds,
        Metric.ROWS_PER_SECOND: shards.row_count / seconds,
        Metric.INDEX_BYTES_PER_ROW: written_bytes / shards.row_count,
    }


@dataclass
class Ultar:
    shards: Synthetic
    io: str | None
    _is_built: bool = field(default=False, init=False)

    def build(self) -> Figures:
        require_module("ultar_dataloader")
        command: Command = [find_program("ultar-index"), "--keys", "--quiet", "--json"]
        folder = self.shards.folder
        self._is_built = False
        for path in list(folder.glob("ultar.keys*")):
            path.unlink()
        command = [*command, folder, *(["--io", self.io] if self.io else [])]
        timed = run_timed([command], keep_output=True)
        statuses = Counter(json.loads(line)["status"] for line in timed.output.splitlines())
        if statuses != {"current": self.shards.shard_count}:
            raise MeasurementError(f"all indexes in {folder} should be current: {dict(statuses)}")
        self._is_built = True
        # It fails unless a sample of the keys is found at their rows.
        self.first_lookups()
        written = list(folder.glob("ultar.keys*"))
        seconds = timed.figures[Metric.SECONDS]
        return timed.figures | _build_figures(self.shards, seconds=seconds, written=written)

    def first_lookups(self) -> Figures:
        return {Metric.ROWS_PER_SECOND: self._probe("first_lookups", io=self.io)["rate"]}

    def warm_lookups(self) -> Figures:
        return {Metric.ROWS_PER_SECOND: self._probe("warm_lookups", io=self.io)["rate"]}

    def traced_lookups(self) -> Figures:
        strace = [find_program("strace"), "--follow-forks", "--decode-fds", "--successful-only"]
        strace += ["--trace=getppid,read,readv,pread64,preadv,preadv2"]
        with tempfile.NamedTemporaryFile("r") as trace:
            under = [*strace, f"--output={trace.name}"]
            self._probe("marked_lookups", under=under, count=TRACED_LOOKUP_COUNT)
            lookups = trace.read().split("getppid(")[1:]
        counts = [Counter(SEGMENT_READ.findall(lookup)) for lookup in lookups]
        if len(counts) != TRACED_LOOKUP_COUNT or not all(counts):
            raise MeasurementError("the trace does not show a read of a segment for every lookup")
        return {Metric.READS_PER_SEGMENT: max(max(count.values()) for count in counts)}

    def _probe(self, name: str, **arguments: Any) -> dict[str, Any]:
        if not self._is_built:
            self.build()
        arguments |= {"folder": self.shards.folder, "row_count": self.shards.row_count}
        return run_probe(f"keys.probes.{name}", **arguments)


@dataclass
class Peer:
    shards: Synthetic
    module: str
    _folder: Path | None = field(default=None, init=False)

    def build(self) -> Figures:
        require_module(self.module)
        folder = emptied(self._folder or self.shards.temporary_folder(self.module))
        self._folder = folder
        seconds = self._probe("peer_build")["seconds"]
        return _build_figures(self.shards, seconds=seconds, written=list(folder.rglob("*")))

    def warm_lookups(self) -> Figures:
        if self._folder is None:
            self.build()
        return {Metric.ROWS_PER_SECOND: self._probe("peer_warm_lookups")["rate"]}

    def _probe(self, name: str) -> dict[str, Any]:
        return run_probe(
            f"keys.probes.{name}",
            module=self.module,
            folder=self._folder,
            row_count=self.shards.row_count,
            rows_per_shard=self.shards.rows_per_shard,
        )
