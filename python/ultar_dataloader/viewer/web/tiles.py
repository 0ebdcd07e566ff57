"""`Tile`: what a page shows of a row: its fields, with the start of each that is text."""

import codecs
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from ultar_dataloader.errors import UltarError, UnavailableError
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.viewer.web.payloads import kind_of
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset, is_small
from ultar_dataloader.views.members import Members, shard_of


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


class Tile(NamedTuple):
    row: int
    shard: str
    key: bytes = b""
    fields: Sequence[TileField] = ()
    field_count: int = 0
    error: str = ""

    @property
    def tick(self) -> str:
        """The key as a form can carry it, whatever its bytes."""
        return quote(self.key)


def tiles_of(viewed: ViewedDataset, rows: Sequence[int], extent: Allowance) -> list[Tile]:
    listed = dict(zip(rows, viewed.members(rows), strict=True))
    small = [row for row, x in listed.items() if not isinstance(x, Exception) and is_small(x[1])]
    samples = dict(zip(small, _samples(viewed, small), strict=True))
    return [_tile(viewed, row, listed[row], samples.get(row), extent) for row in rows]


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
    bare = Tile(row, viewed.view.base.label(shard_of(viewed.view, row)))
    if isinstance(found, UltarError):
        return bare._replace(error=str(found))
    bare, fields = bare._replace(key=found[0], field_count=len(found[1])), []
    try:
        if isinstance(sample, UltarError):
            raise sample
        for number, (spelled, size) in enumerate(found[1][: extent.field_count]):
            name = text_of(spelled).lower()
            field = TileField(name, number, size, kind_of(name))
            if sample is None:
                file = viewed.open(row, name, found[1])
                start = file.read(extent.text_bytes if field.kind == "bytes" else 1)
            else:
                start = sample[name][: extent.text_bytes]
            fields.append(_as_text(field, start, extent) if field.kind == "bytes" else field)
    except UltarError as error:
        return bare._replace(error=str(error))
    return bare._replace(fields=fields)


def _as_text(field: TileField, start: bytes, extent: Allowance) -> TileField:
    is_cut = len(start) < field.size
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start, final=not is_cut)
    except UnicodeDecodeError:
        return field
    if extent == FULL and field.name.endswith("json"):
        text = _laid_out(text)
    text = text.replace("\r\n", "\n")
    return field if "\0" in text else field._replace(kind="text", text=text, is_cut=is_cut)


def _laid_out(text: str) -> str:
    """Indented, with each value as it is written."""
    try:
        return msgspec.json.format(text, indent=2)
    except (msgspec.DecodeError, RecursionError):
        return text
