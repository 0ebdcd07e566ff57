"""`Note`: which results a side shard holds. It is the shard's last member, so it is always true."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.location import Location
from ultar_dataloader.views.runs import spread
from ultar_dataloader.views.view import Numbers
from ultar_dataloader.writing.derive.fingerprint import Fingerprint
from ultar_dataloader.writing.tar import NewMember

FORMAT = 2

_MEMBER = b"__derived__"
"""Readers of WebDataset pass over such a name."""

_BLOCK_BYTES, _END_MARKER_BYTES, _LENGTH_BYTES = 512, 1024, 16
_TAIL_BYTES = 4096

_Row = Annotated[int, Meta(ge=0, lt=2**62)]


class Source(Struct, frozen=True):
    """A source shard, as it was read."""

    facts: tuple[int, int, int]
    """Its row count and its two digests."""
    reading: str
    """A hash of which fields were read, under which names."""
    path: str = ""
    """A hash of where it lay."""
    joins: str = ""
    """A hash of where those lay that were joined to it."""
    stamp: str = ""
    """A hash of its date or ETag. While that stays, `checksums` need not be compared."""
    checksums: str = ""
    """A hash of those in its index, if it has any."""

    def has_facts(self, facts: tuple[int, ...]) -> bool:
        """An index of version 1 has no digest of the payloads."""
        return self.facts[:2] == facts[:2] and len({self.facts[2], facts[2]} - {0}) < 2


class _AnyNote(Struct, frozen=True):
    format: int


class Note(_AnyNote, frozen=True, kw_only=True):
    function: Fingerprint
    source: Source
    computed: tuple[_Row, ...]
    """The rows that the function has seen, as the start and stop of each run."""
    written: tuple[_Row, ...]
    """Those for which it gave fields, which are the side shard's rows."""
    inputs: bytes = b""
    """For each computed row, 64 bits for what joins and overlays gave to it; empty if all are 0."""
    key_rule: str = "first-dot"
    others: str = ""
    """In the place of `inputs`, version 1 has one hash for all rows."""

    def __post_init__(self) -> None:
        for bounds in (self.computed, self.written):
            if len(bounds) % 2 or list(bounds) != sorted(bounds):
                raise ValueError("its rows are out of order")
            if bounds and bounds[-1] > self.source.facts[0]:
                raise ValueError("its rows are not the source's")
        if len(self.inputs) not in (0, 8 * count_in(self.computed)):
            raise ValueError("its inputs are not for its rows")

    def input_hashes(self) -> Numbers:
        return np.frombuffer(self.inputs or bytes(8 * count_in(self.computed)), "<u8")

    def as_member(self) -> NewMember:
        """It fills whole blocks and ends with its length, so it is found from the tar's end."""
        text = msgspec.json.encode(self) + b"\n"
        size = len(text) + _LENGTH_BYTES + -(len(text) + _LENGTH_BYTES) % _BLOCK_BYTES
        return _MEMBER, size, [text + (b"%d\n" % size).rjust(size - len(text))]


class _FirstNote(_AnyNote, frozen=True):
    source: tuple[int, int, int]
    others: str
    computed: tuple[_Row, ...]
    written: tuple[_Row, ...]
    facts: tuple[int, int, int, int]


def note_in(shard: Location, size: int) -> Note | None:
    """None if it is damaged, so that the work is done again."""
    end = size - _END_MARKER_BYTES
    tail = bytes(shard.read_range(max(0, end - _TAIL_BYTES), min(max(0, end), _TAIL_BYTES)))
    try:
        if not 0 < (length := int(tail[-_LENGTH_BYTES:])) < end:
            return None
        text = tail[-length:] if length <= len(tail) else shard.read_range(end - length, length)
        text = bytes(text[:-_LENGTH_BYTES])
        _check_format(text, shard)
        return msgspec.json.decode(text, type=Note)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def upgraded(file: Location, size: int | None, function: Fingerprint, reading: str) -> Note | None:
    """Version 1 has the note in a file of its own, and no side shard if there are no results."""
    try:
        _check_format(text := file.read(), file)
        old = msgspec.json.decode(text, type=_FirstNote)
        if count_in(old.written) != old.facts[1] or (old.written and size != old.facts[0]):
            return None
        own: Any = {name: getattr(old, name) for name in ("computed", "written", "others")}
        return Note(1, function=function, source=Source(old.source, reading), **own)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _check_format(text: bytes, file: Location) -> None:
    if msgspec.json.decode(text, type=_AnyNote).format > FORMAT:
        raise PackError(f"{str(file)!r} is of a newer format; upgrade Ultar")


def bounds_of(rows: Numbers) -> tuple[int, ...]:
    """Those of the runs in ascending numbers."""
    if not len(rows) or rows[-1] - rows[0] == len(rows) - 1:
        return (int(rows[0]), int(rows[-1]) + 1) if len(rows) else ()
    starts, lasts = rows[np.diff(rows, prepend=-2) != 1], rows[np.diff(rows, append=-1) != 1]
    return tuple(np.stack([starts, lasts + 1], axis=1).ravel().tolist())


def rows_in(bounds: tuple[int, ...]) -> Numbers:
    starts, stops = np.array(bounds, np.int64).reshape(-1, 2).T
    return spread(starts, stops - starts)


def count_in(bounds: tuple[int, ...]) -> int:
    return sum(bounds[1::2]) - sum(bounds[::2])
