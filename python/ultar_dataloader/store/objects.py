"""`Store`: the objects of a store by relative name, whether it is a folder or a URL."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeVar

from ultar_dataloader.errors import DamagedStoreError, StoreError
from ultar_dataloader.shards.markers import SIGN, STORE_MARKER
from ultar_dataloader.storage.location import locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.atomic import NO_ROOM
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.versions import signs
from ultar_dataloader.versions.envelope import Envelope
from ultar_dataloader.versions.history import History
from ultar_dataloader.versions.record import File

FORMAT = 1

_OWN_NAMES = {"contents", "indexes", "leases", "packs", "recipes", "tags", "versions"}
_MARKER = STORE_MARKER.decode()
_REQUESTS_MAX = 8

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def damaged(label: str, cause: str) -> DamagedStoreError:
    remedy = (
        "restore it from a copy, or remove it and push again from a folder that has the version"
    )
    return DamagedStoreError._about(label, cause, remedy)


_ENVELOPE = Envelope(format=FORMAT, damaged=damaged, too_new=StoreError)
seal, unseal = _ENVELOPE.seal, _ENVELOPE.unseal
parse, check_format = _ENVELOPE.parse, _ENVELOPE.check_format


def key_of(name: str, file: File) -> str:
    """Files with one key share a chunk map, and a placed index if they are shards."""
    words = [file.content, str(file.size)]
    if file.facts:
        words.append(str(file.facts[1]))
    # An ETag tells the contents of one object apart, but not two objects.
    if not file.content.startswith("sha256:"):
        words.append(name)
    return short_hash(os.fsencode(" ".join(words)))


def index_name(key: str) -> str:
    return f"indexes/{key}.utix"


class Store:
    """Threads may share it. An object that is read and missing is a `DamagedStoreError`."""

    def __init__(self, root: bytes, storage: Storage) -> None:
        self.root = locate(root, storage) / ""
        self.storage = storage

    def __str__(self) -> str:
        return str(self.root)

    def path(self, name: str) -> bytes:
        return self.root.path + os.fsencode(name)

    def label(self, name: str) -> str:
        return os.fsdecode(self.path(name))

    def history(self) -> History:
        return History(self.root)

    def check(self) -> None:
        """Raise unless it is a store that this release understands."""
        if not self._is_marked():
            raise StoreError(
                f"{str(self)!r}: it is not a store, since it has no {_MARKER}; check "
                "the path, or make one with `ultar-dataloader push`"
            )

    def check_writable(self) -> None:
        with self._failing("", "written"):
            self.root.check_writable()

    def create(self) -> None:
        """Make it a store, unless it is one."""
        self.check_writable()
        if self._is_marked():
            return
        with self._failing("", "listed"):
            others = set(self.root.names()) - {_MARKER, SIGN.decode(), "lost+found"}
        # A store that has lost its marker gets it back.
        if any(name not in _OWN_NAMES and not name.startswith(".") for name in others):
            raise StoreError(
                f"{str(self)!r}: it holds other files and is not a store; give an empty folder"
            )
        self.write(_MARKER, seal("store", b""))

    def sign(self, history: History) -> None:
        """Tell readers which version they must find."""
        with self._failing(SIGN.decode(), "written"):
            if history.has_edits():
                signs.put(self.root, history)

    def find(self, name: str) -> bytes | None:
        """An object's bytes, or None if there is none."""
        with (
            self._failing(name, "read"),
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
        ):
            return (self.root / name).read()
        return None

    def read(self, name: str) -> bytes:
        if (data := self.find(name)) is None:
            raise self.missing(name)
        return data

    def read_range(self, name: str, offset: int, size: int) -> memoryview:
        with self._failing(name, "read"):
            try:
                data = (self.root / name).read_range(offset, size)
            except FileNotFoundError:
                raise self.missing(name) from None
        if len(data) < size:
            raise damaged(self.label(name), "it is cut short")
        return data

    def sizes(self, folder: str) -> dict[str, int]:
        """The objects in one of its folders, by their names within that."""
        with self._failing(folder, "listed"):
            return {name: found.size for name, found in (self.root / folder).files().items()}

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Give a local file, which becomes the object unless the block raises."""
        with self._failing(name, "written"), (self.root / name).replacing() as file:
            yield file

    def remove(self, name: str) -> None:
        with self._failing(name, "removed"):
            (self.root / name).remove()

    def each(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Do something that takes a request for each item, several at a time."""
        if not self.root.is_remote:
            return list(map(work, items))
        from ultar_dataloader.util.threads import Threads

        with Threads(_REQUESTS_MAX) as pool:
            return list(pool.map(work, items))

    def missing(self, name: str) -> DamagedStoreError:
        remedy = (
            "if gc has just run, try again, and otherwise push again from a folder that has the "
            "version"
        )
        return DamagedStoreError._about(self.label(name), "it is missing", remedy)

    def _is_marked(self) -> bool:
        if (data := self.find(_MARKER)) is not None:
            unseal("store", data, self.label(_MARKER))
        return data is not None

    @contextlib.contextmanager
    def _failing(self, name: str, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            remedy = "; make room, and run the command again" if error.errno in NO_ROOM else ""
            raise StoreError(f"{self.label(name)!r}: cannot be {verb}: {cause}{remedy}") from error
