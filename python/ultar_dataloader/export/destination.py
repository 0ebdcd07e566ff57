"""`Destination`: all access to the files of an export."""

import contextlib
import errno
import os
from collections.abc import Iterable
from typing import Self

from ultar_dataloader.export.shard import ExportError
from ultar_dataloader.storage.location import Location
from ultar_dataloader.util.atomic import naming
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import printable

_COPY_BYTES = 32 << 20


class Destination:
    """A dataset's folder, in which files are named by relative paths.

    New files wait until the `with` block ends, and are dropped if it raises. `notes` and
    `warnings` collect what the user should be told of them, and `removals` what holds either way.
    """

    def __init__(self, folder: Location) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.removals: list[str] = []
        self._folder = folder
        self._spooled_bytes: dict[str, int] = {}
        self._outdated: list[str] = []
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            # The files wait here, so that a billion rows need no more memory.
            self._spool = self._held.enter_context(self._folder.draft())
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise ExportError(
                f"{printable(self._folder.path)} is read-only, and the files must lie with the "
                "shards; copy those, or link them into a new folder with `cp -rs`, and export that"
            ) from error
        return self

    def __exit__(self, *failure: object) -> None:
        with naming(str(self._folder)), self._held:
            if isinstance(failure[1], BaseException):
                raise failure[1]
            self._publish()

    def label(self, name: str) -> str:
        return printable((self._folder / name).path)

    def exists(self, name: str) -> bool:
        return (self._folder / name).exists()

    def read(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read()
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
        # It may be all that its folder was made for.
        self._held.callback(_remove_if_empty, os.path.dirname((self._folder / name).path))
        return self._held.enter_context((self._folder / name).replacing()).name

    def outdate(self, name: str) -> None:
        """Have a file removed before any new one appears."""
        self._outdated.append(name)

    def remove_now(self, name: str, *, reason: str) -> None:
        (self._folder / name).remove()
        self.removals.append(f"removed {self.label(name)}, {reason}")

    def _publish(self) -> None:
        for name in self._outdated:
            (self._folder / name).remove()
        self._spool.seek(0)
        with progress("writing", len(self._spooled_bytes), "files") as advance:
            for name, size in self._spooled_bytes.items():
                with (self._folder / name).replacing() as file:
                    for offset in range(0, size, _COPY_BYTES):
                        file.write(self._spool.read(min(_COPY_BYTES, size - offset)))
                advance(1)


def _remove_if_empty(folder: bytes) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)
