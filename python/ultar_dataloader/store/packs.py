"""Packs, which are chunks end to end with a table and a footer; and finding chunks in them."""

import functools
import hashlib
import itertools
import os
import re
import struct
from array import array
from collections.abc import Iterable, Iterator, Mapping

import zstandard

from ultar_dataloader._core import chunk_check
from ultar_dataloader.errors import DamagedStoreError
from ultar_dataloader.store.objects import FORMAT, Store, check_format, damaged

ENTRY = struct.Struct("<32sIII")
"""A chunk's SHA-256, its stored size, its raw size, and the check of its stored bytes."""

CHUNK_BYTES_MAX = 128 << 10

_FOOTER = struct.Struct("<32sII8s")
_MAGIC = b"ultrpack"
_NAME = re.compile(r"[0-9a-f]{16}\.pack")

_COUNT_GUESS = 2048
"""For a pack that no bundle names. A longer table takes a second request."""

_GAP_BYTES_MAX = 32 << 10
"""Fetching so few unwanted bytes costs less than another request."""

_LOCAL_READ_BYTES = 1 << 20
"""A larger buffer is fresh memory each time, which costs more than filling it."""

_INDEX_BITS = 32
_INDEX_MASK = (1 << _INDEX_BITS) - 1


def pack_name(pack_id: int) -> str:
    return f"packs/{pack_id:016x}.pack"


class Pack:
    """A pack's table. It grows while the pack is written, and never changes afterwards."""

    def __init__(self, pack_id: int, entries: bytes | bytearray) -> None:
        self.id = pack_id
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries) // ENTRY.size

    def entry(self, index: int) -> tuple[bytes, int, int, int]:
        return ENTRY.unpack_from(self.entries, index * ENTRY.size)

    def has(self, index: int, digest: bytes) -> bool:
        return self.entries.startswith(digest, index * ENTRY.size)

    @functools.cached_property
    def offsets(self) -> "array[int]":
        """Where each chunk starts, and where the last ends. Only for a finished pack."""
        sizes = (entry[1] for entry in ENTRY.iter_unpack(self.entries))
        return array("I", itertools.accumulate(sizes, initial=0))

    def tail(self) -> bytes:
        """What follows the chunks."""
        digest = hashlib.sha256(self.id.to_bytes(8, "little") + self.entries).digest()
        return bytes(self.entries) + _FOOTER.pack(digest, len(self), FORMAT, _MAGIC)


class Packs:
    """Reads the packs of a store, and keeps their tables."""

    def __init__(self, store: Store, listed: Mapping[str, int]) -> None:
        """`listed` has the sizes of the objects in the store's folder of packs, if it is listed."""
        self.store = store
        self.sizes = {int(x[:16], 16): size for x, size in listed.items() if _NAME.fullmatch(x)}
        self.counts: dict[int, int] = {}
        """Of chunks, where a bundle has told. The table then takes one exact request."""
        self.loaded: dict[int, Pack] = {}

    def __getitem__(self, pack_id: int) -> Pack:
        if pack_id not in self.loaded:
            self.loaded[pack_id] = self._read_table(pack_id)
        return self.loaded[pack_id]

    def count(self, pack_id: int) -> int:
        return self.counts.get(pack_id) or len(self[pack_id])

    def load(self, pack_ids: Iterable[int]) -> None:
        self.store.each(self.__getitem__, set(pack_ids) - self.loaded.keys())

    def fetch(self, pack: Pack, indexes: Iterable[int]) -> Iterator[tuple[int, memoryview]]:
        """Give some chunks as stored, in ascending order. Neighbours share a request."""
        offsets = pack.offsets
        read_bytes_max = offsets[-1] if self.store.root.is_remote else _LOCAL_READ_BYTES
        groups: list[list[int]] = []
        for index in sorted(indexes):
            is_near = groups and offsets[index] - offsets[groups[-1][-1] + 1] <= _GAP_BYTES_MAX
            if not is_near or offsets[index] - offsets[groups[-1][0]] > read_bytes_max:
                groups.append([])
            groups[-1].append(index)
        for group in groups:
            start, stop = offsets[group[0]], offsets[group[-1] + 1]
            data = self.store.read_range(pack_name(pack.id), start, stop - start)
            for index in group:
                yield index, data[offsets[index] - start : offsets[index + 1] - start]

    def unpack(
        self, pack: Pack, index: int, stored: memoryview, *, is_hashed: bool = True
    ) -> bytes | memoryview:
        """A chunk's own bytes, verified by its quick check, and perhaps by its hash."""
        digest, stored_size, raw_size, check = pack.entry(index)
        raw: bytes | memoryview = stored
        try:
            if stored_size != raw_size and zstandard.frame_content_size(stored) == raw_size:
                raw = zstandard.decompress(stored)
        except zstandard.ZstdError:
            raw = b""
        is_whole = len(raw) == raw_size and chunk_check(stored) == check
        if not is_whole or (is_hashed and hashlib.sha256(raw).digest() != digest):
            cause = f"the chunk at offset {pack.offsets[index]} does not have its hash"
            raise self.damaged(pack.id, cause)
        return raw

    def damaged(self, pack_id: int, cause: str) -> DamagedStoreError:
        return damaged(self.store.label(pack_name(pack_id)), cause)

    def _read_table(self, pack_id: int) -> Pack:
        name = pack_name(pack_id)
        label = self.store.label(name)
        if (size := self.sizes.get(pack_id)) is None:
            raise self.store.missing(name)
        guess = min(size, self.counts.get(pack_id, _COUNT_GUESS) * ENTRY.size + _FOOTER.size)
        tail = bytes(self.store.read_range(name, size - guess, guess)) if size else b""
        if len(tail) < _FOOTER.size or not tail.endswith(_MAGIC):
            raise damaged(label, "it does not end as a pack does")
        _, count, number, _ = _FOOTER.unpack(tail[-_FOOTER.size :])
        check_format(number, label)
        tail_bytes = count * ENTRY.size + _FOOTER.size
        if guess < tail_bytes <= size:
            tail = bytes(self.store.read_range(name, size - tail_bytes, tail_bytes - guess)) + tail
        pack = Pack(pack_id, tail[-tail_bytes : -_FOOTER.size])
        if pack.tail() != tail[-tail_bytes:]:
            raise damaged(label, "its table fails its checksum")
        stored_bytes = 0
        for _, stored_size, raw_size, _ in ENTRY.iter_unpack(pack.entries):
            if not 0 < stored_size <= raw_size <= CHUNK_BYTES_MAX:
                raise damaged(label, "its table is malformed")
            stored_bytes += stored_size
        if stored_bytes + tail_bytes != size or size >= 2**32:
            raise damaged(label, "it is not as long as its table says")
        return pack


def new_pack() -> Pack:
    """Its id is random, since chunks are referred to before the pack is finished."""
    return Pack(int.from_bytes(os.urandom(8)), bytearray())


class KnownChunks:
    """Finds a chunk by its hash, in about 16 bytes a chunk. A dict would take ten times as much.

    It is an open-addressed table. A slot is 0, or holds a pack's place in a list, counted from 1,
    and a chunk's index.
    """

    def __init__(self, packs: Iterable[Pack]) -> None:
        self._packs: list[Pack] = list(packs)
        self._numbers = {pack.id: number for number, pack in enumerate(self._packs, 1)}
        self._asked = b"", 0
        """A chunk is added just after it has not been found."""
        self._rebuild()

    def find(self, digest: bytes) -> tuple[Pack, int] | None:
        self._asked = digest, (position := self._position(digest))
        slot = self._slots[position]
        return (self._packs[(slot >> _INDEX_BITS) - 1], slot & _INDEX_MASK) if slot else None

    def add(self, digest: bytes, pack: Pack, index: int) -> None:
        if pack.id not in self._numbers:
            self._packs.append(pack)
            self._numbers[pack.id] = len(self._packs)
        asked, position = self._asked
        position, self._asked = position if asked is digest else self._position(digest), (b"", 0)
        self._slots[position] = self._numbers[pack.id] << _INDEX_BITS | index
        self._room -= 1
        if not self._room:
            self._rebuild()

    def _position(self, digest: bytes) -> int:
        """Of the digest's slot, or of the empty one that it would get."""
        slots, packs = self._slots, self._packs
        position = hash(digest) % len(slots)
        while slot := slots[position]:
            if packs[(slot >> _INDEX_BITS) - 1].has(slot & _INDEX_MASK, digest):
                break
            position = (position + 1) % len(slots)
        return position

    def _rebuild(self) -> None:
        count = sum(map(len, self._packs))
        # The tables have all that the old slots had, so both need not be in memory at once.
        self._slots = array("Q")
        self._slots = array("Q", [0]) * max(1 << 16, 3 * count)
        self._room = len(self._slots) * 3 // 4 - count
        for number, pack in enumerate(self._packs, 1):
            for index, entry in enumerate(ENTRY.iter_unpack(bytes(pack.entries))):
                self._slots[self._position(entry[0])] = number << _INDEX_BITS | index
