"""Run each reader of remote shards against a new server, and check what it delivered."""

import os
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import storage
from benchmarks.harness.listing import Member, Tally, listed_rows, span_bytes
from benchmarks.harness.model import MB, Figures, MeasurementError, Metric
from benchmarks.harness.processes import require_module, run_probe
from benchmarks.harness.workspace import Shards, emptied
from benchmarks.reading.readers import LUA
from benchmarks.remote.server import LIMIT_REQUESTS, LIMIT_SECONDS, LOOPBACK, Server, serving

NEIGHBOURS_BYTES = 8 * MB
LOOP_ROW_COUNT = 200
CHUNK_BYTES = 1 << 20
"""Quicker than 64 KiB, 256 KiB and the default of 10 MiB."""

PEER_MODULES = {"webdataset": "webdataset", "litdata": "litdata", "mosaic_streaming": "streaming"}


class Run(NamedTuple):
    figures: Figures
    server: Server


class Remote:
    """One workload behind the server."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self._fields = shards.workload.fields
        self._written: set[Path] = set()

    def random_rows(self) -> Run:
        return self._take(self._drawn(max(len(self._rows) // 100, 1)))

    def neighbours(self) -> Run:
        """The longest run, from a third of the way into the first shard, that fits the bound."""
        rows_per_shard = self.shards.workload.rows_per_shard
        first = self._rows[rows_per_shard // 3]
        return self._take(
            [
                number
                for number in range(rows_per_shard // 3, rows_per_shard)
                if span_bytes(first + self._rows[number]) <= NEIGHBOURS_BYTES
            ]
        )

    def limited_blocks(self) -> Run:
        options = {"max_requests_per_second": LIMIT_REQUESTS / LIMIT_SECONDS}
        return self._epoch({"shuffle": "blocks", "run_rows": 128, "seed": 0}, options, limited=True)

    def shuffled(self) -> Run:
        options = {"storage_options": {"max_concurrency": 512}}
        return self._epoch({"shuffle": True, "seed": 0}, options)

    def blocks(self) -> Run:
        return self._epoch({"shuffle": "blocks", "run_rows": 8, "seed": 0}, {})

    def local(self) -> Figures:
        """The same epoch from the served folder itself, which is in the page cache."""
        storage.warm(self.shards, lambda folder: {})
        order = {"shuffle": True, "seed": 1}
        answer = run_probe(
            "remote.probes.epoch", url=self._served, fields=self._fields, options={}, order=order
        )
        return {Metric.ROWS_PER_SECOND: len(self._rows) / answer["seconds"]}

    def peer(self, name: str, worker_count: int) -> Figures:
        require_module(PEER_MODULES[name])
        return self._read(
            "peers.epoch",
            self.shards.expected_tally(whole_rows=False),
            served=None if name == "webdataset" else self._converted(name),
            peer=name,
            names=[path.name for path in self.shards.paths],
            fields=self._fields,
            worker_count=worker_count,
        ).figures

    def _converted(self, peer: str) -> Path:
        folder = self._served.parent / f"remote-{peer}"
        if folder not in self._written:
            source, fields = self._served, self._fields
            run_probe(
                f"remote.peers.as_{peer}", source=source, folder=emptied(folder), fields=fields
            )
            self._written.add(folder)
        for path in folder.rglob("*.*"):
            path.read_bytes()
        return folder

    @contextmanager
    def _empty_cache(self) -> Iterator[dict[str, Any]]:
        with tempfile.TemporaryDirectory(dir=self._served.parent, prefix="cache-") as cache:
            yield {"cache_dir": cache, "cache_size": 2 * self.shards.total_bytes + 1000 * MB}

    def first_epoch(self) -> Run:
        with self._empty_cache() as options:
            return self._epoch({"shuffle": True, "seed": 0}, options)

    def second_loop(self) -> Figures:
        """The server cannot tell the two loops' requests apart, so there is only a rate."""
        due, order = self.shards.expected_tally(whole_rows=False), {"shuffle": True}
        with self._empty_cache() as options:
            run = self._read(
                "probes.epoch", due, fields=self._fields, order=order, options=options, number=1
            )
        return {Metric.ROWS_PER_SECOND: run.figures[Metric.ROWS_PER_SECOND]}

    def second_epoch(self) -> Run:
        """Each epoch has its own process and order, so only the disk can carry rows over."""
        with self._empty_cache() as options:
            # The URL is part of a cached object's name, so the port must stay.
            first = self._epoch({"shuffle": True, "seed": 0}, options)
            # Otherwise the kernel writes the first epoch's cache out during the second.
            os.sync()
            return self._epoch({"shuffle": True, "seed": 1}, options, port=first.server.port)

    def request_loop(self) -> Figures:
        require_module("obstore")
        numbers = self._drawn(min(LOOP_ROW_COUNT, len(self._rows)))
        rows = [self._rows[number] for number in numbers]
        paths = [self.shards.paths[n // self.shards.workload.rows_per_shard] for n in numbers]
        spans = [
            (path.name, row[0].payload_offset, span_bytes(row))
            for path, row in zip(paths, rows, strict=True)
        ]
        due = Tally(len(rows), sum(map(span_bytes, rows)), sum(row[-1].last_byte for row in rows))
        return self._read("probes.request_loop", due, spans=spans).figures

    def downloads(self, thread_count: int) -> Figures:
        require_module("obstore")
        names = [path.name for path in self.shards.paths]
        answer, server = self._probe(
            "probes.downloads", names=names, thread_count=thread_count, chunk_bytes=CHUNK_BYTES
        )
        if answer["byte_count"] != self.shards.total_bytes:
            raise MeasurementError(f"got {answer['byte_count']} bytes of {self.shards.total_bytes}")
        return _figures(answer["seconds"], len(self._rows), self.shards.total_bytes, server)

    @cached_property
    def _rows(self) -> list[tuple[Member, ...]]:
        listing, field_count = self.shards.listing, len(self._fields)
        return [row for p in self.shards.paths for row in listed_rows(p, listing, field_count)]

    @property
    def _served(self) -> Path:
        # A Lua script needs the same as a web server: shards, indexes and manifest in one folder.
        return LUA.prepare(self.shards)

    def _drawn(self, count: int) -> list[int]:
        return random.Random(0).sample(range(len(self._rows)), count)

    def _take(self, numbers: Sequence[int]) -> Run:
        members = [member for number in numbers for member in self._rows[number]]
        due = Tally(
            len(numbers), sum(m.payload_bytes for m in members), sum(m.last_byte for m in members)
        )
        return self._read("probes.take", due, fields=self._fields, row_numbers=numbers)

    def _epoch(self, order: dict[str, Any], options: dict[str, Any], **server: Any) -> Run:
        due = self.shards.expected_tally(whole_rows=False)
        return self._read(
            "probes.epoch", due, fields=self._fields, order=order, options=options, **server
        )

    def _read(self, probe: str, due: Tally, **arguments: Any) -> Run:
        answer, server = self._probe(probe, **arguments)
        if (seen := Tally(*answer["tally"])) != due:
            raise MeasurementError(f"delivered {seen}, but the shards hold {due}")
        figures = _figures(answer["seconds"], due.row_count, due.byte_count, server)
        return Run(figures | {Metric.PEAK_BYTES: answer["peak_bytes"]}, server)

    def _probe(
        self,
        name: str,
        *,
        served: Path | None = None,
        limited: bool = False,
        port: int = 0,
        **arguments: Any,
    ) -> tuple[dict[str, Any], Server]:
        require_module("pycurl")
        served = served or self._served
        # The disk underneath must add no delay to the simulated one.
        storage.warm(self.shards, lambda folder: {})
        with (
            tempfile.TemporaryDirectory(dir=served.parent, prefix="home-") as cache_home,
            serving(served, limited=limited, port=port) as server,
        ):
            # No index may come from an earlier run, and no request may go through a proxy.
            under = ["env", f"XDG_CACHE_HOME={cache_home}", f"NO_PROXY={LOOPBACK}"]
            answer = run_probe(f"remote.{name}", under=under, url=server.url, **arguments)
        return answer, server


def _figures(seconds: float, row_count: int, delivered_bytes: int, server: Server) -> Figures:
    return {
        Metric.SECONDS: seconds,
        Metric.ROWS_PER_SECOND: row_count / seconds,
        Metric.ROWS: row_count,
        Metric.REQUESTS: server.request_count,
        Metric.PAYLOAD_REQUESTS: server.payload_request_count,
        Metric.REFUSED_REQUESTS: server.refused_count,
        Metric.BYTES_READ: server.payload_bytes,
        Metric.AMPLIFICATION: server.payload_bytes / delivered_bytes,
    }
