"""`History`: a folder of records, one for each version, which only ever grows."""

import errno
import functools
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ultar_dataloader.errors import UltarWarning, VersionError
from ultar_dataloader.storage.files import Files
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.versions.record import OVERLAYS, File, Record, content_id, damaged

__all__ = ["OVERLAYS", "File", "History", "Version", "next_record"]

_FETCHES_MAX = 16


@dataclass(frozen=True)
class Version:
    number: int
    id: str
    parent: str | None
    """The id of the version before."""
    message: str
    time: str
    files: Mapping[str, File] = field(repr=False)
    """All files by relative name, with those under `OVERLAYS`, which have no facts."""
    edits: tuple[str, ...] = field(repr=False)
    """The files that describe its deletions and overlays, oldest first."""
    record: bytes = field(repr=False)

    @functools.cached_property
    def shard_names(self) -> list[str]:
        """In the order of their rows."""
        return sorted((name for name, file in self.files.items() if file.facts), key=os.fsencode)


class History:
    """It shows the versions that there were at its first use, and those appended through it."""

    def __init__(self, folder: bytes, files: Files) -> None:
        self.folder = folder
        self._files = files
        self._records: list[tuple[Record, bytes]] = []
        self._is_end_denied = False

    @functools.cached_property
    def latest(self) -> int:
        """0 if there is no version."""
        try:
            names = self._files.names(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return 0
        except OSError as error:
            if not is_url(self.folder) or error.errno not in (errno.EOPNOTSUPP, errno.EACCES):
                raise self._unreadable(self.folder, error) from None
            return self._count_unlisted()
        return max((int(x) for x in names if len(x) == 8 and x.isdigit()), default=0)

    def newest(self) -> Version:
        """The latest version, for a reader who has named none."""
        version = self.version(self.latest)
        if self._is_end_denied:
            message = (
                f"{os.fsdecode(self.path(self.latest + 1))!r}: the server denies this as it does "
                f"what is absent, so version {self.latest} is taken for the latest. If there is a "
                "later one, its deleted rows are read; allow listing, or give version="
            )
            warnings.warn(message, UltarWarning, stacklevel=2)
        return version

    def version(self, number: int) -> Version:
        if not 1 <= number <= self.latest:
            known = f"the latest is {self.latest}, and `ultar-dataloader log` lists them"
            raise VersionError(
                f"{os.fsdecode(self.folder)!r}: there is no version {number}; "
                + (known if self.latest else "make one with `ultar-dataloader commit`")
            )
        return next(self._replay(number, number))

    def versions(self) -> Iterator[Version]:
        """Oldest first."""
        return self._replay(1, self.latest)

    def append(self, record: bytes) -> None:
        """Raises `FileExistsError` if the record's number is taken."""
        number = Record.decode(record, os.fsdecode(self.folder)).number
        latest = self.latest
        assert number <= latest + 1, "a history has no gaps"
        try:
            self._files.create(self.path(number), record)
        except FileExistsError:
            del self.latest
            raise
        self.latest = max(latest, number)

    def path(self, number: int) -> bytes:
        return os.path.join(self.folder, b"%08d" % number)

    def _replay(self, first: int, last: int) -> Iterator[Version]:
        self._load(last)
        files: dict[str, File] = {}
        edits: list[str] = []
        parent = None
        for number, (record, data) in enumerate(self._records[:last], 1):
            for name in record.removed:
                files.pop(name, None)
            files.update(record.files)
            edits[record.edits_kept :] = record.edits
            is_whole = number < last or content_id(files, edits) == record.id
            if (record.number, record.parent) != (number, parent) or not is_whole:
                raise damaged(os.fsdecode(self.path(number)), "it belongs to another history")
            if number >= first:
                about = number, record.id, parent, record.message, record.time
                yield Version(*about, dict(files), tuple(edits), data)
            parent = record.id

    def _load(self, last: int) -> None:
        numbers = range(len(self._records) + 1, last + 1)
        if not is_url(self.folder) or len(numbers) < 2:
            self._records.extend(map(self._read, numbers))
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_FETCHES_MAX) as pool:
            self._records.extend(pool.map(self._read, numbers))

    def _read(self, number: int) -> tuple[Record, bytes]:
        path = self.path(number)
        try:
            with self._files.open(path) as file:
                data = file.read()
        except OSError as error:
            raise self._unreadable(path, error) from None
        return Record.decode(data, os.fsdecode(path)), data

    def _count_unlisted(self) -> int:
        """Double the step while records exist, and then halve it."""
        count, step = 0, 1
        while self._exists(count + step):
            # This ends the search on a server that answers every request.
            self._load(1)
            count, step = count + step, step * 2
        while step := step // 2:
            count += step * self._exists(count + step)
        return count

    def _exists(self, number: int) -> bool:
        """Where listing is not allowed, S3 and CloudFront deny what is absent."""
        try:
            return self._files.exists(self.path(number))
        except OSError as error:
            if error.errno != errno.EACCES or number == 1 or not self._denies_the_absent:
                raise self._unreadable(self.path(number), error) from None
        self._is_end_denied = True
        return False

    @functools.cached_property
    def _denies_the_absent(self) -> bool:
        try:
            self._files.exists(self.path(0))
        except OSError as error:
            return error.errno == errno.EACCES
        return False

    @staticmethod
    def _unreadable(path: bytes, error: OSError) -> VersionError:
        if isinstance(error, FileNotFoundError):
            return damaged(os.fsdecode(path), "this record is missing")
        return VersionError(f"{os.fsdecode(path)!r}: cannot be read: {error.strerror}")


def next_record(
    parent: Version | None, files: Mapping[str, File], edits: Sequence[str], message: str
) -> bytes:
    """The record of a version with these files and edits."""
    old_files, old_edits = (parent.files, parent.edits) if parent else ({}, ())
    pairs = list(zip(old_edits, edits, strict=False))
    kept = next((i for i, (old, new) in enumerate(pairs) if old != new), len(pairs))
    return Record(
        number=parent.number + 1 if parent else 1,
        id=content_id(files, edits),
        parent=parent.id if parent else None,
        time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        message=message,
        nonce=os.urandom(8).hex(),
        files={name: file for name, file in files.items() if old_files.get(name) != file},
        removed=sorted(old_files.keys() - files.keys()),
        edits_kept=kept,
        edits=list(edits[kept:]),
    ).encode()
