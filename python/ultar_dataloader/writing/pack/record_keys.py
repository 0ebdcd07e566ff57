"""`RecordKeys`: the keys that a run of `pack --records` has met, on disk, so memory stays flat."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ultar_dataloader.errors import PackError


class KnownKey(NamedTuple):
    place: str | None
    """Where a record with the key stands. None for a packed row that no record has claimed yet."""
    digest: bytes | None = None
    """Of a packed row, with its number."""
    number: int | None = None


def digest_of(fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    hasher = hashlib.blake2b(digest_size=16)
    for field, payload in sorted(fields):
        hasher.update(b"%d %d %b%b" % (len(field), len(payload), field, payload))
    return hasher.digest()


class RecordKeys:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.cursor().execute
        for setting in ("journal_mode = OFF", "synchronous = OFF", "cache_size = -32768"):
            self._run(f"PRAGMA {setting}")
        self._run("CREATE TABLE keys (key BLOB PRIMARY KEY, place, digest, number) WITHOUT ROWID")

    def add(self, key: bytes, known: KnownKey) -> KnownKey | None:
        """Note a key, and return what was known of it."""
        if self._run("INSERT OR IGNORE INTO keys VALUES (?, ?, ?, ?)", (key, *known)).rowcount:
            return None
        earlier = self.find(key)
        self._run("UPDATE keys SET place = ? WHERE key = ?", (known.place, key))
        return earlier

    def find(self, key: bytes) -> KnownKey | None:
        found = self._run("SELECT place, digest, number FROM keys WHERE key = ?", (key,)).fetchone()
        return KnownKey(*found) if found else None

    def unclaimed(self) -> Iterator[bytes]:
        """The keys of the packed rows that no record has."""
        return (key for (key,) in self._run("SELECT key FROM keys WHERE place IS NULL"))


@contextlib.contextmanager
def record_keys(path: str) -> Iterator[RecordKeys]:
    """Keep them in the empty file at `path`."""
    # Only this process knows the file, and some file systems have no locks.
    address = f"{Path(path).as_uri()}?nolock=1"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            yield RecordKeys(database)
    except sqlite3.OperationalError as error:
        folder = str(Path(path).parent)
        raise PackError(f"cannot keep a list of keys in {folder!r}: {error}; make room") from error
