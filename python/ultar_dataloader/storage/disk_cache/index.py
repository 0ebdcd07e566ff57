"""The hash table that says where in the packs a member may be.

It gives only hints, which the records confirm, so it is read without a lock and its slots have no
checksums. A slot never moves, so a reader cannot lose one member to the writing of another.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self
from zlib import crc32

from ultar_dataloader.errors import UltarError

_MAGIC = b"ULTARMEM"
_VERSION = 1

# Each of these is followed by its CRC-32. Every version opens with the first.
_FORMAT = struct.Struct("<8sI")
_SIZE = struct.Struct("<Q")
_STATE = struct.Struct("<IIQ")
_SIZE_OFFSET = 16
_STATE_OFFSET = 28
_HEADER_BYTES = 48

_SLOT = struct.Struct("<8sII")
"""A member's tag, its pack's number, and its record's offset in the pack."""

_TAG = struct.Struct("<II")
"""The hash of the member's region, and the CRC-32 of its key."""

_REGION_BYTES = 16 << 10
"""Members that start in one such stretch of an object share a probe, and so a system call."""

_PROBE_SLOTS = 512
"""The slots that are read together, and among which a member's lies.

They hold sixteen regions of 500-byte members. In a table under half full, one in 10^10 overflows.
"""

_PROBE_BYTES = _PROBE_SLOTS * _SLOT.size

_SLOT_COUNT_MAX = 1 << 32
"""A region's hash can reach no more."""

RecordAddress = tuple[int, int]
"""A pack's number, and an offset in it."""

Tag = tuple[int, bytes]
"""The hash of a member's region, and the bytes by which its slot is known."""


class State(NamedTuple):
    """What saves a writer from listing the packs. Their numbers start at 1."""

    first_pack: int
    last_pack: int
    last_pack_bytes_max: int


def index_bytes(size_bytes: int) -> int:
    """A sixteenth of the cache, which 500-byte members fill less than half."""
    slot_count = min(max(size_bytes // 256, _PROBE_SLOTS), _SLOT_COUNT_MAX)
    return _HEADER_BYTES + slot_count * _SLOT.size


def tags_of(keys: Iterable[bytes]) -> list[Tag]:
    tags = []
    previous, region_hash = None, 0
    for key in keys:
        region = key[:16], int.from_bytes(key[16:24], "little") // _REGION_BYTES
        if region != previous:
            previous = region
            digest = hashlib.blake2s(region[0] + region[1].to_bytes(8, "little")).digest()
            region_hash = int.from_bytes(digest[:4], "little")
        tags.append((region_hash, _TAG.pack(region_hash, crc32(key))))
    return tags


class Index:
    """An open table. Only the holder of the writers' lock may change it."""

    def __init__(self, descriptor: int, *, size_bytes: int) -> None:
        self._descriptor = descriptor
        self.size_bytes = size_bytes
        self._home_count = (index_bytes(size_bytes) - _HEADER_BYTES) // _SLOT.size
        self._home_count -= _PROBE_SLOTS - 1

    @classmethod
    def open(cls, folder: str, flags: int) -> Self | None:
        """Return None if the table is missing or its header is damaged."""
        path = f"{folder}/index"
        try:
            descriptor = os.open(path, flags)
        except FileNotFoundError:
            return None
        index = None
        try:
            header = os.pread(descriptor, _STATE_OFFSET, 0)
            magic, version = _unseal(_FORMAT, header) or (b"", 0)
            if magic == _MAGIC and version > _VERSION:
                raise UltarError(
                    f"{path!r}: the cache is of format {version}, and this release reads format "
                    f"{_VERSION}; upgrade ultar-dataloader, or give another cache_dir="
                )
            size = _unseal(_SIZE, header[_SIZE_OFFSET:])
            if (magic, version) == (_MAGIC, _VERSION) and size is not None:
                index = cls(descriptor, size_bytes=size[0])
            return index
        finally:
            if index is None:
                os.close(descriptor)

    @classmethod
    def create(cls, folder: str, size_bytes: int) -> Self:
        """Make an empty table, where there is none."""
        descriptor = os.open(f"{folder}/index", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        index = cls(descriptor, size_bytes=size_bytes)
        try:
            os.ftruncate(descriptor, index_bytes(size_bytes))
            index._write(_seal(_FORMAT, _MAGIC, _VERSION) + _seal(_SIZE, size_bytes), 0)
        except BaseException:
            index.close()
            raise
        return index

    @staticmethod
    def remove(folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{folder}/index")

    def close(self) -> None:
        os.close(self._descriptor)

    def read_state(self) -> State | None:
        values = _unseal(_STATE, os.pread(self._descriptor, _STATE.size + 4, _STATE_OFFSET))
        return None if values is None else State(*values)

    def write_state(self, state: State) -> None:
        self._write(_seal(_STATE, *state), _STATE_OFFSET)

    def find(self, tags: Iterable[Tag]) -> list[RecordAddress | None]:
        addresses: list[RecordAddress | None] = []
        previous, probe = None, b""
        for region_hash, tag in tags:
            if region_hash != previous:
                previous = region_hash
                probe = self._read_probe(self._probe_offset(region_hash))
                probe = probe[_search_start(probe, region_hash) :]
            at = probe.find(tag)
            addresses.append(None if at % _SLOT.size else _SLOT.unpack_from(probe, at)[1:])
        return addresses

    def insert(self, entries: Iterable[tuple[Tag, RecordAddress]], state: State) -> None:
        for region_hash, group in itertools.groupby(entries, key=lambda entry: entry[0][0]):
            probe_offset = self._probe_offset(region_hash)
            probe = bytearray(self._read_probe(probe_offset))
            spare = _spare_slots(probe, state)
            search_start = _search_start(probe, region_hash)
            start, end = _PROBE_BYTES, 0
            for (_, tag), address in group:
                at = probe.find(tag, search_start)
                if at % _SLOT.size:
                    at = next(spare)
                _SLOT.pack_into(probe, at, tag, *address)
                start, end = min(start, at), max(end, at + _SLOT.size)
            self._write(probe[start:end], probe_offset + start)

    def entries(self, state: State) -> Iterator[Sequence[tuple[Tag, RecordAddress]]]:
        """Yield the slots of the packs that remain, a stretch of the table at a time."""
        offset = _HEADER_BYTES
        while True:
            try:
                # The table of a large cache is mostly holes.
                offset = os.lseek(self._descriptor, offset, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            stretch = os.pread(self._descriptor, _PROBE_BYTES, offset)
            yield sorted(
                ((_TAG.unpack(tag)[0], tag), (pack, record_offset))
                for tag, pack, record_offset in _SLOT.iter_unpack(_whole_probe(stretch))
                if state.first_pack <= pack <= state.last_pack
            )
            offset += _PROBE_BYTES

    def _probe_offset(self, region_hash: int) -> int:
        return _HEADER_BYTES + (region_hash * self._home_count >> 32) * _SLOT.size

    def _read_probe(self, offset: int) -> bytes:
        return _whole_probe(os.pread(self._descriptor, _PROBE_BYTES, offset))

    def _write(self, content: bytes | bytearray, offset: int) -> None:
        while content:
            written_bytes = os.pwrite(self._descriptor, content, offset)
            content, offset = content[written_bytes:], offset + written_bytes


def _whole_probe(content: bytes) -> bytes:
    """What a file that was cut short lacks counts as empty slots."""
    return content.ljust(_PROBE_BYTES, b"\0")


def _search_start(probe: bytes | bytearray, region_hash: int) -> int:
    """No slot of the region lies before this offset, which spares each new member a full search."""
    # One byte is far quicker to look for, and a table of large members is mostly empty.
    first = probe.find(region_hash & 0xFF)
    at = probe.find(region_hash.to_bytes(4, "little"), first)
    return len(probe) if at < 0 else at - at % _SLOT.size


def _spare_slots(probe: bytearray, state: State) -> Iterator[int]:
    """Yield the offsets of slots that name no pack, then of the oldest, without end."""
    first_pack, last_pack, _ = state
    offsets = range(0, _PROBE_BYTES, _SLOT.size)
    for at, (_, pack, _) in zip(offsets, _SLOT.iter_unpack(probe), strict=True):
        if not first_pack <= pack <= last_pack:
            yield at
    yield from itertools.cycle(sorted(offsets, key=lambda at: _SLOT.unpack_from(probe, at)[1:]))


def _seal(layout: struct.Struct, *values: int | bytes) -> bytes:
    content = layout.pack(*values)
    return content + crc32(content).to_bytes(4, "little")


def _unseal(layout: struct.Struct, sealed: bytes) -> tuple[Any, ...] | None:
    content, check = sealed[: layout.size], sealed[layout.size : layout.size + 4]
    return layout.unpack(content) if check == crc32(content).to_bytes(4, "little") else None
