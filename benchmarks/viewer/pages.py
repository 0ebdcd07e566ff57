"""Start the viewer on many rows, and time its pages."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from benchmarks.harness.model import Figures, MeasurementError, Metric
from benchmarks.harness.processes import find_program, require_module

_DRAW_COUNT = 100


@contextlib.contextmanager
def _viewing(folder: Path) -> Iterator[tuple[str, int]]:
    """Give its address and its process id."""
    require_module("starlette")
    command: list[str | Path] = [find_program("ultar-dataloader"), "view", folder, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            if not (line := process.stdout.readline()):
                raise MeasurementError("the viewer has not started")
            yield line.split()[-1], process.pid
        finally:
            process.send_signal(signal.SIGINT)


def _seconds_for(address: str, target: str, expected: str = "") -> float:
    start = time.perf_counter()
    parts = urlsplit(address)
    cookie = f"ultar-token-{parts.port}={parts.query.removeprefix('token=')}"
    with contextlib.closing(HTTPConnection(parts.netloc)) as client:
        client.request("GET", target, headers={"Cookie": cookie})
        answer = client.getresponse()
        if answer.status == 303:
            return time.perf_counter() - start + _seconds_for(address, answer.headers["location"])
        if not (body := answer.read()) or answer.status != 200:
            raise MeasurementError(f"{target} was answered with {answer.status}")
        if expected.encode() not in body:
            raise MeasurementError(f"{target} does not say {expected!r}")
    return time.perf_counter() - start


def _peak_bytes(process_id: int) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def first_page(folder: Path) -> Figures:
    start = time.perf_counter()
    with _viewing(folder) as (address, process_id):
        _seconds_for(address, "/")
        seconds = time.perf_counter() - start
        return {Metric.SECONDS: seconds, Metric.PEAK_BYTES: _peak_bytes(process_id)}


def filter_count(folder: Path, parameters: dict[str, str], passing_count: int) -> Figures:
    with _viewing(folder) as (address, process_id):
        _seconds_for(address, "/")
        seconds = _seconds_for(address, f"/?{urlencode(parameters)}", f">{passing_count:,} of ")
        return {Metric.SECONDS: seconds, Metric.PEAK_BYTES: _peak_bytes(process_id)}


def slowest_page(folder: Path, row_count: int) -> Figures:
    """Each page is asked for once. The memory is that after many more."""
    far = row_count * 9 // 10
    targets = [f"/?start={far}", f"/sample?row={far}", f"/payload?row={far}&field=0", "/?random=0"]
    targets += ["/?having=absent", "/histograms", "/history"]
    targets += [f"/batch?step={far // 256}&world_size=8&batch_size=32"]
    with _viewing(folder) as (address, process_id):
        _seconds_for(address, "/")
        seconds = max(_seconds_for(address, target) for target in targets)
        for seed in range(_DRAW_COUNT):
            _seconds_for(address, f"/?random={seed}")
        return {Metric.SECONDS: seconds, Metric.PEAK_BYTES: _peak_bytes(process_id)}
