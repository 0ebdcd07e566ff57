"""`TarWriter`: members in, a tar out. A header depends on its member's name and size alone."""

import os
import zlib
from collections.abc import Iterable, Sequence
from typing import BinaryIO

NewMember = tuple[bytes, int, Iterable[bytes]]
"""A name, a size, and pieces that have exactly that many bytes."""

_BLOCK_BYTES = 512
_END_MARKER = bytes(2 * _BLOCK_BYTES)
_PADDINGS = [bytes(-size % _BLOCK_BYTES) for size in range(_BLOCK_BYTES)]
_WRITE_BACK_BYTES = 16 << 20

_NAME_BYTES_MAX = 100
_SIZE_MAX = 8**11 - 1
_DATE = b"00000000000\0"


class _Kind:
    """What all the header blocks of one kind have in common."""

    def __init__(self, mode: bytes, flag: bytes, magic: bytes) -> None:
        mode_and_owner = mode + b"\0" + b"0000000\0" * 2
        rest = (flag + bytes(100) + magic).ljust(356, b"\0")
        self._template = b"%b" + mode_and_owner + b"%b" + _DATE + b"%06o\0 " + rest
        self._sum = sum(mode_and_owner + _DATE + b" " * 8 + rest)

    def block(self, name: bytes, size: int) -> bytes:
        digits = b"%011o\0" % size if size <= _SIZE_MAX else b"\x80" + size.to_bytes(11)
        # Begun at 0, the low half of Adler-32 is the sum of so few bytes, and quicker than `sum`.
        checksum = self._sum + (zlib.adler32(name + digits, 0) & 0xFFFF)
        return self._template % (name.ljust(_NAME_BYTES_MAX, b"\0"), digits, checksum)


_FILE = _Kind(b"0000644", b"0", b"ustar\x0000")
_GNU_FILE = _Kind(b"0000644", b"0", b"ustar  \0")
_GNU_NAME = _Kind(b"0000000", b"L", b"ustar  \0")


class TarWriter:
    """Writes into an empty file, which stays the caller's."""

    def __init__(self, file: BinaryIO, *, bytes_max: float = float("inf")) -> None:
        self.file = file
        self._bytes_max = bytes_max
        self._offset = self._written_back_offset = 0

    def add(self, members: Sequence[NewMember]) -> bool:
        """Write a sample, unless the tar has others and would pass `bytes_max`. Say which.

        If the pieces raise, the tar is left as it was.
        """
        file, headers, end = self.file, [], self._offset
        for name, size, _ in members:
            headers.append(block := header(name, size))
            end += len(block) + size + -size % _BLOCK_BYTES
        if self._offset and end + len(_END_MARKER) > self._bytes_max:
            return False
        try:
            for block, (_, size, pieces) in zip(headers, members, strict=True):
                file.write(block)
                file.writelines(pieces)
                file.write(_PADDINGS[size % _BLOCK_BYTES])
        except BaseException:
            file.seek(self._offset)
            file.truncate()
            raise
        self._offset = end
        if end - self._written_back_offset >= _WRITE_BACK_BYTES:
            self._write_back()
        return True

    def finish(self) -> None:
        self.file.write(_END_MARKER)
        self.file.flush()

    def _write_back(self) -> None:
        """Have the disk work meanwhile, or the caller would wait for all of it at the end.

        Linux starts to write the range's dirty pages, and drops only those that were clean.
        """
        start, self._written_back_offset = self._written_back_offset, self._offset
        os.posix_fadvise(self.file.fileno(), start, self._offset - start, os.POSIX_FADV_DONTNEED)


def header(name: bytes, size: int) -> bytes:
    """Where ustar has no room, it is GNU's. Unlike pax, that takes any bytes as a name."""
    if len(name) <= _NAME_BYTES_MAX:
        return (_FILE if size <= _SIZE_MAX else _GNU_FILE).block(name, size)
    long_name = _GNU_NAME.block(b"././@LongLink", len(name) + 1) + name + b"\0"
    padding = _PADDINGS[len(long_name) % _BLOCK_BYTES]
    return long_name + padding + _GNU_FILE.block(name[:_NAME_BYTES_MAX], size)
