"""The measurements that need a fresh interpreter: `python -m benchmarks.reading.probes NAME JSON`.

The peak memory of this process is a result, so it imports as little as it can.
"""

import gc
import importlib
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from benchmarks.harness.listing import Tally
from benchmarks.reading.openers import OPENERS, Opened, Request

ROWS_BETWEEN_CLOCK_READS = 128
FILL_SECONDS = 1

Answer = dict[str, object]


def peak_bytes() -> int:
    # Unlike ru_maxrss, this starts again at exec and so owes nothing to the parent.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def _consume(
    rows: Iterator[Any], subscripts: Sequence[str | int], deadline: float = math.inf
) -> Tally:
    """The one loop for all readers: take the length and the last byte of every field."""
    subscripts = tuple(subscripts)
    numbered = enumerate(rows, 1)
    row_count = byte_count = last_byte_sum = 0
    while True:
        rows_before = row_count
        for row_count, row in islice(numbered, ROWS_BETWEEN_CLOCK_READS):  # noqa: B007
            for subscript in subscripts:
                payload = row[subscript]
                byte_count += len(payload)
                last_byte_sum += payload[-1]
        if row_count - rows_before < ROWS_BETWEEN_CLOCK_READS or time.perf_counter() > deadline:
            return Tally(row_count, byte_count, last_byte_sum)


def read(*, opener: str, request: dict[str, Any], seconds_max: float) -> Answer:
    return time_rows(OPENERS[opener](Request(**request)), seconds_max=seconds_max)


def time_rows(opened: Opened, *, seconds_max: float = math.inf) -> Answer:
    rows, subscripts = opened
    # Collections that walk a reader's ready list or index would be charged to its rows.
    gc.freeze()
    start = time.perf_counter()
    iterator = iter(rows)  # The name keeps a reader that is cut short from closing on the clock.
    tally = _consume(iterator, subscripts, deadline=start + seconds_max)
    seconds = time.perf_counter() - start
    return {
        "tally": tally,
        "seconds": seconds,
        "timed_out": seconds > seconds_max,
        "peak_bytes": peak_bytes(),
    }


def read_batches(*, opener: str, request: dict[str, Any], seconds_max: float) -> Answer:
    """Time an epoch that only counts each column's rows, then tally as many off the clock."""
    batches, subscripts = OPENERS[opener](Request(**request))
    gc.freeze()
    start = time.perf_counter()
    iterator, member_count = iter(batches), 0
    for batch in iterator:
        member_count += sum(len(batch[subscript]) for subscript in subscripts)
        if time.perf_counter() - start > seconds_max:
            break
    seconds = time.perf_counter() - start
    peak = peak_bytes()
    # DALI fills its last batch from the next epoch.
    row_count = min(member_count // len(subscripts), request["row_count"])

    def members(column: Any) -> Any:
        if hasattr(column, "at"):  # DALI's
            return (column.at(i).tobytes() for i in range(len(column)))
        return column

    rows = chain.from_iterable(
        zip(*(members(batch[subscript]) for subscript in subscripts), strict=True)
        for batch in OPENERS[opener](Request(**request)).rows
    )
    return {
        "tally": _consume(islice(rows, row_count), range(len(subscripts))),
        "seconds": seconds,
        "timed_out": seconds > seconds_max,
        "peak_bytes": peak,
    }


def epoch_memory(*, opener: str, request: dict[str, Any]) -> Answer:
    rows, subscripts = OPENERS[opener](Request(**request))
    peaks = []

    def watched() -> Iterator[Any]:
        iterator = iter(rows)
        first = next(iterator)
        # A consumer that never waits would never let the read-ahead fill its budget.
        time.sleep(FILL_SECONDS)
        yield from islice(chain([first], iterator), request["row_count"] // 2)
        peaks.append(peak_bytes())
        yield from iterator

    tally = _consume(watched(), subscripts)
    return {"tally": tally, "peak_bytes_at_half": peaks[0], "peak_bytes": peak_bytes()}


def _first_row(stream: Any) -> list[str]:
    sample = next(iter(stream))
    return [sample["__url__"], sample["__key__"]]


def checkpoint(*, folder: str, position: int) -> Answer:
    from ultar_dataloader import Dataset

    dataset = Dataset(folder)
    stream = dataset.stream(shuffle=True, seed=0, rank=0, world_size=1, start=position)
    state = stream.state_dict()
    return {"row_count": len(dataset), "state": state, "first_row": _first_row(stream)}


def resume(*, folder: str, state: Any) -> Answer:
    from ultar_dataloader import Dataset

    start = time.perf_counter()
    stream = Dataset(folder).stream(shuffle=True, seed=0, rank=0, world_size=1)
    stream.load_state_dict(state)
    first_row = _first_row(stream)
    seconds = time.perf_counter() - start
    return {"first_row": first_row, "seconds": seconds, "peak_bytes": peak_bytes()}


def shuffled_epoch(*, folder: str, io: str | None) -> Answer:
    from ultar_dataloader import Dataset

    options: dict[str, Any] = {"io": io} if io else {}
    start = time.perf_counter()
    stream = Dataset(folder, build_index=False, **options).stream(
        shuffle=True, rank=0, world_size=1
    )
    row_count = sum(1 for _ in stream)
    seconds = time.perf_counter() - start
    return {"row_count": row_count, "seconds": seconds, "peak_bytes": peak_bytes()}


PROBES: dict[str, Callable[..., Answer]] = {
    probe.__name__: probe
    for probe in (read, read_batches, epoch_memory, checkpoint, resume, shuffled_epoch)
}

if __name__ == "__main__":
    module, _, name = sys.argv[1].rpartition(".")
    probes = vars(importlib.import_module(f"benchmarks.{module}")) if module else PROBES
    print(json.dumps(probes[name](**json.loads(sys.argv[2]))))
