"""Find programs, run them, and take their time and their own peak memory."""

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.harness.model import Figures, MeasurementError, Metric, UnavailableError
from benchmarks.harness.runner import progress

Command = Sequence[str | Path]

REPOSITORY = Path(__file__).resolve().parents[2]
PROCESS_COUNT = 2
"""The targets give every peer's indexer two processes."""


def find_program(name: str) -> str:
    """Look beside the interpreter first, so that an environment need not be activated."""
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if found is None:
        raise UnavailableError(f"`{name}` is not installed")
    return os.path.abspath(found)


def require_module(name: str) -> None:
    try:
        found = importlib.util.find_spec(name)
    except ModuleNotFoundError:  # The parent of a dotted name is missing.
        found = None
    if found is None:
        raise UnavailableError(f"the Python package `{name}` is not installed")


def run(command: Command, *, keep_output: bool = True) -> str:
    done = subprocess.run(
        command,
        cwd=REPOSITORY,
        # An editable install would be compiled at every import, and the peers' wheels never are.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if keep_output else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        last_lines = (done.stderr or done.stdout or "").strip().splitlines()[-12:]
        summary = f"`{shlex.join(map(str, command))}` ended with status {done.returncode}"
        raise MeasurementError("\n".join([summary, *last_lines]))
    return done.stdout or ""


def run_probe(name: str, *, under: Command = (), **arguments: object) -> dict[str, Any]:
    """Call a function of `probes` in a fresh interpreter, and return its answer.

    `MODULE.NAME` names one of another module. `under` is a command to run the interpreter.
    """
    request = json.dumps(arguments, default=str)
    output = run([*under, sys.executable, "-m", "benchmarks.reading.probes", name, request])
    # Some peers chatter on standard output, so the answer is the last line.
    answer: dict[str, Any] = json.loads(output.splitlines()[-1])
    return answer


def measure_probe(name: str, *, under: Command = (), **arguments: object) -> Figures:
    """The same, for a probe whose answer is figures."""
    answer = run_probe(name, under=under, **arguments)
    return {Metric(metric): value for metric, value in answer.items()}


@dataclass(frozen=True)
class Timed:
    figures: Figures
    output: str


def run_timed(commands: Sequence[Command], *, keep_output: bool = False) -> Timed:
    """Run the commands, `PROCESS_COUNT` at a time. The peak memory is that of the largest."""
    gnu_time = _gnu_time()
    with tempfile.NamedTemporaryFile("r") as peaks, ThreadPoolExecutor(PROCESS_COUNT) as pool:
        # A child of this process would inherit its ru_maxrss, which hides a small program's own.
        meter = [gnu_time, "--format=%M", "--append", f"--output={peaks.name}"] if gnu_time else []
        start = time.perf_counter()
        outputs = list(pool.map(lambda c: run([*meter, *c], keep_output=keep_output), commands))
        figures = {Metric.SECONDS: time.perf_counter() - start}
        if gnu_time:
            figures[Metric.PEAK_BYTES] = max(int(kibibytes) for kibibytes in peaks) * 1024
    return Timed(figures, "".join(outputs))


@cache
def _gnu_time() -> str | None:
    found = shutil.which("time")
    if found is None:
        progress("GNU time is not installed, so the indexers' peak memory is left out")
    return found
