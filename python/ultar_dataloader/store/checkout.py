"""`Checkout`: the local folder that a pull changes. No name may lead out of it."""

import contextlib
import errno
import os
import stat
from pathlib import Path

from ultar_dataloader._core import is_ours
from ultar_dataloader.errors import StoreError
from ultar_dataloader.util.atomic import sync_folder
from ultar_dataloader.util.shard_names import shard_of
from ultar_dataloader.util.walk import walk
from ultar_dataloader.versions.record import is_inside

Stamp = tuple[int, ...]


class Checkout:
    def __init__(self, folder: bytes) -> None:
        self.folder = folder
        self._real = os.path.join(os.path.realpath(folder), b"")
        self._checked: set[bytes] = set()
        self._changed: set[bytes] = set()

    def path(self, name: str) -> bytes:
        return os.path.join(self.folder, os.fsencode(name))

    def is_within(self, name: str) -> bool:
        """Whether no symbolic link leads the file's folder elsewhere."""
        parent = os.path.dirname(self.path(name))
        if parent not in self._checked:
            if not os.path.join(os.path.realpath(parent), b"").startswith(self._real):
                return False
            self._checked.add(parent)
        return True

    def check_within(self, name: str) -> None:
        if not self.is_within(name):
            raise StoreError(
                f"{os.fsdecode(self.path(name))!r}: a symbolic link leads it out of the folder; "
                "remove the link, or pull into another folder"
            )

    def stamp(self, name: str) -> Stamp | None:
        """Changes whenever the entry does. None if there is none."""
        try:
            found = os.lstat(self.path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            raise StoreError(
                f"{os.fsdecode(self.path(name))!r}: the name is too long for this file system; "
                "pull into a folder with a shorter path, or on another file system"
            ) from None
        return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns

    def names(self) -> list[str]:
        """All files that a version could have."""
        entries = walk(
            self.folder, skips=lambda x: x.name == b".git" or is_ours(x.name), follows_links=False
        )
        names = (os.fsdecode(x.name) for x in entries if not os.path.isdir(x.path))
        return list(filter(is_inside, names))

    def remove(self, name: str) -> None:
        """Also its index, and the folders that this leaves empty."""
        os.unlink(self.path(name))
        self.remove_index(name)
        with contextlib.suppress(OSError):
            while name := os.path.dirname(name):
                os.rmdir(self.path(name))

    def remove_index(self, name: str) -> None:
        if shard := shard_of(name):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path(shard + ".utix"))

    def install(self, ready: bytes, name: str, mtime_ns: int) -> None:
        """Move a file to its name. With the version's mtime, a commit need not hash it again."""
        path = self.path(name)
        if (parent := os.path.dirname(path)) not in self._changed:
            os.makedirs(parent, exist_ok=True)
            self._changed.add(parent)
        if (old := self.stamp(name)) and stat.S_ISREG(old[0]):
            os.chmod(ready, stat.S_IMODE(old[0]))
        if mtime_ns:
            with contextlib.suppress(OverflowError):
                os.utime(ready, ns=(mtime_ns, mtime_ns))
        # A killed pull must not leave the new shard with the old one's index.
        self.remove_index(name)
        os.replace(ready, path)

    def sync(self) -> None:
        """Make the renames survive a crash, where the file system can."""
        for folder in self._changed:
            sync_folder(Path(os.fsdecode(folder)))
