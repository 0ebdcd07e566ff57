"""Tells tokens from what only looks like them: arrays and lists are read, and the rest refused."""

import functools
import io
import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from ultar_dataloader.errors import DamagedShardError
from ultar_dataloader.views.view import Numbers

NPY_MAGIC = b"\x93NUMPY"
HEAD_BYTES = 256
"""The header of an array with few dimensions takes half of this."""

Kind = Literal["raw", "array", "list", "text", "an archive"]

_LIST = re.compile(rb"\s*\[(?:[-+.,\deE\s]|true|false)*(?:\]\s*|[a-z]{0,4})")
_LONG_LIST = re.compile(rb"\[(?:\d+, ?){3}")
_ARCHIVES = (b"\x1f\x8b\x08", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"\x80\x04\x95")
_CONTROLS = re.compile("[\0-\x08\x0e-\x1f\x7f\udc80-\udcff]")
_TEXT_BYTES_MIN = 8
"""Fewer bytes of tokens could all be letters by chance."""


def kind_of(heads: Sequence[bytes]) -> Kind:
    """That of the first few documents of a shard. Raw tokens may start in any way, but not all."""
    if any(head.startswith(NPY_MAGIC) for head in heads):
        return "array"
    if all(_LIST.fullmatch(x) and (len(x) == HEAD_BYTES or b"]" in x) for x in heads):
        return "list"
    if all(head.startswith(_ARCHIVES) for head in heads):
        return "an archive"
    texts = (head.decode(errors="surrogateescape") for head in heads)
    # The end of a head may cut a character.
    is_text = not any(_CONTROLS.search(text[: HEAD_BYTES // 4 - 1]) for text in texts)
    return "text" if is_text and sum(map(len, heads)) >= _TEXT_BYTES_MIN else "raw"


def stray_in(payload: Any, offsets: Numbers) -> tuple[int, str] | None:
    """One of these offsets at which plainly no raw tokens begin, and what does."""
    firsts = np.frombuffer(payload, "u1")[offsets]
    for offset in offsets[(firsts == NPY_MAGIC[0]) | (firsts == ord("["))].tolist():
        head = bytes(payload[offset : offset + 32])
        if head.startswith(NPY_MAGIC) or _LONG_LIST.match(head):
            return offset, "an array" if head.startswith(NPY_MAGIC) else "a list"
    return None


def stray_error(what: str, url: str) -> DamagedShardError:
    cause = f"{what} lies among raw tokens, in this shard or the next"
    return DamagedShardError._about(url, cause, "write them all in one way")


def array_of(head: bytes) -> "tuple[int, np.dtype[Any], int] | None":
    """The bytes of an array's header, its type, and its items' bytes; if they lie in order."""
    return _array_of(head[: head.find(b"\n", 10) + 1])


@functools.lru_cache(2**16)
def _array_of(header: bytes) -> "tuple[int, np.dtype[Any], int] | None":
    npy, file = np.lib.format, io.BytesIO(header)
    try:
        is_first = npy.read_magic(file) == (1, 0)
        shape, is_fortran, dtype = (
            npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        )(file)
    except Exception:  # numpy parses it as Python, with all the errors of that.
        return None
    return None if is_fortran else (len(header), dtype, math.prod(shape) * dtype.itemsize)


def list_of(payload: bytes, dtype: "np.dtype[Any]") -> "Numbers | None":
    """The numbers of a list in JSON, if it is one and they all fit."""
    try:
        numbers = np.array(msgspec.json.decode(payload))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    if numbers.ndim != 1 or numbers.dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        tokens = numbers.astype(dtype)
    return tokens if dtype.kind == "f" or (tokens == numbers).all() else None
