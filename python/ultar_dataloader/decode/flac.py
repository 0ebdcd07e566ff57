"""Finds the frames of a FLAC file that hold some of its samples."""

import re
from collections.abc import Iterator
from typing import Any

from ultar_dataloader.decode.sound_header import SoundHeader
from ultar_dataloader.decode.source import Source

_INFO = slice(8, 42)
_GUESS_COUNT_MAX = 6

_MARGIN_BYTES = 2**14
"""A frame of two channels seldom takes more."""


def info_of(source: Source, header: SoundHeader) -> bytes:
    """What the decoder must be told."""
    return source.read(header.offset, _INFO.stop)[_INFO]


def frames_of(
    source: Source, header: SoundHeader, first: int, count: int
) -> tuple[Any, int] | None:
    """Their bytes, and how many of their samples come before `first`."""
    start, is_last = header.offset + 4, 0
    while not is_last:
        head = source.read(start, 4)
        is_last, start = head[0] >> 7, start + 4 + int.from_bytes(head[1:])
    step = int.from_bytes(info_of(source, header)[2:4])
    if count == header.sample_count:
        data = source.view(start, source.size)
        # The header may claim too few, and they would all be decoded.
        return (data, 0) if _count_marks(data) * step <= 4 * count + 2**20 else None
    found = _find(
        source, start, header.sample_count / step, first // step, -(-(first + count) // step)
    )
    return None if found is None else (found, first % step)


def _count_marks(data: Any) -> int:
    """Each frame starts with one."""
    import numpy as np

    octets = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(octets[1:][octets[:-1] == 0xFF] >> 1 == 0x7C))


def _find(source: Source, origin: int, total: float, first: int, stop: int) -> Any:
    """The frames from `first` to `stop`, by guesses that go on from the nearest frame so far."""
    mark = source.read(origin, 3)
    frame_bytes, known = (source.size - origin) / total, (0, origin)
    # In the other kind of file, frames differ in length.
    for attempt in range(_GUESS_COUNT_MAX if mark[:2] == b"\xff\xf8" else 0):
        guess, margin = known[1] + int((first - known[0]) * frame_bytes), _MARGIN_BYTES << attempt
        start = max(origin, min(guess, source.size) - margin)
        data = source.read(start, int((stop - first) * frame_bytes * 1.1) + 3 * margin)
        places = dict(_numbered(data, mark))
        if start + len(data) == source.size and stop + 1 >= total:
            places[stop] = len(data)
        if first in places and stop in places:
            wanted = data[places[first] : places[stop]]
            return wanted if _count_marks(wanted) <= 4 * (stop - first) + 256 else None
        if places:
            nearest = min(places, key=lambda number: abs(number - first))
            known = nearest, start + places[nearest]
    return None


def _numbered(data: bytes, mark: bytes) -> Iterator[tuple[int, int]]:
    """Each frame's number and offset. Sound can look like a header, but not twice in a row."""
    last = None
    for found in re.finditer(re.escape(mark) + rb"(?=.(.{1,6}))", data, re.DOTALL):
        # A number is written as a character is in UTF-8.
        lead, *rest = found[1]
        length = 8 - (lead ^ 0xFF).bit_length()
        number = lead & 0x7F >> length
        for byte in rest[: max(0, length - 1)]:
            number = number << 6 | byte & 0x3F
        if last and last[0] + 1 == number:
            yield from (last, (number, found.start()))
        last = number, found.start()
