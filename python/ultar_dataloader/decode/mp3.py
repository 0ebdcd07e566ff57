"""Finds the frames of an MP3 file that hold some of its samples, by a walk through those before."""

import functools
from typing import Any

from ultar_dataloader.decode.sound_header import SoundHeader
from ultar_dataloader.decode.source import Source

_LEAD_FRAMES = 40
"""A frame may keep its bits in the 511 bytes before it, which at a low rate are many frames."""

_KILOBITS = {
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
"""By the samples in a frame."""


def frames_of(
    source: Source, header: SoundHeader, first: int, count: int
) -> tuple[Any, int] | None:
    """Their bytes, and how many of their samples come before `first`."""
    data = source.read(header.offset, source.size)
    step, sizes = _layout(header.rate)

    def after(offset: int, frame_count: int) -> int:
        for _ in range(frame_count):
            offset += sizes[data[offset + 2]]
        return offset

    first += header.delay
    skipped_count = max(0, first // step - _LEAD_FRAMES)
    # The first frame has the header, and no sound.
    start = after(0, 1 + skipped_count)
    stop = after(start, -(-(first + count) // step) - skipped_count)
    return (data[start:stop], first - skipped_count * step) if data[start] == 0xFF else None


@functools.cache
def _layout(rate: int) -> tuple[int, list[int]]:
    """The samples in a frame; and its size by its third byte, which has the bit rate."""
    step = 1152 if rate >= 32_000 else 576
    bits = _KILOBITS[step]
    return step, [125 * step * bits[x >> 4] // rate + (x >> 1 & 1) for x in range(256)]
