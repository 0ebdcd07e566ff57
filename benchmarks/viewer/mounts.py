"""Mount shards with Ultar or ratarmount, and read files through that."""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import storage
from benchmarks.harness.listing import Member, listed_rows
from benchmarks.harness.model import ULTAR, Figures, MeasurementError, Metric, UnavailableError
from benchmarks.harness.processes import Command, find_program
from benchmarks.harness.workspace import Shards

RATARMOUNT = "ratarmount"

_FILE_COUNT = 5_000


def require_fuse() -> None:
    if not os.access("/dev/fuse", os.W_OK):
        raise UnavailableError("FUSE does not work here")


@contextlib.contextmanager
def mounted(command: Command, at: Path) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        try:
            while not os.path.ismount(at):
                if run.poll() is not None:
                    raise MeasurementError(f"{command[0]} has ended with status {run.returncode}")
                time.sleep(0.005)
            yield
        finally:
            run.send_signal(signal.SIGINT)


def folder_of(number: int, row_count: int) -> str:
    """Where Ultar's mount puts a row."""
    steps = [x for x in (10**6, 1000) if row_count > max(x, 10_000)]
    return "".join(f"{number - number % step:0{len(str(row_count - 1))}d}/" for step in steps)


@contextlib.contextmanager
def _mounted(tool: str, shards: Shards) -> Iterator[Path]:
    """Neither tool has an index to start from."""
    require_fuse()
    with tempfile.TemporaryDirectory(dir=shards.scratch.parent) as home:
        at, indexes = Path(home, "at"), Path(home, "indexes")
        for folder in (at, indexes):
            folder.mkdir()
        command: list[str | Path]
        if tool == ULTAR:
            command = [find_program("ultar-dataloader"), "mount", shards.folder, at]
            command += ["--index-dir", indexes]
        else:
            command = [find_program(RATARMOUNT), "--foreground", "--index-folders", indexes]
            command += [*shards.paths, at]
        with mounted(command, at):
            yield at


def _drawn(tool: str, shards: Shards) -> list[tuple[str, Member]]:
    """The paths of members from all over the shards."""
    field_count = len(shards.workload.fields)
    rows = [row for x in shards.paths for row in listed_rows(x, shards.listing, field_count)]
    draws = random.Random(0)
    drawn = []
    for number in draws.sample(range(len(rows)), min(len(rows), _FILE_COUNT)):
        folder = folder_of(number, len(rows)) if tool == ULTAR else ""
        member = draws.choice(rows[number])
        drawn.append((folder + member.name, member))
    return drawn


def _read(at: Path, files: list[tuple[str, Member]]) -> None:
    for path, member in files:
        with open(at / path, "rb", buffering=0) as file:
            data = file.readall()
        if (len(data), data[-1]) != (member.payload_bytes, member.last_byte):
            raise MeasurementError(f"{path} has other bytes than its member")


def ready(tool: str, shards: Shards) -> Figures:
    """From the command to the first file's bytes."""
    first = _drawn(tool, shards)[:1]

    def measure(_: Path) -> Figures:
        start = time.perf_counter()
        with _mounted(tool, shards) as at:
            _read(at, first)
            return {Metric.SECONDS: time.perf_counter() - start}

    return storage.cold(shards, measure)


def random_files(tool: str, shards: Shards) -> Figures:
    files = _drawn(tool, shards)

    def measure(_: Path) -> Figures:
        with _mounted(tool, shards) as at:
            start = time.perf_counter()
            _read(at, files)
            return {Metric.ROWS_PER_SECOND: len(files) / (time.perf_counter() - start)}

    return storage.warm(shards, measure)
