"""Put shards in a known state for one measurement: warm, cold, or behind a slow link."""

import json
import os
import resource
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.harness.model import (
    MB,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    UnavailableError,
)
from benchmarks.harness.processes import find_program, run
from benchmarks.harness.workspace import Shards

LATENCY_MICROSECONDS = 1_000
LINK_MEGABYTES_PER_SECOND = 1_250
LINK = "the link"

Measure = Callable[[Path], Figures]
"""Takes the folder in which the shards are to be read."""
Storage = Callable[[Shards, Measure], Figures]


def warm(shards: Shards, measure: Measure) -> Figures:
    _read_through(shards)
    return measure(shards.folder)


def cold(shards: Shards, measure: Measure) -> Figures:
    # The kernel accepts the advice even where it cannot follow it, as on tmpfs.
    _evict(shards.paths[0])
    blocks_before = _blocks_read(resource.RUSAGE_SELF)
    with open(shards.paths[0], "rb") as shard:
        shard.read(1)
    if _blocks_read(resource.RUSAGE_SELF) == blocks_before:
        raise UnavailableError(f"the page cache of {shards.folder} cannot be dropped")

    for path in shards.paths:
        _evict(path)
    blocks_before = _blocks_read(resource.RUSAGE_CHILDREN)
    figures = measure(shards.folder)
    block_count = _blocks_read(resource.RUSAGE_CHILDREN) - blocks_before
    return figures | {Metric.BYTES_READ: block_count * 512}


def slow(shards: Shards, measure: Measure) -> Figures:
    """Each measurement has a mount of its own, so no page cache and no count carries over."""
    unmounter = find_program("fusermount3")
    slowfs = _compile_slowfs(shards.scratch.parent)
    # The disk underneath must add no delay to the simulated one.
    _read_through(shards)
    mount = Path(tempfile.mkdtemp(prefix="ultar-slowfs-"))
    try:
        settings = [str(LATENCY_MICROSECONDS), str(LINK_MEGABYTES_PER_SECOND)]
        try:
            run([slowfs, shards.folder, mount, *settings])
        except MeasurementError as error:
            raise UnavailableError(f"FUSE does not work here: {error}") from error
        try:
            figures = measure(mount)
            stats = json.loads((mount / ".stats").read_text())
            return figures | {Metric.BYTES_READ: stats["bytes"]}
        finally:
            # Lazily, because an interrupted contender may still hold a shard open.
            run([unmounter, "-u", "-z", mount])
    finally:
        mount.rmdir()


def link(shards: Shards, metric: Metric) -> Contender:
    """Not a run but a bound: all bytes of the shards at the slow storage's full speed."""

    def measure() -> Figures:
        seconds = shards.total_bytes / (LINK_MEGABYTES_PER_SECOND * MB)
        value = seconds if metric is Metric.SECONDS else shards.workload.row_count / seconds
        return {metric: value, Metric.BYTES_READ: shards.total_bytes}

    return Contender(LINK, measure, runs_once=True)


def _read_through(shards: Shards) -> None:
    buffer = bytearray(1 << 20)
    for path in shards.paths[: shards.workload.distinct_count]:
        with open(path, "rb", buffering=0) as shard:
            while shard.readinto(buffer):
                pass


def _evict(path: Path) -> None:
    with open(path, "rb") as shard:
        # The dirty pages of a shard that was just written would stay.
        os.fdatasync(shard)
        os.posix_fadvise(shard.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _blocks_read(who: int) -> int:
    return resource.getrusage(who).ru_inblock


@cache
def _compile_slowfs(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    source, program = Path(__file__).with_name("slowfs.c"), folder / "slowfs"
    try:
        flags = run([find_program("pkg-config"), "--cflags", "--libs", "fuse3"]).split()
        run([find_program("cc"), "-O2", source, "-o", program, *flags])
    except MeasurementError as error:
        raise UnavailableError(f"slowfs needs libfuse3-dev 3.12 or later: {error}") from error
    return program
