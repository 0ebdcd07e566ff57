"""`KnownChunks`: finds a chunk by its hash, in about 16 bytes a chunk beside the packs' tables."""

from array import array
from collections.abc import Iterable

from ultar_dataloader.store.packs import ENTRY, Pack

_INDEX_BITS = 32
_INDEX_MASK = (1 << _INDEX_BITS) - 1


class KnownChunks:
    """An open-addressed table. A dict would take ten times the memory.

    A slot is 0, or holds a pack's place in a list, counted from 1, and a chunk's index.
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
