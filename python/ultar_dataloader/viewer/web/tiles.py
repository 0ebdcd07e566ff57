"""`Tile`: what a page shows of a row: its fields, with the start of each that is text."""

import codecs
import contextlib
import io
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from ultar_dataloader.errors import UltarError, UnavailableError
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.viewer.web import pictures
from ultar_dataloader.viewer.web.legible import indented, short_keys
from ultar_dataloader.viewer.web.payloads import kind_of
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset, is_small
from ultar_dataloader.views.members import Members


class Allowance(NamedTuple):
    field_count: int
    text_bytes: int


TILE, FULL = Allowance(6, 240), Allowance(1000, 1 << 20)


class TileField(NamedTuple):
    name: str
    number: int
    """Its place in its row, by which URLs name it."""
    size: int
    kind: str
    """`image`, `audio`, `video`, `text` or `bytes`."""
    text: str = ""
    is_cut: bool = False
    note: str = ""
    """How a picture was changed to be visible."""


class Tile(NamedTuple):
    row: int
    shard: str
    key: bytes = b""
    fields: Sequence[TileField] = ()
    field_count: int = 0
    error: str = ""
    short_key: str = ""


def tiles_of(viewed: ViewedDataset, rows: Sequence[int], extent: Allowance) -> list[Tile]:
    listed = dict(zip(rows, viewed.members(rows), strict=True))
    small = [row for row, x in listed.items() if not isinstance(x, Exception) and is_small(x[1])]
    samples = dict(zip(small, _samples(viewed, small), strict=True))
    tiles = [_tile(viewed, row, listed[row], samples.get(row), extent) for row in rows]
    short = short_keys(tile.key for tile in tiles)
    return [tile._replace(short_key=short[tile.key]) for tile in tiles]


def _samples(viewed: ViewedDataset, rows: list[int]) -> list[Any]:
    try:
        return viewed.dataset.take(rows)
    except UltarError as error:
        # A server that is down would be waited for again with each row.
        if len(rows) == 1 or isinstance(error, UnavailableError):
            return [error] * len(rows)
        return _samples(viewed, rows[: len(rows) // 2]) + _samples(viewed, rows[len(rows) // 2 :])


def _tile(
    viewed: ViewedDataset,
    row: int,
    found: tuple[bytes, Members] | UltarError,
    sample: Any,
    extent: Allowance,
) -> Tile:
    bare = Tile(row, viewed.shard_name(row))
    if isinstance(found, UltarError):
        return bare._replace(error=str(found))
    bare, fields = bare._replace(key=found[0], field_count=len(found[1])), []
    try:
        if isinstance(sample, UltarError):
            raise sample
        for number, (spelled, size) in enumerate(found[1][: extent.field_count]):
            name = text_of(spelled).lower()
            field = TileField(name, number, size, kind_of(name))
            file = viewed.open(row, name, found[1]) if sample is None else io.BytesIO(sample[name])
            fields.append(_filled(field, file, extent))
    except UltarError as error:
        return bare._replace(error=str(error))
    return bare._replace(fields=fields)


def _filled(field: TileField, file: IO[bytes], extent: Allowance) -> TileField:
    if field.kind == "bytes":
        return _as_text(field, file.read(extent.text_bytes))
    # A member that cannot be read must fail its tile.
    file.read(1)
    if field.kind == "image" and extent == FULL:
        file.seek(0)
        # The picture itself says why it cannot be shown.
        with contextlib.suppress(Exception):
            return field._replace(note=pictures.visible(file, field.size, side=16)[1])
    return field


def _as_text(field: TileField, start: bytes) -> TileField:
    is_cut = len(start) < field.size
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start, final=not is_cut)
    except UnicodeDecodeError:
        return field
    if field.name.endswith("json"):
        text = indented(text)
    text = text.replace("\r\n", "\n")
    return field if "\0" in text else field._replace(kind="text", text=text, is_cut=is_cut)
