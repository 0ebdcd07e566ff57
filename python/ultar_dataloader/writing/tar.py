"""Tar headers that depend on a member's name and size alone."""

import zlib

from ultar_dataloader.util.wording import text_of

BLOCK_BYTES = 512
END_MARKER = bytes(2 * BLOCK_BYTES)
PADDINGS = [bytes(-size % BLOCK_BYTES) for size in range(BLOCK_BYTES)]

_NAME_BYTES_MAX = 100
_SIZE_MAX = 8**11 - 1
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_DATE = b"00000000000\0"
_REST = (b"0" + bytes(100) + b"ustar\x0000").ljust(356, b"\0")
_CONSTANT_SUM = sum(_MODE_AND_OWNER + _DATE + b" " * 8 + _REST)
_TEMPLATE = b"%b" + _MODE_AND_OWNER + b"%b" + _DATE + b"%06o\0 %b"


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
