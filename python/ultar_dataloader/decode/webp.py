"""Has libwebp decode no more rows of a plain, lossy WebP than a box of it needs."""

import struct
from typing import Any, NamedTuple

from ultar_dataloader.decode.box import Box, Stored
from ultar_dataloader.decode.picture import Picture

_SIZE_OFFSET, _SIDE_MASK = 26, 2**14 - 1

_FILTERED_ROWS = 8
"""The filter between two rows of blocks changes so many rows of the upper one."""


class Header(NamedTuple):
    stored: Stored


def header_of(data: bytes, *, exif: bool) -> Header | None:
    """Such a file has no EXIF."""
    if data[:4] != b"RIFF" or data[8:16] != b"WEBPVP8 " or len(data) < _SIZE_OFFSET + 4:
        return None
    width, height = (x & _SIDE_MASK for x in struct.unpack_from("<HH", data, _SIZE_OFFSET))
    return Header(Stored(height, width)) if width and height else None


def decode(data: bytes, header: Header, box: Box) -> tuple[Any, Box]:
    """Told of a lower picture, the library stops there."""
    rows, at = min(header.stored.height, box.needed_rows + _FILTERED_ROWS), _SIZE_OFFSET + 2
    view = memoryview(data)
    lower = b"".join((view[:at], rows.to_bytes(2, "little"), view[at + 2 :]))
    return Picture(lower, exif=False).rgb(), box
