"""`ultar_resize`."""

from typing import Any

from ultar_dataloader._core.calls import check
from ultar_dataloader._native import ffi, lib

Span = tuple[float, float]


def resize(source: Any, across: Span, down: Span, target: Any) -> None:
    """Both are contiguous arrays of bytes, height by width by 3. A reversed span mirrors."""
    assert source.shape[2] == target.shape[2] == 3 and source.itemsize == target.itemsize == 1
    given, made = ffi.from_buffer(source), ffi.from_buffer(target, require_writable=True)
    pictures = (given, *source.shape[1::-1]), (made, *target.shape[1::-1])
    check(lib.ultar_resize(pictures[:1], [across], [down], pictures[1:]))
