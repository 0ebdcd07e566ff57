"""Keep folders of synthetic shards: real indexes of many rows, beside shards that are holes."""

import atexit
import importlib.util
import os
import shutil
import sys
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from benchmarks.harness.model import UnavailableError
from benchmarks.harness.processes import PROCESS_COUNT, Command, find_program, run, run_timed
from benchmarks.harness.runner import progress
from benchmarks.harness.workspace import emptied

DISK_BYTES_PER_ROW = 56
"""40 for the indexes, 8 for the key index, and 8 for the scratch file of its build."""


@cache
def _compile_writer(prefix: Path) -> Path:
    has_package = importlib.util.find_spec("ziglang") is not None
    zig = [sys.executable, "-m", "ziglang"] if has_package else [find_program("zig")]
    progress("compiling synthetic-shards")
    run([*zig, "build", "synthetic-shards", "--prefix", prefix])
    return prefix / "bin/synthetic-shards"


class Synthetic:
    """Nothing is written until a selected case asks for it."""

    def __init__(self, *, shard_count: int, rows_per_shard: int, scratch: Path) -> None:
        self.shard_count = shard_count
        self.rows_per_shard = rows_per_shard
        self.row_count = shard_count * rows_per_shard
        self._scratch = scratch
        self._folders: list[Path] = []
        atexit.register(self.release)

    def __str__(self) -> str:
        return f"{self.row_count:,} rows in {self.shard_count:,} synthetic indexes"

    def temporary_folder(self, name: str) -> Path:
        """It is not kept: these are large, quick to write, and stale when a format changes."""
        folder = emptied(self._scratch / f"{name}-{self.row_count}")
        self._folders.append(folder)
        return folder

    def release(self) -> None:
        while self._folders:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)

    @cached_property
    def folder(self) -> Path:
        writer = _compile_writer(self._scratch)
        folder = self.temporary_folder("shards")
        needed_bytes = self.row_count * DISK_BYTES_PER_ROW
        if shutil.disk_usage(folder).free < needed_bytes:
            raise UnavailableError(f"{self} need {needed_bytes / 1e9:.1f} GB free in {folder}")
        progress(f"writing {self}")
        bounds = [self.shard_count * i // PROCESS_COUNT for i in range(PROCESS_COUNT + 1)]
        commands: list[Command] = [
            [writer, folder, str(start), str(end), str(self.rows_per_shard)]
            for start, end in pairwise(bounds)
        ]
        run_timed(commands)
        # Otherwise the first build would share the disk with these writes.
        os.sync()
        return folder
