"""`History`: a folder of records, one for each version, which only ever grows."""

import contextlib
import errno
import functools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.storage.location import Location
from ultar_dataloader.versions.record import (
    File,
    Purge,
    Record,
    content_id,
    damaged,
    files_of,
    shard_names_of,
)
from ultar_dataloader.versions.tags import Tags

_FETCHES_MAX = 16


@dataclass(frozen=True)
class Version:
    """As it stands: without what later purges have erased. Its id and record stay as they were."""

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
    purged_rows: Mapping[str, tuple[list[int], ...]] = field(default_factory=dict, repr=False)
    """By shard, what each purge has taken out. The version's edits number rows as before those."""
    is_purged: bool = False

    @functools.cached_property
    def shard_names(self) -> list[str]:
        return shard_names_of(self.files)

    @property
    def whole_shard_names(self) -> list[str]:
        """Those that a store keeps as whole files, and so cannot read samples from."""
        return [x for x in self.shard_names if is_pair(x) or self.files[x].is_packed]

    def after(self, purge: Purge, theirs: Mapping[str, File]) -> "Version":
        """`theirs` are the files of the purge's own version."""
        files, rows = dict(self.files), dict(self.purged_rows)
        successors = {(x.content, x.digest): name for name, x in purge.shards.items()}
        for name, file in self.files.items():
            if file.facts and (new := successors.get((file.content, file.facts[1]))):
                # Copies of one shard may have lost different rows.
                is_own_name = name in purge.shards and purge.shards[name].content == file.content
                new = name if is_own_name else new
                if is_own_name or not (name in theirs and theirs[name].identity == file.identity):
                    parts = zip(files_of(name), files_of(new), strict=False)
                    files |= {ours: theirs[x] for ours, x in parts if x in theirs}
                    rows[name] = *rows.get(name, ()), purge.shards[new].rows
        if replaced := [purge.edits[name] for name in self.edits if name in purge.edits]:
            erased = set(purge.erased)
            files = {name: file for name, file in files.items() if name not in erased}
            files |= {name: theirs[name] for names in replaced for name in names if name in theirs}
        if files == self.files:
            return self
        edits = tuple(purge.edits.get(name, [name])[0] for name in self.edits)
        return replace(self, files=files, edits=edits, purged_rows=rows, is_purged=True)


class History:
    """It shows the versions that there were at its first use, and those appended through it."""

    def __init__(self, parent: Location) -> None:
        """`parent` is a store, or a folder's `.ultar`."""
        self.folder = parent / "versions"
        self.tags = Tags(parent / "tags")
        self._purged: dict[int, Version] = {}
        self._records: list[tuple[Record, bytes]] = []

    @functools.cached_property
    def latest(self) -> int:
        """0 if there is no version."""
        try:
            names = self.folder.names()
        except (FileNotFoundError, NotADirectoryError):
            return 0
        except OSError as error:
            if not self.folder.is_remote or error.errno not in (errno.EOPNOTSUPP, errno.EACCES):
                raise self._unreadable(self.folder, error) from None
            return self._count_unlisted()
        return max((int(x) for x in names if len(x) == 8 and x.isdecimal()), default=0)

    def expect(self, number: int) -> None:
        """That version is known to exist, though a stale listing or a gap may hide it."""
        self.latest = max(self.latest, number)

    def refresh(self) -> None:
        """Show the versions that others have made since."""
        known = self.latest
        del self.latest
        self.expect(known)

    def head(self, number: int) -> bytes:
        """The first line of a record, which no other record has."""
        self._load(number)
        return self._records[number - 1][1].partition(b"\n")[0]

    def has_edits(self) -> bool:
        """Whether any version has had a deletion or an overlay."""
        self._load(self.latest)
        return any(record.edits for record, _ in self._records)

    def version(self, which: int | str, *, until: int | None = None) -> Version:
        """By its number or a tag. With `until`, as it stood while that was the latest."""
        if isinstance(which, str):
            tag = self.tags[which]
            if (version := self.version(tag.number, until=until)).id != tag.id:
                cause = f"the tag {which!r} belongs to another history"
                raise damaged(str(self.folder), cause)
            return version
        number = which
        if not 1 <= number <= self.latest:
            known = f"the latest is {self.latest}, and `ultar-dataloader log` lists them"
            raise VersionError(
                f"{str(self.folder)!r}: there is no version {number}; "
                + (known if self.latest else "make one with `ultar-dataloader commit`")
            )
        return self._as_it_stands(next(self._replay(number, number)), until)

    def versions(self) -> Iterator[Version]:
        """Oldest first."""
        return (self._as_it_stands(x, None) for x in self._replay(1, self.latest))

    def purges(self) -> dict[int, Purge]:
        """By the number of the version that each has made, in order."""
        self._load(self.latest)
        return {x.number: x.purge for x, _ in self._records if x.purge}

    def purged_keys(self) -> set[str]:
        return {key for purge in self.purges().values() for key in purge.keys}

    def append(self, record: bytes) -> None:
        """Raises `FileExistsError` if the record's number is taken."""
        number = Record.decode(record, str(self.folder)).number
        latest = self.latest
        assert number <= latest + 1, "a history has no gaps"
        try:
            self._location(number).create(record)
        except FileExistsError:
            if not self._has(number, record):
                del self.latest
                raise
        self.latest = max(latest, number)

    def check_shared(self, other: "History") -> None:
        """Raise unless one history is the start of the other."""
        for ours, theirs in zip(self.versions(), other.versions(), strict=False):
            if ours.id != theirs.id:
                raise VersionError(
                    f"{str(self.folder)!r}: the history has diverged from that in "
                    f"{str(other.folder)!r}: version {ours.number} is {ours.id[:12]} in one and "
                    f"{theirs.id[:12]} in the other; pull the store into a new folder and commit "
                    "your changes there, or use another store"
                )

    def take_records(self, other: "History", last: int) -> None:
        for version in other.versions():
            if self.latest < version.number <= last:
                try:
                    self.append(version.record)
                except FileExistsError:
                    self.check_shared(other)

    def take_tags(self, other: "History", also: int | str | None = None) -> list[str]:
        """Return a sentence for each that means another version here. A web server lists none."""
        tags = dict(other.tags.items())
        if isinstance(also, str):
            tags[also] = other.tags[also]
        conflicts = []
        for name, tag in tags.items():
            if tag.number <= self.latest:
                ours = self.tags.find(name) or self.tags.add(name, tag)
                if ours != tag:
                    conflicts.append(
                        f"the tag {name!r} stays version {ours.number} in {str(self.folder)!r}, "
                        f"and is not made {tag.number}; remove one"
                    )
        return conflicts

    def _has(self, number: int, record: bytes) -> bool:
        """A request that a proxy has sent again may have found its own first attempt."""
        try:
            return self._location(number).read() == record
        except FileNotFoundError:
            # NFS may still remember that there was no such file.
            return False

    def _location(self, number: int) -> Location:
        return self.folder / f"{number:08d}"

    def _as_it_stands(self, version: Version, until: int | None) -> Version:
        # Damage to a later record need not close this version. Shards that differ will.
        with contextlib.suppress(VersionError):
            self._load(self.latest)
        for record, _ in self._records[version.number : until]:
            if purge := record.purge:
                if record.number not in self._purged:
                    self._purged[record.number] = next(self._replay(record.number, record.number))
                version = version.after(purge, self._purged[record.number].files)
        return version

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
                raise damaged(str(self._location(number)), "it belongs to another history")
            if number >= first:
                about = number, record.id, parent, record.message, record.time
                yield Version(*about, dict(files), tuple(edits), data)
            parent = record.id

    def _load(self, last: int) -> None:
        numbers = range(len(self._records) + 1, last + 1)
        if not self.folder.is_remote or len(numbers) < 2:
            self._records.extend(map(self._read, numbers))
            return
        from ultar_dataloader.util.threads import Threads

        with Threads(_FETCHES_MAX) as pool:
            self._records.extend(pool.map(self._read, numbers))

    def _read(self, number: int) -> tuple[Record, bytes]:
        location = self._location(number)
        try:
            data = location.read()
        except OSError as error:
            raise self._unreadable(location, error) from None
        return Record.decode(data, str(location)), data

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
        """Where listing is not allowed, S3 and CloudFront deny what is absent.

        A record that is there and denied looks the same. A sign tells of that one.
        """
        try:
            return self._location(number).exists()
        except OSError as error:
            if error.errno != errno.EACCES or number == 1 or not self._denies_the_absent:
                raise self._unreadable(self._location(number), error) from None
        return False

    @functools.cached_property
    def _denies_the_absent(self) -> bool:
        try:
            self._location(0).exists()
        except OSError as error:
            return error.errno == errno.EACCES
        return False

    @staticmethod
    def _unreadable(location: Location, error: OSError) -> VersionError:
        if isinstance(error, FileNotFoundError):
            return damaged(str(location), "this record is missing")
        return VersionError(f"{str(location)!r}: cannot be read: {error.strerror}")


def next_record(
    parent: Version | None,
    files: Mapping[str, File],
    edits: Sequence[str],
    message: str,
    purge: Purge | None = None,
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
        purge=purge,
    ).encode()
