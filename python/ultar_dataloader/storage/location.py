"""`Location`: a file or a folder, by path or by URL, for Python's own reads and writes."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NamedTuple, Protocol, Self

from ultar_dataloader._core import Answer
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url, local_path
from ultar_dataloader.util import atomic, temporaries
from ultar_dataloader.util.arguments import PathLike
from ultar_dataloader.util.ranged import RangedFile
from ultar_dataloader.util.walk import walk

if TYPE_CHECKING:
    from ultar_dataloader.storage.remote.client import Errand
    from ultar_dataloader.storage.remote.objects import Objects

_REOPEN_COUNT_MAX = 3
_BLOCK_BYTES = 1 << 20


class Stat(NamedTuple):
    size: int
    """-1 for what is no regular file."""
    tag: str = ""
    """An object's ETag, or its time of change. A local file has none."""
    mtime_ns: int = 0
    """A local file's."""


class Location(Protocol):
    """It never changes, threads may share it, and it can be pickled. Failures are `OSError`s.

    Whatever is written appears whole or not at all, and makes the folders above it.
    """

    is_remote: ClassVar[bool]
    """Whether each operation costs a request."""

    path: bytes
    """As the engine takes it. A URL has no secrets."""

    def __str__(self) -> str:
        return os.fsdecode(self.path)

    def __truediv__(self, name: str | bytes) -> Self:
        """What lies below it, by a relative name."""
        return self.at(os.path.join(self.path, os.fsencode(name)))

    def at(self, path: bytes) -> Self:
        """Another path of the same kind, such as that of a shard's index."""

    def absolute(self, *, follow_links: bool = False) -> Self: ...

    def stat(self, *, pinned: bool = False) -> Stat:
        """As it is now; or with `pinned`, as `open` and the engine will read it."""

    def stamp(self) -> tuple[object, ...]:
        """Something that differs for each file, and each content that it has."""

    def exists(self) -> bool:
        try:
            self.stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def names(self) -> list[str]:
        """The files and folders directly in it. A folder that is not there has none."""

    def files(self) -> dict[str, Stat]:
        """All files below it, by relative name. Links to folders are not followed."""

    def read(self) -> bytes:
        """All of a small file. On NFS, another machine may replace it while it is being read."""
        for _ in range(_REOPEN_COUNT_MAX):
            try:
                with self.fetched() as file:
                    return file.read()
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
        with self.fetched() as file:
            return file.read()

    def read_range(self, offset: int, size: int) -> memoryview:
        """Part of it as it is now, in one request. It is short if the file is."""

    def open(self) -> BinaryIO:
        """To read parts of. An object is read as its storage first saw it, or not at all."""

    def fetched(self) -> AbstractContextManager[BinaryIO]:
        """Give a local file with all of it as it is now. An object is downloaded first."""

    def check_writable(self) -> None:
        """Raise for a kind of server that takes no writes, before any work is done for it."""

    def write(self, content: bytes | BinaryIO) -> None:
        """Create or replace it, with bytes or with the rest of an open file."""
        with self.replacing() as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                file.writelines(iter(lambda: content.read(_BLOCK_BYTES), b""))

    def replacing(self) -> AbstractContextManager[BinaryIO]:
        """Give a local file with a `name`, which takes its place unless the block raises."""

    def draft(self) -> AbstractContextManager[BinaryIO]:
        """Give a local file with a `name`, which `create` can publish in this folder.

        It is for content whose name is chosen at the end. The block's end removes the draft.
        """

    def create(self, content: bytes | BinaryIO) -> None:
        """Write bytes or a draft, or raise `FileExistsError`. Of several writers, one succeeds."""

    def remove(self) -> None:
        """A file that is not there is no error."""


def locate(path: str | bytes, storage: Storage) -> Location:
    """A URL must have been admitted to the storage, as those of `Inputs` and of shards are."""
    path = os.fsencode(path)
    return UrlLocation(path, storage) if is_url(path) else LocalLocation(path)


def locate_given(given: PathLike, storage: Storage) -> Location:
    """For a path or URL as the user has given it. The storage keeps its secrets."""
    return locate(storage.admit(local_path(os.fsencode(given))), storage)


@dataclass(unsafe_hash=True)
class LocalLocation(Location):
    path: bytes
    is_remote: ClassVar[bool] = False

    def at(self, path: bytes) -> Self:
        return replace(self, path=path)

    def absolute(self, *, follow_links: bool = False) -> Self:
        return self.at(os.path.realpath(self.path) if follow_links else os.path.abspath(self.path))

    def stat(self, *, pinned: bool = False) -> Stat:
        return _stat_of(os.stat(self.path))

    def stamp(self) -> tuple[object, ...]:
        status = os.stat(self.path)
        return os.path.abspath(self.path), status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def names(self) -> list[str]:
        try:
            return os.listdir(str(self))
        except FileNotFoundError:
            # A link that leads nowhere may stand for a disk that is not mounted.
            if os.path.lexists(self.path.rstrip(b"/")):
                raise
            return []

    def files(self) -> dict[str, Stat]:
        found = {}
        # Only root may list that of a disk.
        entries = walk(self.path, skips=lambda x: x.name == b"lost+found", follows_links=False)
        for entry in entries if self.names() else ():
            # It may have been removed since it was listed.
            with contextlib.suppress(FileNotFoundError):
                if isinstance(entry.status, OSError):
                    raise entry.status
                status = os.stat(entry.path) if entry.is_link else entry.status
                if stat.S_ISREG(status.st_mode):
                    found[os.fsdecode(entry.name)] = _stat_of(status)
        return found

    def read_range(self, offset: int, size: int) -> memoryview:
        with self.open() as file:
            # Both numbers may be another file's claim, and `read` allocates before it reads.
            file_bytes = os.fstat(file.fileno()).st_size
            file.seek(min(offset, file_bytes))
            return memoryview(file.read(min(size, file_bytes)))

    def open(self) -> BinaryIO:
        return open(self.path, "rb")

    def fetched(self) -> AbstractContextManager[BinaryIO]:
        return self.open()

    def check_writable(self) -> None:
        """Only a write can tell: some file systems say that they are writable until then."""

    def replacing(self) -> AbstractContextManager[BinaryIO]:
        self._make_parent()
        return atomic.replacing(str(self))

    def draft(self) -> AbstractContextManager[BinaryIO]:
        os.makedirs(self.path, exist_ok=True)
        temporaries.sweep_now_and_then(Path(str(self)))
        return temporaries.held(Path(str(self)), buffer_bytes=_BLOCK_BYTES)

    def create(self, content: bytes | BinaryIO) -> None:
        self._make_parent()
        if isinstance(content, bytes):
            atomic.create_atomically(str(self), content)
        else:
            atomic.publish_new(content, Path(str(self)))

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)

    def _make_parent(self) -> None:
        try:
            os.makedirs(os.path.dirname(self.path) or b".", exist_ok=True)
        except FileExistsError as error:
            # From `create`, that would mean that another writer has won.
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), error.filename) from None


@dataclass(unsafe_hash=True)
class UrlLocation(Location):
    path: bytes
    storage: Storage = field(repr=False)
    is_remote: ClassVar[bool] = True

    def at(self, path: bytes) -> Self:
        return replace(self, path=path)

    def absolute(self, *, follow_links: bool = False) -> Self:
        return self

    def stat(self, *, pinned: bool = False) -> Stat:
        look_up = self._objects.pin if pinned else self._objects.look_up
        version = look_up(str(self), _errand())
        return Stat(version.size, version.tag)

    def stamp(self) -> tuple[object, ...]:
        return (self._objects.cache_id(str(self), self._objects.look_up(str(self), _errand())),)

    def names(self) -> list[str]:
        return list(dict.fromkeys(name.partition("/")[0] for name in self.files()))

    def files(self) -> dict[str, Stat]:
        listed = self._objects.list(str(self / ""), _errand())
        return {name: Stat(version.size, version.tag) for name, version in listed.items()}

    def read_range(self, offset: int, size: int) -> memoryview:
        try:
            return self._objects.fetch(str(self), (offset, size), _errand(), pinned=None)[0]
        except OSError:
            # Servers have many ways to refuse a range beyond the end.
            if self.stat().size < offset + size:
                return memoryview(b"")
            raise

    def open(self) -> BinaryIO:
        def read(offset: int, size: int) -> object:
            return self._objects.read(str(self), (offset, size), (), _errand())

        return io.BufferedReader(RangedFile(self.stat(pinned=True).size, read))

    @contextlib.contextmanager
    def fetched(self) -> Iterator[BinaryIO]:
        import tempfile

        with tempfile.TemporaryFile() as copy:
            self._objects.download(str(self), copy, _errand())
            copy.seek(0)
            yield copy

    def check_writable(self) -> None:
        self._objects.server_of(str(self)).check_writable(str(self))

    @contextlib.contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        with self.draft() as file:
            yield file
            file.flush()
            self._objects.put(str(self), file.name, _errand())
        # What we have written ourselves is no surprise to later reads.
        self._objects.pins.pop(str(self), None)

    @contextlib.contextmanager
    def draft(self) -> Iterator[BinaryIO]:
        self.check_writable()
        with (
            temporaries.scratch_folder() as folder,
            open(folder / "draft", "w+b", _BLOCK_BYTES) as file,
        ):
            yield file

    def create(self, content: bytes | BinaryIO) -> None:
        file, errand = io.BytesIO(content) if isinstance(content, bytes) else content, _errand()
        file.flush()
        try:
            sent = content if isinstance(content, bytes) else content.name
            self._objects.put(str(self), sent, errand, is_new=True)
        except FileExistsError:
            # A request that was sent again may have found its own first attempt.
            if errand.answer.request_count == 1 or not self._has(file):
                raise

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._objects.remove(str(self), _errand())

    def _has(self, file: BinaryIO) -> bool:
        if file.seek(0, os.SEEK_END) != self.stat().size:
            return False
        file.seek(0)
        with self.fetched() as copy:
            blocks = iter(lambda: copy.read(_BLOCK_BYTES), b"")
            return all(block == file.read(_BLOCK_BYTES) for block in blocks)

    @property
    def _objects(self) -> "Objects":
        return self.storage.service().objects


def _stat_of(status: os.stat_result) -> Stat:
    return Stat(status.st_size if stat.S_ISREG(status.st_mode) else -1, "", status.st_mtime_ns)


def _errand() -> "Errand":
    from ultar_dataloader.storage.remote.client import Errand

    return Errand(Answer())
