"""Writes files with untrusted names under one folder: never outside it, and whole or not at all."""

import contextlib
import errno
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from ultar_dataloader.util.atomic import Burst
from ultar_dataloader.writing.names import normal

Existing = Literal["refuse", "overwrite", "skip"]

_PATH_BYTES_MAX = 4095
"""Folder by folder a longer path could be made, but few programs could open it."""

_FOLDER_FLAGS = os.O_PATH | os.O_DIRECTORY

_RENAME = "use --numbered"
_TOO_LONG = f"the name is too long; {_RENAME}, or `cat` with a redirection"
_UNFIT = f"the file system does not allow the name; {_RENAME}"
_FORBIDDEN = "permission is denied; change that, or choose another TARGET"
_FILE_AND_FOLDER = f"one name would be both a file and a folder; {_RENAME}"
_CAUSES = {
    errno.ENAMETOOLONG: _TOO_LONG,
    errno.EINVAL: _UNFIT,
    errno.EILSEQ: _UNFIT,
    errno.EACCES: _FORBIDDEN,
    errno.EPERM: _FORBIDDEN,
}
"""These concern one name. After others, such as a full disk, there is no use in going on."""


class RefusedError(Exception):
    """None of a row's files was written. The message is the cause and the way out."""


class Target:
    """Each folder is opened from the one above and never through a link, so none can lead out."""

    def __init__(self, path: str, existing: Existing) -> None:
        os.makedirs(path, exist_ok=True)
        self._root = os.open(path, _FOLDER_FLAGS)
        self._existing = existing
        self._folder_path = b""
        self._folder = os.dup(self._root)
        self._burst = Burst(Path(path))
        # A file system that ignores case can give two of our names one file.
        self._own_files: set[int] = set()
        self.written_count = 0
        self.kept_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._burst.close()
        os.close(self._folder)
        os.close(self._root)

    def write(self, stem: bytes, fields: Sequence[tuple[bytes, bytes]]) -> None:
        """Write STEM.FIELD for each field and payload, or raise `RefusedError`."""
        stem = normal(stem)
        folder_path, _, name = stem.rpartition(b"/")
        if b".." in folder_path.split(b"/") or any(b"/" in field for field, _ in fields):
            raise RefusedError(f"the name could lead outside TARGET; {_RENAME}")
        if any(len(stem) + 1 + len(field) > _PATH_BYTES_MAX for field, _ in fields):
            raise RefusedError(_TOO_LONG)
        try:
            self._enter(folder_path)
            files = [(b"%b.%b" % (name, field), payload) for field, payload in fields]
            wanted = [file for file in files if self._may_write(file[0])]
            # A rename replaces a link itself, where an open would write through it.
            statuses = self._burst.publish(wanted, self._folder)
        except OSError as error:
            if error.errno in _CAUSES:
                raise RefusedError(_CAUSES[error.errno]) from None
            raise
        if self._existing != "refuse":
            self._own_files.update(map(_identity, statuses))
        self.written_count += len(wanted)
        self.kept_count += len(files) - len(wanted)

    def _enter(self, folder_path: bytes) -> None:
        if folder_path == self._folder_path:
            return
        folder = os.dup(self._root)
        try:
            for part in filter(None, folder_path.split(b"/")):
                above, folder = folder, _open_folder(part, folder)
                os.close(above)
            folder, self._folder, self._folder_path = self._folder, folder, folder_path
        finally:
            os.close(folder)

    def _may_write(self, name: bytes) -> bool:
        try:
            status = os.lstat(name, dir_fd=self._folder)
        except FileNotFoundError:
            return True
        if stat.S_ISDIR(status.st_mode):
            raise RefusedError(_FILE_AND_FOLDER)
        if self._existing == "refuse":
            raise RefusedError("a file exists already; use --overwrite or --skip-existing")
        if _identity(status) in self._own_files:
            raise RefusedError(f"the file system takes the name for another row's; {_RENAME}")
        return self._existing == "overwrite"


def _open_folder(name: bytes, above: int) -> int:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=above)
    try:
        return os.open(name, _FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=above)
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=above).st_mode):
            raise RefusedError(
                "a folder on the way is a symbolic link; remove it, or choose another TARGET"
            ) from None
        raise RefusedError(_FILE_AND_FOLDER) from None


def _identity(status: os.stat_result) -> int:
    return status.st_dev << 64 | status.st_ino
