"""About how much memory any value holds."""

import gc
import sys
import types
from typing import Any

_SAMPLE_COUNT = 64
"""Of an object with more parts, so many stand for all."""

_OBJECT_COUNT_MAX = 4096

_LEAVES = {bytes, str, int, float, bool, type(None)}
_SHARED = (type, types.ModuleType, types.FunctionType)


def bytes_in(value: Any) -> int:
    if type(value) is not dict or len(value) > _SAMPLE_COUNT:
        return _walked_bytes(value)
    # A decoding thread weighs each sample while it holds Python's lock, and most are flat.
    total = value.__sizeof__()
    for item in value.values():
        if type(item) in _LEAVES:
            total += item.__sizeof__()
        elif size := _buffer_bytes(item):
            total += size
        else:
            return _walked_bytes(value)
    return total


def _walked_bytes(value: Any) -> int:
    total, unseen = 0.0, [(value, 1.0)]
    seen: set[int] = set()
    while unseen and len(seen) < _OBJECT_COUNT_MAX:
        item, times = unseen.pop()
        if type(item) in _LEAVES:
            total += times * sys.getsizeof(item)
        elif id(item) not in seen and not isinstance(item, _SHARED):
            seen.add(id(item))
            size = None if isinstance(item, dict | list | tuple) else _buffer_bytes(item)
            total += times * (size or sys.getsizeof(item))
            parts = [] if size else gc.get_referents(item)
            stride = len(parts) // _SAMPLE_COUNT + 1
            unseen += [(part, times * stride) for part in parts[::stride]]
    return int(total)


def _buffer_bytes(item: Any) -> int | None:
    """Arrays, tensors and pictures keep their data where Python does not see it."""
    if isinstance(size := getattr(item, "nbytes", None), int):
        return size
    width, height = getattr(item, "width", None), getattr(item, "height", None)
    return 4 * width * height if isinstance(width, int) and isinstance(height, int) else None
