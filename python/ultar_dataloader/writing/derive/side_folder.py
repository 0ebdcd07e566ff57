"""`SideFolder`: the side shards of `derive`, and the note beside each that says what it holds.

A note is removed before its shard is replaced, and written last. So one that is there is true.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
import numpy as np

from ultar_dataloader._core import Shard
from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.location import Location, locate_given
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike
from ultar_dataloader.views.view import Numbers
from ultar_dataloader.writing.new_index import NewIndex
from ultar_dataloader.writing.tar import NewMember, TarWriter

_NOTES = ".ultar-derived/"
_FORMAT = 1

_Number = Annotated[int, msgspec.Meta(ge=0)]
_Row = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _AnyNote(msgspec.Struct):
    format: int = _FORMAT


class Note(_AnyNote, kw_only=True):
    source: tuple[int, int, int]
    """The row count and the two digests of the source shard."""
    others: str
    """A hash of what joins and overlays gave to its rows."""
    computed: tuple[_Row, ...]
    """The rows that the function has seen, as the start and stop of each run."""
    written: tuple[_Row, ...]
    """Those for which it gave fields, which are the side shard's rows."""
    facts: tuple[_Number, _Number, _Number, _Number]
    """The side shard's size, row count and digests."""

    def __post_init__(self) -> None:
        for bounds in (self.computed, self.written):
            if len(bounds) % 2 or list(bounds) != sorted(bounds):
                raise ValueError("its rows are out of order")
        if sum(self.written[1::2]) - sum(self.written[::2]) != self.facts[1]:
            raise ValueError("its rows are not the side shard's")


def bounds_of(rows: Numbers) -> tuple[int, ...]:
    """Those of the runs in ascending numbers."""
    starts, lasts = rows[np.diff(rows, prepend=-2) != 1], rows[np.diff(rows, append=-1) != 1]
    return tuple(np.stack([starts, lasts + 1], axis=1).ravel().tolist())


def rows_in(bounds: tuple[int, ...]) -> Numbers:
    starts, stops = np.array(bounds, np.int64).reshape(-1, 2).T
    counts = stops - starts
    rows: Numbers = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
    return rows


class SideFolder:
    """It can be pickled. Its shards are named by their paths in it."""

    def __init__(self, out: PathLike, storage: Storage) -> None:
        self.location = locate_given(out, storage).absolute() / ""
        self.storage = storage

    def claim(self) -> dict[str, int]:
        """Make sure that no shard in it is someone else's. Return the size of each file."""
        sizes, mark = self.sizes(), self.location / _NOTES / "mark"
        if not any(name.startswith(_NOTES) for name in sizes):
            with self._explaining(), contextlib.suppress(FileExistsError):
                if any(name.endswith(".tar") for name in sizes) and not mark.exists():
                    raise PackError(
                        f"{str(self.location)!r} has shards that `derive` has not written; choose "
                        "a new folder"
                    )
                mark.create(b"")
        return sizes

    def sizes(self) -> dict[str, int]:
        with self._explaining():
            return {name: found.size for name, found in self.location.files().items()}

    def note(self, name: str, sizes: dict[str, int]) -> Note | None:
        """None if it or its shard is missing or damaged, so that the work is done again."""
        if f"{_NOTES}{name}.json" not in sizes:
            return None
        try:
            content = self._note_of(name).read()
            if msgspec.json.decode(content, type=_AnyNote).format > _FORMAT:
                raise PackError(f"{str(self.location)!r} is of a newer format; upgrade Ultar")
            note = msgspec.json.decode(content, type=Note)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        is_there = sizes.get(name) == note.facts[0] and f"{name}.utix" in sizes
        return note if is_there or not note.written else None

    def shard(self, name: str, note: Note) -> Shard:
        path = (self.location / name).path
        return Shard(path, path + b".utix", *note.facts)

    def write(self, name: str, samples: Iterable[list[NewMember]], key_rule: str) -> list[int]:
        """Replace a side shard, and return its facts. Then `put_note` must follow."""
        with (shard := self.location / name).replacing() as draft:
            tar = TarWriter(draft)
            for members in samples:
                tar.add(members)
            tar.finish()
            index = NewIndex(draft, group="adjacent", key_rule=key_rule)
            self._note_of(name).remove()
        index.publish(shard, self.storage)
        return index.facts

    def put_note(self, name: str, note: Note) -> None:
        if not note.written:
            for suffix in (".utix", ""):
                (self.location / (name + suffix)).remove()
        self._note_of(name).write(msgspec.json.encode(note) + b"\n")

    def _note_of(self, name: str) -> Location:
        return self.location / f"{_NOTES}{name}.json"

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PackError(
                f"cannot use {str(self.location)!r}: {error.strerror}; choose another folder"
            ) from error
