"""PNG: the quick way for a plain one, and the checks where Pillow is too strict or too lenient."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ultar_dataloader.decode import media
from ultar_dataloader.decode.box import Box, Stored, require_few_pixels
from ultar_dataloader.decode.decoder import refusal

MARK = b"\x89PNG\r\n\x1a\n"

_NEEDED = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
_CHANNEL_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}

_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2))
"""An interlaced picture's first column and row, and their steps; but for the last pass."""


_PLAIN = (b"IHDR", b"IDAT", b"IEND", b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"bKGD", b"tIME", b"iCCP")
"""None of these can say that the picture is turned, or has further frames."""

_INFLATION_MAX = 1032


class Header(NamedTuple):
    stored: Stored


def header_of(data: bytes, *, exif: bool) -> Header | None:
    """None unless it is a plain PNG in colour, of 8 bits, and not interlaced."""
    if data[:8] != MARK or data[24:29] not in (b"\x08\x02\0\0\0", b"\x08\x06\0\0\0"):
        return None
    width, height = struct.unpack_from(">II", data, 16)
    require_few_pixels(height=height, width=width)
    kinds = [kind for kind, _, _ in _chunks(data)]
    is_plain = kinds[-1] == b"IEND" and set(kinds).issubset(_PLAIN)
    may_be_whole = 0 < 3 * height * width < _INFLATION_MAX * len(data)
    return Header(Stored(height, width)) if is_plain and may_be_whole else None


def decode(data: bytes, header: Header, box: Box) -> tuple[Any, Box] | None:
    """By FFmpeg, which is quicker at it. None leaves the file, or its refusal, to Pillow."""
    import numpy as np

    av = media.library()
    context = av.CodecContext.create("png", "r")
    context.thread_count, context.options = 1, {"discard_damaged_percentage": "0"}
    try:
        (frame,) = context.decode(av.Packet(data))
    except (av.FFmpegError, ValueError):
        return None
    return np.ascontiguousarray(frame.to_ndarray(format="rgb24", threads=1)[: box.needed_rows]), box


def bare(data: bytes) -> bytes:
    """Without profiles and texts, which Pillow refuses if they are large or damaged."""
    view = memoryview(data)
    return b"".join([MARK, *(view[a:b] for kind, a, b in _chunks(data) if kind in _NEEDED)])


def bits_of(data: bytes) -> int:
    return data[24]


def is_interlaced(data: bytes) -> bool:
    return bool(data[28])


def require_end(data: bytes) -> None:
    if not any(kind == b"IEND" for kind, _, _ in _chunks(data)):
        raise refusal(f"the PNG is cut short, after {len(data):,} bytes")


def require_all_pixels(data: bytes) -> None:
    """Pillow leaves the rest black if they end early. This inflates them once more."""
    width, height, bits, colours = struct.unpack_from(">IIBB", data, 16)
    bits *= _CHANNEL_COUNTS[colours]
    due_bytes = 0
    for left, top, across, down in (
        [*_PASSES, (0, 1, 1, 2)] if is_interlaced(data) else [(0, 0, 1, 1)]
    ):
        if column_count := len(range(left, width, across)):
            due_bytes += len(range(top, height, down)) * (1 + (column_count * bits + 7) // 8)
    inflater, view = zlib.decompressobj(), memoryview(data)
    for kind, start, stop in _chunks(data):
        rest = bytes(view[start + 8 : stop - 4]) if kind == b"IDAT" else b""
        while kind == b"IDAT" and due_bytes > 0 and (piece := inflater.decompress(rest, 2**20)):
            due_bytes -= len(piece)
            rest = inflater.unconsumed_tail
    if due_bytes > 0:
        raise refusal("the PNG's data ends before its picture does")


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each one's kind, start and end."""
    start = len(MARK)
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        yield kind, start, (start := start + 12 + size)
