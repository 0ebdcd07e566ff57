"""`TarWriter`: members in, a tar out. A header depends on its member's name and size alone."""

import os
import zlib
from collections.abc import Iterable, Sequence
from typing import BinaryIO

from ultar_dataloader.util.wording import text_of

NewMember = tuple[bytes, int, Iterable[bytes]]
"""A name, a size, and pieces that have exactly that many bytes."""

_BLOCK_BYTES = 512
_END_MARKER = bytes(2 * _BLOCK_BYTES)
_PADDINGS = [bytes(-size % _BLOCK_BYTES) for size in range(_BLOCK_BYTES)]
_WRITE_BACK_BYTES = 16 << 20

_NAME_BYTES_MAX = 100
_SIZE_MAX = 8**11 - 1
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_DATE = b"00000000000\0"
_REST = (b"0" + bytes(100) + b"ustar\x0000").ljust(356, b"\0")
_CONSTANT_SUM = sum(_MODE_AND_OWNER + _DATE + b" " * 8 + _REST)
_TEMPLATE = b"%b" + _MODE_AND_OWNER + b"%b" + _DATE + b"%06o\0 %b"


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
    if len(name) > _NAME_BYTES_MAX or size > _SIZE_MAX:
        return _gnu_header(name, size)
    digits = b"%011o\0" % size
    # Begun at 0, the low half of Adler-32 is the sum of so few bytes, and quicker than `sum`.
    checksum = _CONSTANT_SUM + (zlib.adler32(name + digits, 0) & 0xFFFF)
    return _TEMPLATE % (name.ljust(_NAME_BYTES_MAX, b"\0"), digits, checksum, _REST)


def _gnu_header(name: bytes, size: int) -> bytes:
    """Unlike pax, this format takes any bytes as a name, in any locale."""
    import tarfile

    info = tarfile.TarInfo(text_of(name))
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
