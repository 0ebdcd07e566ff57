"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import importlib
import json
import random
import statistics
import tarfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ultar_dataloader as ultar
from benchmarks.archives.seekers import SEEKERS, ratarmount_source
from benchmarks.harness.model import Figures, Metric
from benchmarks.harness.processes import PROCESS_COUNT

INDEX_PERCENT_MAX = 2

_SECONDS_MIN = 0.4
_SPACINGS = [x << 10 for x in (64, 128, 256, 512, 1024, 1792, 2048, 3072, 4096)]

Row = list[bytes]
"""The photo or text, and the JSON that has its size."""


def shards_in(folder: str | Path) -> list[Path]:
    return sorted(x for x in Path(folder).iterdir() if x.suffix in (".tar", ".gz", ".zip"))


def percent_of(shards: Iterable[Path], indexes: Iterable[Path]) -> float:
    return 100 * sum(x.stat().st_size for x in indexes) / sum(x.stat().st_size for x in shards)


def _count(rows: Iterable[Row]) -> int:
    """Only those that are right."""
    return sum(about == json.dumps({"bytes": len(payload)}).encode() for payload, about in rows)


def _epochs(epoch: Callable[[int], int]) -> Figures:
    """It takes a seed, and counts its rows. Short epochs are repeated, and the median counts."""
    rates: list[float] = []
    end = time.perf_counter() + _SECONDS_MIN
    while not rates or time.perf_counter() < end:
        start = time.perf_counter()
        count = epoch(len(rates))
        rates.append(count / (time.perf_counter() - start))
    return {Metric.ROWS: count, Metric.ROWS_PER_SECOND: statistics.median(rates)}


def _rows_of(samples: Iterable[Any]) -> Iterable[Row]:
    return ([x.get("jpg") or x["txt"], x["json"]] for x in samples)


def _paired(members: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(members[::2], members[1::2], strict=True))


def ours(*, folder: str, **options: Any) -> Figures:
    dataset = ultar.Dataset(folder)
    return _epochs(lambda seed: _count(_rows_of(dataset.stream(seed=seed, **options))))


def webdataset(*, folder: str, shuffles: bool) -> Figures:
    from webdataset import WebDataset

    urls = list(map(str, shards_in(folder)))
    dataset = WebDataset(urls, shardshuffle=shuffles and len(urls), seed=0)
    return _epochs(lambda _: _count(_rows_of(dataset.shuffle(1000) if shuffles else dataset)))


def zip_file(*, folder: str, thread_count: int) -> Figures:
    """No two threads share a zip."""
    files = [zipfile.ZipFile(path) for path in shards_in(folder)]
    rows = [[(file, row) for row in _paired(file.infolist())] for file in files]
    shares = [[x for each in rows[i::thread_count] for x in each] for i in range(thread_count)]

    def read(share: list[Any]) -> int:
        random.shuffle(share)
        return _count([*map(file.read, row)] for file, row in share)

    with ThreadPoolExecutor(thread_count) as pool:
        return _epochs(lambda _: sum(pool.map(read, shares)))


def seek_points(*, tool: str, folder: str, indexes: str) -> dict[str, float]:
    """Index with the closest points that the limit allows."""
    shards = shards_in(folder)
    paths = [Path(indexes, shard.name + ".index") for shard in shards]
    for spacing in _SPACINGS:
        for shard, path in zip(shards, paths, strict=True):
            path.unlink(missing_ok=True)
            SEEKERS[tool].write_index(shard, path, spacing)
            if percent_of([shard], [path]) > INDEX_PERCENT_MAX and spacing != _SPACINGS[-1]:
                break
        else:
            break
    return {"spacing": spacing, "percent": percent_of(shards, paths)}


def seeker(*, tool: str, folder: str, indexes: str, spacing: int, limit: int) -> Figures:
    """Each shard has a thread, as Ultar too has more than one core. Opening is not timed."""
    shards, starts = shards_in(folder), []
    ready = threading.Barrier(len(shards), lambda: starts.append(time.perf_counter()), timeout=60)

    def read(shard: Path) -> tuple[int, float]:
        with tarfile.open(shard) as tar:
            rows = random.Random(0).sample(_paired(tar.getmembers()), limit // len(shards))
        member = SEEKERS[tool].open(shard, Path(indexes, shard.name + ".index"), spacing)
        ready.wait()
        return _count([*map(member, row)] for row in rows), time.perf_counter()

    with ThreadPoolExecutor(len(shards)) as pool:
        counts, ends = zip(*pool.map(read, shards), strict=True)
    return {Metric.ROWS: sum(counts), Metric.ROWS_PER_SECOND: sum(counts) / (max(ends) - starts[0])}


def _ratarmount_index(shard: Path, index: Path) -> None:
    ratarmount_source(shard, index).close()


def ratarmount_indexes(*, folder: str, indexes: str) -> Figures:
    """With its usual spacing. Starting Python and importing it are not timed."""
    importlib.import_module("ratarmountcore.mountsource.formats.tar")
    shards, start = shards_in(folder), time.perf_counter()
    with ProcessPoolExecutor(PROCESS_COUNT) as pool:
        list(pool.map(_ratarmount_index, shards, [Path(indexes, x.name) for x in shards]))
    return {Metric.SECONDS: time.perf_counter() - start}


def opening(*, url: str) -> Figures:
    return {Metric.ROWS: len(ultar.Dataset(url))}
