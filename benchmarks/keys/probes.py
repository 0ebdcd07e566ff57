"""The code inside the process of a key benchmark. Each probe checks its own answers."""

import gc
import importlib
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.keys.peers import STORES, Find
from benchmarks.keys.synthetic_keys import Numbers, drawn_rows, keys_of, places_of, texts_of
from benchmarks.reading.probes import Answer

CHECKED_KEY_COUNT = 1_000
WARM_UP_KEY_COUNT = 1_000_000
TIMED_KEY_COUNT = 500_000


def _open_dataset(folder: str, *, row_count: int, io: Any) -> Find:
    from ultar_dataloader import Dataset

    dataset = Dataset(folder, build_index=False, io=io or "auto")
    if len(dataset) != row_count:
        raise SystemExit(f"found {len(dataset)} rows of {row_count} in {folder}")
    index_of = dataset.index_of
    return lambda keys: [index_of(key) for key in keys]


def _rate(find: Find, row_numbers: Numbers, *, rows_per_shard: int | None = None) -> float:
    """With `rows_per_shard`, the answers due are places and not row numbers."""
    keys = texts_of(keys_of(row_numbers))
    # Collections that walk the list of keys would be charged to the lookups.
    gc.freeze()
    start = time.perf_counter()
    found = find(keys)
    seconds = time.perf_counter() - start
    due = places_of(row_numbers, rows_per_shard=rows_per_shard) if rows_per_shard else row_numbers
    for key, answer, answer_due in zip(keys, found, due.tolist(), strict=True):
        if answer != answer_due:
            raise SystemExit(f"found the key {key} at {answer} instead of {answer_due}")
    return len(keys) / seconds


def _warm_rate(find: Find, *, row_count: int, rows_per_shard: int | None = None) -> Answer:
    count = min(WARM_UP_KEY_COUNT + TIMED_KEY_COUNT, row_count)
    timed_count = count * TIMED_KEY_COUNT // (WARM_UP_KEY_COUNT + TIMED_KEY_COUNT)
    row_numbers = drawn_rows(count=count, row_count=row_count)
    _rate(find, row_numbers[timed_count:], rows_per_shard=rows_per_shard)
    return {"rate": _rate(find, row_numbers[:timed_count], rows_per_shard=rows_per_shard)}


def first_lookups(*, folder: str, row_count: int, io: str | None) -> Answer:
    row_numbers = drawn_rows(count=CHECKED_KEY_COUNT, row_count=row_count)
    return {"rate": _rate(_open_dataset(folder, row_count=row_count, io=io), row_numbers)}


def warm_lookups(*, folder: str, row_count: int, io: str | None) -> Answer:
    return _warm_rate(_open_dataset(folder, row_count=row_count, io=io), row_count=row_count)


def marked_lookups(*, folder: str, row_count: int, count: int) -> Answer:
    """Each is the first of a new dataset, and follows a `getppid`, which divides a trace."""
    for row_numbers in drawn_rows(count=count, row_count=row_count).reshape(-1, 1):
        os.getppid()
        # A trace does not show the reads of io_uring.
        _rate(_open_dataset(folder, row_count=row_count, io="threads"), row_numbers)
    return {}


def peer_build(*, module: str, folder: str, row_count: int, rows_per_shard: int) -> Answer:
    importlib.import_module(module)
    row_numbers = np.arange(row_count, dtype=np.uint64)
    keys, places = keys_of(row_numbers), places_of(row_numbers, rows_per_shard=rows_per_shard)
    start = time.perf_counter()
    STORES[module].build(Path(folder), keys, places)
    seconds = time.perf_counter() - start
    checked = drawn_rows(count=CHECKED_KEY_COUNT, row_count=row_count)
    _rate(STORES[module].open(Path(folder)), checked, rows_per_shard=rows_per_shard)
    return {"seconds": seconds}


def peer_warm_lookups(*, module: str, folder: str, row_count: int, rows_per_shard: int) -> Answer:
    find = STORES[module].open(Path(folder))
    return _warm_rate(find, row_count=row_count, rows_per_shard=rows_per_shard)
