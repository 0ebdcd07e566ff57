"""Turns a box of decoded pixels into the array that the user gets."""

from typing import Any

from ultar_dataloader._core import resize
from ultar_dataloader.decode.framing import Box


def resized(pixels: Any, box: Box, out: Any = None) -> Any:
    """`pixels` are contiguous RGB. The result is `out`, if that is given."""
    import numpy as np

    shape = box.height, box.width, 3
    is_whole = box[:2] == ((0, box.width), (0, box.height)) and pixels.shape == shape
    if is_whole and out is None and not box.is_transposed and pixels.flags.writeable:
        return pixels
    target = np.empty(shape, np.uint8) if out is None or box.is_transposed else out
    resize(pixels, box.across, box.down, target)
    if not box.is_transposed:
        return target
    if out is None:
        return target.swapaxes(0, 1).copy()
    out[:] = target.swapaxes(0, 1)
    return out
