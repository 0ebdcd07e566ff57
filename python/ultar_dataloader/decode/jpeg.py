"""Has libjpeg-turbo decode as little of a JPEG as a box of it needs."""

import math
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from ultar_dataloader.decode.box import Box
from ultar_dataloader.decode.decoder import refusal

_FRAMES = (0xC0, 0xC1, 0xC2)
_SCAN, _RESTARTS, _EXIF = 0xDA, 0xDD, 0xE1
_MARKER = re.compile(rb"\xff([\xc0-\xfe])(..)", re.DOTALL)
_END = b"\xff\xd9"

_DIVISORS = (8, 4, 2)
"""libjpeg-turbo has SIMD code for these scales, and is slower at the others than at full size."""

_MARGIN_ROWS = 8
"""Colour is interpolated from the rows below, of which the filter needs a few too."""


class Header(NamedTuple):
    height: int
    width: int
    orientation: int
    height_offset: int
    has_restarts: bool
    is_usual: bool
    """Whether it is grey or YCbCr, of 8 bits."""


def header_of(data: bytes) -> Header | None:
    """None unless it is a JPEG with Huffman coding. One that is cut short is refused."""
    if data[:3] != b"\xff\xd8\xff":
        return None
    offset, frame_offset, orientation, has_restarts = 2, 0, 1, False
    while (found := _MARKER.search(data, offset)) and (marker := found[1][0]) != _SCAN:
        start, offset = found.end(), found.start(2) + max(2, int.from_bytes(found[2]))
        if marker in _FRAMES:
            frame_offset = frame_offset or start
        elif marker == _EXIF and data[start : start + 6] == b"Exif\0\0":
            orientation = _exif_orientation(data[start:offset])
        has_restarts |= marker == _RESTARTS
    if not found or data.rfind(_END, offset) < 0:
        raise refusal(f"the JPEG is cut short, after {len(data):,} bytes")
    if not 0 < frame_offset < offset - 6:
        return None
    bits, height, width, channel_count = struct.unpack_from(">BHHB", data, frame_offset)
    is_usual = bits == 8 and channel_count in (1, 3)
    header = Header(height, width, orientation, frame_offset + 1, has_restarts, is_usual)
    return header if height and width else None


def decode(data: bytes, header: Header, box: Box) -> tuple[Any, Box] | None:
    """The pixels and the box within them; or None, to leave an unusual file to Pillow."""
    import numpy as np
    import simplejpeg

    if not header.is_usual:
        return None
    (left, right), (top, bottom) = box.across, box.down
    shrinks = min(abs(right - left) / box.width, abs(bottom - top) / box.height)
    # The library picks its scale by the size, and in a tiny picture several give the same.
    divisor = next((x for x in _DIVISORS if x <= shrinks and header.width >= 16), 1)
    needed_rows = math.ceil(max(top, bottom) + abs(bottom - top) / box.height) + _MARGIN_ROWS
    given, rows = data, header.height
    if needed_rows < rows and not header.has_restarts:
        # Told of a lower picture, the library stops there.
        rows, at, view = needed_rows, header.height_offset, memoryview(data)
        given = b"".join((view[:at], rows.to_bytes(2), view[at + 2 :]))
    height, width = -(-rows // divisor), -(-header.width // divisor)
    pixels = np.empty((height, width, 3), np.uint8)
    least = {"min_height": height, "min_width": width} if divisor > 1 else {}
    try:
        simplejpeg.decode_jpeg(given, buffer=pixels, **least)
    except ValueError as error:
        # The library has no codes. It finds bytes before the end only once all rows are decoded.
        if "premature end" in str(error).lower():
            raise refusal("the JPEG's data ends before its picture does") from None
        if not str(error).endswith("extraneous bytes before marker 0xd9"):
            return None
    across, down = (left / divisor, right / divisor), (top / divisor, bottom / divisor)
    return pixels, Box(across, down, *box[2:])


def orientation_in(read_exif: Callable[[], Any]) -> int:
    """Viewers show a picture whose EXIF is damaged as it is stored."""
    try:
        orientation = read_exif().get(0x0112)
    except Exception:
        return 1
    return orientation if isinstance(orientation, int) else 1


def _exif_orientation(segment: bytes) -> int:
    from PIL import Image

    def read() -> Any:
        exif = Image.Exif()
        exif.load(segment)
        return exif

    return orientation_in(read)
