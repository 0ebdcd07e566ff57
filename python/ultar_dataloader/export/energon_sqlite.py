"""Energon's `index.sqlite`: the rows go in first, in bulk, and the indexes are made afterwards."""

import contextlib
import itertools
import operator
import os
import sqlite3
import urllib.parse
from collections.abc import Callable, Iterable, Sequence

from ultar_dataloader._core import Listing
from ultar_dataloader.export.shard import (
    RENAME,
    ExportedShard,
    ExportError,
    is_utf8,
    members_by_row,
)
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted

# The file is not in place until it is whole, so it needs no journal. The cache bounds the sorts.
_OPENING = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA cache_size = -32768;
    PRAGMA temp_store = FILE;
    PRAGMA threads = 2;
    BEGIN;
    CREATE TABLE samples (
        tar_file_id INTEGER NOT NULL, sample_key TEXT NOT NULL, sample_index INTEGER NOT NULL,
        byte_offset INTEGER, byte_size INTEGER
    );
    CREATE TABLE sample_parts (
        tar_file_id INTEGER, sample_index INTEGER, part_name TEXT,
        content_byte_offset INTEGER, content_byte_size INTEGER
    );
"""
_INDEXES = (
    "UNIQUE INDEX idx_samples_sample_key ON samples (sample_key)",
    "INDEX idx_samples_by_tar_and_idx ON samples (tar_file_id, sample_index)",
    "INDEX idx_sample_parts_seq ON sample_parts (tar_file_id, sample_index, content_byte_offset)",
    "INDEX idx_sample_parts_full ON sample_parts"
    " (tar_file_id, sample_index, part_name, content_byte_offset, content_byte_size)",
)
_FIRST_REPEAT = """
    SELECT tar_file_id, sample_index FROM samples
    WHERE sample_key = (SELECT sample_key FROM samples GROUP BY 1 HAVING count(*) > 1 LIMIT 1)
    LIMIT 2
"""

_STATEMENT_ROWS = 240
"""Many rows to a statement halve the time. Before 3.32, SQLite allows one 999 values."""

_WITHOUT = "or export without --sqlite, which training does not need"


def build(
    path: str,
    shards: Sequence[ExportedShard],
    offsets_of: Callable[[ExportedShard], Sequence[int]],
    *,
    label: str,
) -> None:
    """Fill the empty file at `path`, which messages call `label`."""
    # Nobody else knows of the file, and some network file systems have no locks.
    uri = f"file://{urllib.parse.quote(os.fsencode(os.path.abspath(path)))}?nolock=1"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as database:
            database.executescript(_OPENING)
            with progress("loading", sum(shard.row_count for shard in shards)) as advance:
                for shard_id, shard in enumerate(shards):
                    offsets = offsets_of(shard)
                    for first, listing in shard.listings(members=True):
                        _check_text(shard, first, listing)
                        _load(database, shard_id, first, listing, offsets)
                        advance(listing.row_count)
            # Without a journal, a statement that fails would leave uncommitted rows in doubt.
            database.execute("COMMIT")
            _sort(database, shards)
    except sqlite3.Error as error:
        raise ExportError(
            f"{label}: {error}; it needs room there, and for sorting in $SQLITE_TMPDIR or /var/tmp"
        ) from error


def _check_text(shard: ExportedShard, first: int, listing: Listing) -> None:
    if is_utf8(b"\0".join([*listing.keys, *listing.fields])):
        return
    for row_number, key, members in members_by_row(first, listing):
        for name in (key + b"." + listing.fields[listing.member_fields[i]] for i in members):
            if not is_utf8(name):
                reason = f"the name {quoted(name)} is not UTF-8, as text in index.sqlite must be"
                raise shard.refusal(row_number, reason, f"{RENAME}, {_WITHOUT}")


def _load(
    database: sqlite3.Connection,
    shard_id: int,
    first: int,
    listing: Listing,
    offsets: Sequence[int],
) -> None:
    rows = range(first, first + listing.row_count)
    sizes = map(operator.sub, offsets[rows.start + 1 : rows.stop + 1], listing.starts)
    keys = map(bytes.decode, listing.keys)
    _insert(database, "samples", shard_id, [keys, rows, listing.starts, sizes])

    member_counts = map(operator.sub, listing.member_ends, [0, *listing.member_ends])
    member_rows = itertools.chain.from_iterable(map(itertools.repeat, rows, member_counts))
    # A listing may name fields of other rows, which are checked when their turn comes.
    names = [field.decode(errors="replace") for field in listing.fields]
    fields = map(names.__getitem__, listing.member_fields)
    columns = [member_rows, fields, listing.member_offsets, listing.member_sizes]
    _insert(database, "sample_parts", shard_id, columns)


def _insert(
    database: sqlite3.Connection, table: str, shard_id: int, columns: Sequence[Iterable[object]]
) -> None:
    """Both tables have the shard's number, and then four columns."""
    values = itertools.chain.from_iterable(zip(*columns, strict=True))
    row = f"({shard_id}, ?, ?, ?, ?)"
    while batch := tuple(itertools.islice(values, 4 * _STATEMENT_ROWS)):
        database.execute(f"INSERT INTO {table} VALUES {','.join([row] * (len(batch) // 4))}", batch)


def _sort(database: sqlite3.Connection, shards: Sequence[ExportedShard]) -> None:
    with progress("sorting", len(_INDEXES), "indexes") as advance:
        # Python handles Ctrl-C only when it runs, and a sort can take many minutes.
        database.set_progress_handler(lambda: None, 1_000_000)
        for index in _INDEXES:
            try:
                database.execute(f"CREATE {index}")
            except sqlite3.IntegrityError:
                raise _repeat_refusal(database, shards) from None
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                    raise KeyboardInterrupt from None
                raise
            advance(1)


def _repeat_refusal(database: sqlite3.Connection, shards: Sequence[ExportedShard]) -> ExportError:
    (earlier_id, earlier_row), (shard_id, row_number) = database.execute(_FIRST_REPEAT)
    shard: ExportedShard = shards[shard_id]
    return shard.refusal(
        row_number,
        f"row {earlier_row} of {quoted(shards[earlier_id].name)} has the same key, and "
        "index.sqlite holds each key once",
        f"give each sample a key of its own, {_WITHOUT}",
    )
