"""`ultar_chunk_*` and `ultar_index_place`."""

import struct
from array import array
from typing import Any

from ultar_dataloader._core.calls import Texts, check, take_text
from ultar_dataloader._native import ffi, lib

PIECE = struct.Struct("<QQIIII")
"""A chunk's offset in its shard; its pack, offset there, stored size, raw size and check."""

_CHUNK_BYTES_MIN = 8 * 1024


def cut(data: Any, *, is_last: bool) -> "array[int]":
    """The ends of the chunks in a buffer. Unless it is the last, some bytes may be left over."""
    with ffi.from_buffer(data) as view:
        ends = ffi.new("uint64_t[]", len(view) // _CHUNK_BYTES_MIN + 1)
        count = lib.ultar_chunk_cut(view, len(view), is_last, ends, len(ends))
    return array("Q", ffi.unpack(ends, count))


def chunk_check(data: Any) -> int:
    check: int = lib.ultar_chunk_check(ffi.from_buffer(data), len(data))
    return check


def place(index: bytes, pieces: Any) -> bytes:
    """Return an index that also says where its payloads lie. `pieces` are `PIECE`s, in order."""
    texts, placed = Texts(), ffi.new("ultar_text *")
    given = texts.of(index), texts.of(bytes(pieces))
    status = lib.ultar_index_place(*given, placed)
    if status == lib.ULTAR_INVALID:
        raise ValueError("the index is damaged, or the pieces do not tile its payloads")
    check(status)
    return take_text(placed)
