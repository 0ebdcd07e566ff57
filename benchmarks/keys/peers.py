"""Store keys and their places in SQLite and RocksDB, each in the quickest way found."""

import multiprocessing
import os
import sqlite3
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness.processes import PROCESS_COUNT
from benchmarks.keys.synthetic_keys import Keys, Numbers, texts_of

BATCH_ROWS = 1_000
SQLITE_FILE = "keys.sqlite"
# A failed build is thrown away, so it needs no journal, and only one sync at its end.
SQLITE_SETUP = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA locking_mode = EXCLUSIVE;
    CREATE TABLE samples (key TEXT PRIMARY KEY, place INTEGER) WITHOUT ROWID;
    BEGIN;
"""
SQLITE_READING = """
    PRAGMA mmap_size = 2000000000;
    PRAGMA cache_size = -1000000;
    BEGIN;
"""

Find = Callable[[list[str]], list[int]]
"""Looks keys up one at a time. The loop is inside, so no wrapper's call is charged to a lookup."""


class Store(NamedTuple):
    build: Callable[[Path, Keys, Numbers], None]
    open: Callable[[Path], Find]


def _sorted(keys: Keys, places: Numbers) -> tuple[Keys, Numbers]:
    # Sorting by the first eight bytes as a number leaves little to the slower sort of texts.
    order = np.argsort(keys.view(">u8")[::2].astype(np.uint64))
    order = order[np.argsort(keys[order], kind="stable")]
    return keys[order], places[order]


def _build_sqlite(folder: Path, keys: Keys, places: Numbers) -> None:
    keys, places = _sorted(keys, places)
    with closing(sqlite3.connect(folder / SQLITE_FILE, isolation_level=None)) as database:
        database.executescript(SQLITE_SETUP)
        for start in range(0, len(keys), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            # Python binds `str` much faster than `bytes`.
            texts = texts_of(keys[batch])
            values: list[object] = [None] * (2 * len(texts))
            values[::2], values[1::2] = texts, places[batch].tolist()
            rows = "(?,?)," * (len(texts) - 1) + "(?,?)"
            # `OR FAIL` still refuses a repeated key, but does not prepare to undo the statement.
            database.execute(f"INSERT OR FAIL INTO samples VALUES {rows}", values)
        database.execute("COMMIT")
    with open(folder / SQLITE_FILE, "rb") as file:
        os.fsync(file)


def _open_sqlite(folder: Path) -> Find:
    uri = f"{(folder / SQLITE_FILE).as_uri()}?immutable=1"
    cursor = sqlite3.connect(uri, uri=True, isolation_level=None).executescript(SQLITE_READING)
    execute = cursor.execute
    return lambda keys: [
        execute("SELECT place FROM samples WHERE key = ?", (key,)).fetchone()[0] for key in keys
    ]


def _rocksdb_options() -> Any:
    import rocksdict

    options = rocksdict.Options(raw_mode=True)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    return options


def _write_table(path: str, keys: Keys, places: Numbers, low: bytes, high: bytes) -> None:
    import rocksdict

    is_own = (keys >= low) & (keys < high)
    keys, places = _sorted(keys[is_own], places[is_own])
    writer = rocksdict.SstFileWriter(_rocksdb_options())
    writer.open(path)
    for start in range(0, len(keys), BATCH_ROWS):
        batch = slice(start, start + BATCH_ROWS)
        values = places[batch].astype("<u8").view("V8").tolist()
        deque(map(writer.__setitem__, keys[batch].tolist(), values), maxlen=0)
    writer.finish()  # It syncs the file.


def _build_rocksdb(folder: Path, keys: Keys, places: Numbers) -> None:
    import rocksdict

    # Each process sorts and writes a range of its own, so the tables need no merge.
    sample = np.sort(keys[:: len(keys) // 10_000 + 1])
    bounds = [b"", *(part[0] for part in np.array_split(sample, PROCESS_COUNT)[1:]), b"\xff"]
    paths = [str(folder / f"{i}.sst") for i in range(PROCESS_COUNT)]
    fork = multiprocessing.get_context("fork")
    writers = [
        fork.Process(target=_write_table, args=(path, keys, places, *bounds[i : i + 2]))
        for i, path in enumerate(paths)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    ingestion = rocksdict.IngestExternalFileOptions()
    ingestion.set_move_files(True)
    database = rocksdict.Rdict(str(folder / "rocksdb"), _rocksdb_options())
    database.ingest_external_file(paths, ingestion)
    database.close()


def _open_rocksdb(folder: Path) -> Find:
    import rocksdict

    database: Any = rocksdict.Rdict(str(folder / "rocksdb"), _rocksdb_options())
    return lambda keys: [int.from_bytes(database[key.encode()], "little") for key in keys]


STORES = {
    "sqlite3": Store(_build_sqlite, _open_sqlite),
    "rocksdict": Store(_build_rocksdb, _open_rocksdb),
}
"""By the name of the module that each needs."""
