"""`Tags`: the names that people give to the versions of a folder or a store."""

import errno
import re
from collections.abc import Iterator

from msgspec import Struct

from ultar_dataloader.errors import VersionError
from ultar_dataloader.storage.location import Location
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions.envelope import Count
from ultar_dataloader.versions.record import seal, unseal

_NAME = re.compile(r"(?![0-9]+\Z)[A-Za-z0-9][A-Za-z0-9._+-]{0,99}")


class Tag(Struct, frozen=True):
    number: Count
    id: str


class Tags:
    """Each is a file with its name."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def __getitem__(self, name: str) -> Tag:
        if tag := self.find(name):
            return tag
        names = self.names()
        known = f"the tags are {listed(names)}" if names else "make one with `ultar-dataloader tag`"
        raise VersionError(f"{str(self._folder)!r}: there is no tag {name!r}; {known}")

    def find(self, name: str) -> Tag | None:
        location = self._location(name)
        try:
            return unseal("tag", location.read(), Tag, str(location))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise VersionError(f"{str(location)!r}: cannot be read: {error.strerror}") from None

    def names(self) -> list[str]:
        """None on a server that does not list."""
        try:
            return sorted(filter(_NAME.fullmatch, self._folder.names()))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EOPNOTSUPP, errno.EACCES):
                return []
            raise

    def items(self) -> Iterator[tuple[str, Tag]]:
        return ((name, tag) for name in self.names() if (tag := self.find(name)))

    def add(self, name: str, tag: Tag) -> Tag:
        """Return what the name then means. It never moves to another version."""
        try:
            self._location(name).create(seal("tag", tag))
        except FileExistsError:
            return self[name]
        return tag

    def remove(self, name: str) -> None:
        self._location(name).remove()

    def _location(self, name: str) -> Location:
        if not _NAME.fullmatch(name):
            raise VersionError(
                f"{name!r} cannot be a tag: one has up to 100 of the letters A to Z, digits and "
                ". _ + -, starts with a letter or digit, and is no number"
            )
        return self._folder / name
