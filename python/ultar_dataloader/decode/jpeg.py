"""Has libjpeg-turbo decode as little of a JPEG as a box of it needs."""

import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from ultar_dataloader.decode.box import Box, Stored, require_few_pixels
from ultar_dataloader.decode.decoder import refusal

_FRAMES = (0xC0, 0xC1, 0xC2)
_PROGRESSIVE, _SCAN, _RESTARTS, _EXIF = 0xC2, 0xDA, 0xDD, 0xE1
_MARKER = re.compile(rb"\xff[\xc0-\xfe]..", re.DOTALL)
_END = b"\xff\xd9"

_DIVISORS = (1, 1, 2, 2, 4, 4, 4, 4, 8)
"""By how often a box shrinks. libjpeg-turbo is slower at other scales than at full size."""


class Header(NamedTuple):
    stored: Stored
    channel_count: int
    height_offset: int
    scan_offset: int
    may_stop_early: bool
    """Whether its rows come one after the other, each in one piece, with no marks between."""
    is_usual: bool
    """Whether it is grey or YCbCr, of 8 bits."""


class Plan(NamedTuple):
    """What the library is asked for, and the box within its pixels."""

    data: bytes
    shape: tuple[int, int, int]
    options: dict[str, Any]
    box: Box


def header_of(data: bytes, *, exif: bool = True) -> Header | None:
    """None unless it is a JPEG with Huffman coding. One that is cut short is refused."""
    if not (header := header_in(data, exif=exif)):
        return None
    height, width = header.stored[:2]
    require_few_pixels(height=height, width=width)
    # Each block of 64 pixels takes at least one bit.
    if data.rfind(_END, header.scan_offset) < 0 or 512 * len(data) < height * width:
        raise _cut(data)
    return header


def header_in(data: bytes, *, exif: bool) -> Header | None:
    """The same from the start of a file. It is refused if that is too short."""
    if data[:3] != b"\xff\xd8\xff":
        return None
    offset, frame_offset, orientation, has_restarts = 2, 0, 1, False
    last = len(data) - 4
    while True:
        if offset > last or data[offset] != 0xFF or not 0xC0 <= data[offset + 1] < 0xFF:
            if not (found := _MARKER.search(data, offset)):
                raise _cut(data)
            at = found.start()
        else:
            at = offset
        marker, start = data[at + 1], at + 4
        if marker == _SCAN:
            break
        size = data[at + 2] * 256 + data[at + 3]
        offset = start + size - 2 if size > 2 else start
        if marker in _FRAMES:
            frame_offset = frame_offset or start
        elif marker == _EXIF and exif and data[start : start + 6] == b"Exif\0\0":
            orientation = _exif_orientation(data[start:offset])
        elif marker == _RESTARTS:
            has_restarts = True
    if not 0 < frame_offset < offset - 6:
        return None
    bits, height, width, channel_count = struct.unpack_from(">BHHB", data, frame_offset)
    has_one_scan = data[frame_offset - 3] != _PROGRESSIVE and (
        start < len(data) and data[start] == channel_count
    )
    stored, height_offset = Stored(height, width, orientation), frame_offset + 1
    may_stop_early = has_one_scan and not has_restarts
    is_usual = bits == 8 and channel_count in (1, 3)
    header = Header(stored, channel_count, height_offset, offset, may_stop_early, is_usual)
    return header if height and width else None


def decode(data: bytes, header: Header, box: Box) -> tuple[Any, Box] | None:
    """The pixels and the box within them; or None, to leave an unusual file to Pillow."""
    return carry_out(plan_of(data, header, box)) if header.is_usual else None


def plan_of(data: bytes, header: Header, box: Box) -> Plan:
    """For a usual file."""
    (left, right), (top, bottom) = box.across, box.down
    shrinks = min(abs(right - left) / box.width, abs(bottom - top) / box.height)
    # The library picks its scale by the size, and in a tiny picture several give the same.
    divisor = _DIVISORS[min(8, int(shrinks))] if header.stored.width >= 16 else 1
    given, rows = data, header.stored.height
    if header.may_stop_early and (needed_rows := box.needed_rows) < rows:
        # Told of a lower picture, the library stops there.
        rows, at, view = needed_rows, header.height_offset, memoryview(data)
        given = b"".join((view[:at], rows.to_bytes(2), view[at + 2 :]))
    height, width = -(-rows // divisor), -(-header.stored.width // divisor)
    # Shrinking hides what these two short cuts lose.
    options: dict[str, Any] = {"fastdct": shrinks > 1, "fastupsample": shrinks > 1}
    if divisor > 1:
        options |= {"min_height": height, "min_width": width}
        box = Box((left / divisor, right / divisor), (top / divisor, bottom / divisor), *box[2:])
    return Plan(given, (height, width, 3), options, box)


def carry_out(plan: Plan) -> tuple[Any, Box] | None:
    """It gives what `decode` does."""
    import numpy as np
    import simplejpeg

    data, shape, options, box = plan
    pixels = np.empty(shape, np.uint8)
    try:
        simplejpeg.decode_jpeg(data, buffer=pixels, **options)
    except ValueError as error:
        # The library has no codes. It finds bytes before the end only once all rows are decoded.
        if "premature end" in str(error).lower():
            raise refusal("the JPEG's data ends before its picture does") from None
        if not str(error).endswith("extraneous bytes before marker 0xd9"):
            return None
    return pixels, box


def _cut(data: bytes) -> Exception:
    return refusal(f"the JPEG is cut short, after {len(data):,} bytes")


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
