"""`Destination`: all access to the files of an export."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from typing import Self

from ultar_dataloader.export.shard import ExportError
from ultar_dataloader.storage.files import Files
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.atomic import naming
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import printable

_MEMORY_BYTES_MAX = 32 << 20
"""More than this waits in a nameless file, so that a billion rows need no more memory."""


class Destination:
    """A dataset's folder, in which files are named by relative paths.

    New files wait until the `with` block ends, and are dropped if it raises. `notes` and
    `warnings` collect what the user should be told of them, and `removals` what holds either way.
    """

    def __init__(self, folder: str, files: Files) -> None:
        self._files = files
        self._is_local = not is_url(os.fsencode(folder))
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.removals: list[str] = []
        self._folder = folder
        place = folder if self._is_local else None
        self._spool = tempfile.SpooledTemporaryFile(_MEMORY_BYTES_MAX, dir=place)  # noqa: SIM115
        self._spooled_bytes: dict[str, int] = {}
        self._outdated: list[str] = []
        self._reserved = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._is_local and not os.access(self._folder, os.W_OK):
            raise ExportError(
                f"{printable(self._folder)} is read-only, and the files must lie with the shards; "
                "link the shards into a new folder with `cp -rs`, and export that"
            )
        return self

    def __exit__(self, *failure: object) -> None:
        with naming(self._folder), self._spool, self._reserved:
            if isinstance(failure[1], BaseException):
                raise failure[1]
            self._publish()

    def label(self, name: str) -> str:
        return printable(self._path(name))

    def exists(self, name: str) -> bool:
        return self._files.exists(self._path(name))

    def read(self, name: str) -> bytes | None:
        try:
            return self._files.read(self._path(name))
        except FileNotFoundError:
            return None

    def add(self, name: str, pieces: Iterable[bytes]) -> None:
        """Files appear in the order in which they are added."""
        if name in self._spooled_bytes:
            raise ExportError(f"two shards would both have {self.label(name)}; rename one")
        start = self._spool.tell()
        for piece in pieces:
            self._spool.write(piece)
        self._spooled_bytes[name] = self._spool.tell() - start

    def reserve(self, name: str) -> str:
        """Return the path of an empty local file to fill. It appears after all that are added."""
        folder = os.path.dirname(self._path(name))
        if self._is_local and not os.path.isdir(folder):
            os.mkdir(folder)
            self._reserved.callback(_remove_if_empty, folder)
        return self._reserved.enter_context(self._files.replacing(self._path(name))).name

    def outdate(self, name: str) -> None:
        """Have a file removed before any new one appears."""
        self._outdated.append(name)

    def remove_now(self, name: str, *, reason: str) -> None:
        self._remove(name)
        self.removals.append(f"removed {self.label(name)}, {reason}")

    def _remove(self, name: str) -> None:
        self._files.remove(self._path(name))

    def _path(self, name: str) -> bytes:
        return os.fsencode(os.path.join(self._folder, name))

    def _publish(self) -> None:
        for name in self._outdated:
            self._remove(name)
        self._spool.seek(0)
        with progress("writing", len(self._spooled_bytes), "files") as advance:
            for name, size in self._spooled_bytes.items():
                with self._files.replacing(self._path(name)) as file:
                    for offset in range(0, size, _MEMORY_BYTES_MAX):
                        file.write(self._spool.read(min(_MEMORY_BYTES_MAX, size - offset)))
                advance(1)


def _remove_if_empty(folder: bytes) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)
