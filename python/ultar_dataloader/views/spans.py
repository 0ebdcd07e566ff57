"""`Spans`: the bounds that the rows of a view have for an attached field, read without it."""

from collections.abc import Iterator, Sequence
from typing import Any

from ultar_dataloader.views.attached import Excerpt, Pieces
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import Part, View

_CHUNK_ROWS = 2**14


class Spans:
    """It is false if the field has none."""

    def __init__(self, view: View, field: str) -> None:
        self._field = field
        cells = [
            part
            for part in view.parts
            if (own := part.shard_set.attachment)
            and own.role in ("start", "seconds")
            and part.shard_set.attached_name == field
        ]
        self._reader = None
        if cells:
            bare = Part(view.base.narrowed(()), view.base_rows)
            self._reader = RowReader([View([bare, *cells], 0)])

    def __bool__(self) -> bool:
        return self._reader is not None

    def excerpts(self, rows: Sequence[int], recording: Any = b"") -> Iterator[Excerpt]:
        assert self._reader
        for start in range(0, len(rows), _CHUNK_ROWS):
            for sample in self._reader.take_unfinished(rows[start : start + _CHUNK_ROWS]):
                pieces = self._reader.attached.taken_from(sample).get(self._field) or Pieces("")
                yield pieces.excerpt(recording)
