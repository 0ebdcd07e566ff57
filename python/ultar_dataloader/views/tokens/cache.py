"""Keeps a `Line` in the user's cache. One rank finds it, and all processes map the same pages."""

import contextlib
import json
import os
import zlib
from typing import Any

import numpy as np

from ultar_dataloader.util.atomic import replacing
from ultar_dataloader.util.cache import cache_folder
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.locks import locked
from ultar_dataloader.views.tokens.line import Form, Line
from ultar_dataloader.views.tokens.survey import Survey
from ultar_dataloader.views.view import View

_VERSION = 3
_HEAD_BYTES = 256
"""A CRC-32 of all that follows it, and JSON that says what the numbers after the head are."""


def line_of(view: View, field: str, dtype: Any, fallback: Any) -> Line:
    """It takes what a `Survey` does."""
    fields = [(x.fields, x.renames) for x, _ in view.parts]
    key = _VERSION, view.layout_identity, view.payload_identities, fields, str(dtype), str(fallback)
    folder = cache_folder(b"windows")
    path = os.path.join(os.fsdecode(folder), f"{short_hash(repr(key).encode())}.line")
    if line := _kept(path, view):
        return line
    with locked(folder):
        if line := _kept(path, view):
            return line
        line = Survey(view, field, dtype, fallback).line()
        try:
            _keep(path, line)
        except OSError:
            # Then each process has a line of its own.
            return line
    del line
    return _kept(path, view) or Survey(view, field, dtype, fallback).line()


def _keep(path: str, line: Line) -> None:
    has_own_rows = line.numbers is None or not np.array_equal(line.rows, line.numbers[:-1])
    columns = [line.starts, line.numbers, line.rows if has_own_rows else None, line.offsets]
    counts = [None if x is None else len(x) for x in columns]
    head = json.dumps([line.form.dtype.str, line.form[1:], line.first_row, counts]).encode()
    pieces: list[Any] = [
        head.ljust(_HEAD_BYTES - 4),
        *(x.astype("<i8", copy=False).data for x in columns if x is not None),
    ]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    with replacing(path) as file:
        file.writelines([checksum.to_bytes(4, "little"), *pieces])


def _kept(path: str, view: View) -> Line | None:
    with contextlib.suppress(OSError, ValueError):
        content = np.asarray(np.memmap(path, "u1", "r"))
        if len(content) < _HEAD_BYTES or zlib.crc32(content[4:].data) != content[:4].view("<u4"):
            return None
        dtype, form, first_row, counts = json.loads(content[4:_HEAD_BYTES].tobytes())
        rest, columns = content[_HEAD_BYTES:].view("<i8"), list[Any]()
        for count in counts:
            columns.append(None if count is None else rest[:count])
            rest = rest[count or 0 :]
        starts, numbers, rows, offsets = columns
        rows = numbers[:-1] if rows is None else rows
        return Line(
            Form(np.dtype(dtype), *form), starts, numbers, rows, offsets, view.base, first_row
        )
    return None
