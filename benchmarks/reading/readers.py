"""Prepare each reader's index, measure it in a fresh process, and check what it delivered."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.harness import storage
from benchmarks.harness.listing import Tally
from benchmarks.harness.model import ULTAR, Figures, MeasurementError, Metric
from benchmarks.harness.processes import find_program, require_module, run, run_probe
from benchmarks.harness.storage import Storage
from benchmarks.harness.workloads import SIGMA
from benchmarks.harness.workspace import Shards, emptied, link_shards
from benchmarks.indexing import indexers
from benchmarks.indexing.indexers import ENERGON_PREPARE, WDS2IDX, Indexer
from benchmarks.reading import openers
from benchmarks.reading.openers import Opened, Request, Shuffle


@dataclass(frozen=True)
class Reader:
    name: str
    module: str
    opener: Callable[[Request], Opened]
    prepare: Callable[[Shards], Path]
    reads_through_links: bool = False
    """It wants the shards in its prepared folder."""


@cache
def _ultar_indexes(shards: Shards) -> Path:
    # Never kept between runs, because the indexer may have changed.
    folder = emptied(shards.scratch / "utix")
    indexers.ultar(io=None).build(shards, folder)
    return folder


@cache
def _ultar_indexes_with_checksums(shards: Shards) -> Path:
    folder = emptied(shards.scratch / "checksums")
    run([find_program("ultar-index"), shards.folder, "--out-dir", folder, "--checksums", "--quiet"])
    return folder


@cache
def _ultar_indexes_beside_links(shards: Shards) -> Path:
    folder = emptied(shards.scratch / "lua")
    link_shards(source=shards.folder, links=folder)
    run([find_program("ultar-index"), folder, "--quiet"])
    return folder


def _listing(shards: Shards) -> Path:
    return shards.listing


def _wids_folder(shards: Shards) -> Path:
    # It has no index, but writes a lock file beside each shard.
    return shards.scratch / "wids"


def _index_of(indexer: Indexer) -> Callable[[Shards], Path]:
    return lambda shards: shards.derived(indexer.program_name, partial(indexer.build, shards))


STREAM = Reader(ULTAR, "ultar_dataloader", openers.ultar, _ultar_indexes)
CHECKED = replace(STREAM, name="ultar, checksums", prepare=_ultar_indexes_with_checksums)
COLUMNS = Reader(ULTAR, "ultar_dataloader", openers.ultar_columns, _ultar_indexes)
LUA = Reader("ultar, Lua", "ultar_dataloader", openers.ultar_lua, _ultar_indexes_beside_links)
BARE_LOOP = Reader("the bare loop", "os", openers.bare_loop, _listing)
WEBDATASET = Reader("webdataset", "webdataset", openers.webdataset, _listing)
WIDS = Reader("wids", "wids", openers.wids, _wids_folder, reads_through_links=True)
ITAR = Reader("itar", "itar", openers.itar, _listing)
DALI = Reader("DALI", "nvidia.dali", openers.dali, _index_of(WDS2IDX))
DALI_BATCHES = replace(DALI, opener=openers.dali_batches)
ENERGON = Reader(
    "Energon",
    "megatron.energon",
    openers.energon,
    _index_of(ENERGON_PREPARE),
    reads_through_links=True,
)


def _rate(answer: dict[str, Any]) -> Figures:
    return {Metric.ROWS_PER_SECOND: answer["tally"].row_count / answer["seconds"]}


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """One pass over a workload, which any reader can be asked to make."""

    shards: Shards
    on: Storage
    shuffle: Shuffle
    io: str | None
    world_size: int = 1
    worker_count: int = 0
    dali_thread_count: int = 2

    def rate(self, reader: Reader, seconds_max: float = math.inf) -> Figures:
        return self._measure(reader, partial(run_probe, "read", seconds_max=seconds_max), _rate)

    def batch_rate(self, reader: Reader, seconds_max: float = math.inf) -> Figures:
        probe = partial(run_probe, "read_batches", seconds_max=seconds_max)
        return self._measure(reader, probe, _rate)

    def memory(self, reader: Reader) -> Figures:
        return self._measure(
            reader,
            partial(run_probe, "epoch_memory"),
            lambda answer: {
                Metric.PEAK_GROWTH: answer["peak_bytes"] / answer["peak_bytes_at_half"]
            },
        )

    def _measure(
        self,
        reader: Reader,
        probe: Callable[..., dict[str, Any]],
        figures_of: Callable[[dict[str, Any]], Figures],
    ) -> Figures:
        require_module(reader.module)
        if self.worker_count:
            require_module("torch")
        # Both may read the shards, so they come before the storage is put in its state.
        prepared = reader.prepare(self.shards)
        expected = self.shards.expected_tally(whole_rows=reader is BARE_LOOP)

        def measure(source: Path) -> Figures:
            if reader.reads_through_links:
                link_shards(source=source, links=prepared)
            request = Request(
                source=str(source),
                prepared=str(prepared),
                fields=self.shards.workload.fields,
                row_count=self.shards.workload.row_count,
                shuffle=self.shuffle,
                is_slow=self.on is storage.slow,
                io=self.io,
                world_size=self.world_size,
                worker_count=self.worker_count,
                dali_thread_count=self.dali_thread_count,
            )
            answer = probe(opener=reader.opener.__name__, request=asdict(request))
            answer["tally"] = Tally(*answer["tally"])
            self._check(answer["tally"], expected, timed_out=answer.get("timed_out", False))
            return figures_of(answer) | {Metric.PEAK_BYTES: answer["peak_bytes"]}

        return self.on(self.shards, measure)

    def _check(self, seen: Tally, expected: Tally, *, timed_out: bool) -> None:
        """All readers answer to the same listing, and so to each other."""
        rows_due = math.ceil(expected.row_count / self.world_size)
        if not (0 < seen.row_count <= rows_due if timed_out else seen.row_count == rows_due):
            raise MeasurementError(f"delivered {seen.row_count} rows where {rows_due} were due")
        if seen.row_count == expected.row_count:
            agrees = seen == expected
        else:
            # A part of an epoch is a sample of the log-normal sizes; allow six standard errors.
            tolerance = 6 * math.sqrt(math.expm1(SIGMA**2) / seen.row_count)
            bytes_due = expected.byte_count * seen.row_count / expected.row_count
            agrees = abs(seen.byte_count / bytes_due - 1) <= tolerance
        if not agrees:
            raise MeasurementError(f"delivered {seen}, but the shards hold {expected}")
