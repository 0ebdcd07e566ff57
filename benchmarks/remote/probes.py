"""The code inside the process of a reader of remote shards."""

import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.reading.openers import Opened
from benchmarks.reading.probes import Answer, time_rows


def epoch(
    *, url: str, fields: list[str], options: dict[str, Any], order: dict[str, Any], number: int = 0
) -> Answer:
    """The epochs before that one are read off the clock."""
    from ultar_dataloader import Dataset

    stream = Dataset(url, build_index=False, **options).stream(rank=0, world_size=1, **order)
    for _ in range(number):
        deque(stream, maxlen=0)
        os.sync()
    # A virtual machine may drop pages that have been idle for a few seconds.
    for path in Path(options["cache_dir"]).rglob("*.pack") if "cache_dir" in options else ():
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    return time_rows(Opened(stream, fields))


def take(*, url: str, fields: list[str], row_numbers: list[int]) -> Answer:
    from ultar_dataloader import Dataset

    dataset = Dataset(url, build_index=False)

    def rows() -> Iterator[Any]:
        yield from dataset.take(row_numbers)

    return time_rows(Opened(rows(), fields))


def _store(url: str) -> Any:
    from obstore.store import HTTPStore

    return HTTPStore(url, client_options={"allow_http": True})


def request_loop(*, url: str, spans: list[tuple[str, int, int]]) -> Answer:
    store = _store(url)
    # As in the bare loop, a row stays one buffer.
    rows = (
        [memoryview(store.get_range(name, start=offset, length=size))]
        for name, offset, size in spans
    )
    return time_rows(Opened(rows, [0]))


def downloads(*, url: str, names: list[str], thread_count: int, chunk_bytes: int) -> Answer:
    """The bytes are counted and dropped; nothing parses or keeps them."""
    store = _store(url)

    def download(name: str) -> int:
        return sum(map(len, store.get(name).stream(min_chunk_size=chunk_bytes)))

    with ThreadPoolExecutor(thread_count) as pool:
        start = time.perf_counter()
        byte_count = sum(pool.map(download, names))
        return {"byte_count": byte_count, "seconds": time.perf_counter() - start}
