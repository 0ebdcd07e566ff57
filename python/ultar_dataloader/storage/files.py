"""Whole files, for Python's own use, whether a path is local or a URL. Failures are `OSError`s."""

import contextlib
import errno
import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

from ultar_dataloader._core import Answer
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.atomic import create_atomically, replacing
from ultar_dataloader.util.ranged import RangedFile

if TYPE_CHECKING:
    from ultar_dataloader.storage.remote.client import Errand
    from ultar_dataloader.storage.remote.object_version import ObjectVersion
    from ultar_dataloader.storage.remote.objects import Objects

_REOPEN_COUNT_MAX = 3


class Files:
    """URLs must have been admitted to the storage."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def stamp(self, path: bytes) -> tuple[Any, ...]:
        """Something that differs for each file, and each content that it has."""
        if not is_url(path):
            stat = os.stat(path)
            return os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        objects, url, errand = self._remote(path)
        return (objects.cache_id(url, objects.look_up(url, errand)),)

    def exists(self, path: bytes) -> bool:
        try:
            self.stamp(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def names(self, folder: bytes) -> list[bytes]:
        """What lies directly in a folder."""
        if not is_url(folder):
            return os.listdir(folder)
        objects, url, errand = self._remote(os.path.join(folder, b""))
        return list({os.fsencode(x.partition("/")[0]): None for x in objects.list(url, errand)})

    @contextlib.contextmanager
    def open(self, path: bytes) -> Iterator[BinaryIO]:
        """Give a file as it is now, to read all of. An object is downloaded first."""
        if not is_url(path):
            with open(path, "rb") as file:
                yield file
            return
        import tempfile

        objects, url, errand = self._remote(path)
        with tempfile.TemporaryFile() as copy:
            objects.download(url, copy, errand)
            copy.seek(0)
            yield copy

    def read(self, path: bytes) -> bytes:
        """All of a small file. On NFS, another machine may replace it while it is being read."""
        for _ in range(_REOPEN_COUNT_MAX):
            try:
                return self._read(path)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
        return self._read(path)

    def _read(self, path: bytes) -> bytes:
        with self.open(path) as file:
            return file.read()

    def open_in_place(self, path: bytes) -> BinaryIO:
        """Return a shard or an index, to read parts of."""
        if not is_url(path):
            return open(path, "rb")
        objects, url, errand = self._remote(path)
        size = objects.pin(url, errand).size
        return io.BufferedReader(
            RangedFile(size, lambda at, count: objects.read(url, (at, count), (), errand))
        )

    @contextlib.contextmanager
    def replacing(self, path: bytes) -> Iterator[BinaryIO]:
        """Give a local file that takes the place of the one at `path`, unless the block raises."""
        if not is_url(path):
            os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
            with replacing(os.fsdecode(path)) as file:
                yield file
            return
        from ultar_dataloader.util.atomic import scratch_folder

        objects, url, errand = self._remote(path)
        with scratch_folder() as folder, open(f"{folder}/upload", "w+b") as file:
            yield file
            file.flush()
            objects.put(url, file.name, errand)

    def create(self, path: bytes, content: bytes) -> None:
        """Write a whole file, or raise `FileExistsError`. Of several writers, one succeeds.

        An object that has this very content counts as written: a request that was sent again may
        have found its own first attempt.
        """
        if not is_url(path):
            os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
            create_atomically(os.fsdecode(path), content)
            return
        objects, url, errand = self._remote(path)
        try:
            objects.put(url, content, errand, is_new=True)
        except FileExistsError:
            with self.open(path) as file:
                if file.read() != content:
                    raise

    def read_range(self, path: bytes, offset: int, size: int) -> memoryview:
        """Part of a file as it is now, in one request. It is short if the file is."""
        if not is_url(path):
            with open(path, "rb") as file:
                # Both numbers may be another file's claim, and `read` allocates before it reads.
                file_bytes = os.fstat(file.fileno()).st_size
                file.seek(min(offset, file_bytes))
                return memoryview(file.read(min(size, file_bytes)))
        objects, url, errand = self._remote(path)
        try:
            return objects.fetch(url, (offset, size), errand, pinned=None)[0]
        except OSError:
            # Servers have many ways to refuse a range beyond the end.
            if objects.look_up(url, errand).size < offset + size:
                return memoryview(b"")
            raise

    def objects_below(self, folder: bytes) -> "dict[str, ObjectVersion]":
        """All objects below a URL, by relative name."""
        objects, url, errand = self._remote(os.path.join(folder, b""))
        return objects.list(url, errand)

    def pinned(self, path: bytes) -> "ObjectVersion":
        """The version of a remote shard that reads will get."""
        objects, url, errand = self._remote(path)
        return objects.pin(url, errand)

    def remove(self, path: bytes) -> None:
        """A file that is not there is no error."""
        with contextlib.suppress(FileNotFoundError):
            if is_url(path):
                objects, url, errand = self._remote(path)
                objects.remove(url, errand)
            else:
                os.unlink(path)

    def _remote(self, path: bytes) -> tuple["Objects", str, "Errand"]:
        from ultar_dataloader.storage.remote.client import Errand

        return self._storage.service().objects, os.fsdecode(path), Errand(Answer())
