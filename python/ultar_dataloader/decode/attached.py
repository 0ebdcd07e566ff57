"""`AttachedDecoding`: decodes each item of an attached list or span by its member's kind."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ultar_dataloader.decode.audio import Audio
from ultar_dataloader.decode.extensions import Function, decoder_for, kind_of
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.attached import Pieces
from ultar_dataloader.views.member_files import MemberFiles
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import Part, SlicedView, View

_Given = Callable[[str], Function | Literal[True] | None]


class AttachedDecoding:
    """For the views of a reader. `given` says what `decode=` has for a field."""

    def __init__(self, reader: RowReader, given: _Given) -> None:
        self._given, self._for_kind = given, functools.cache(decoder_for)
        self._reader = self._file_reader = reader
        self._opened = [
            [] if isinstance(view, SlicedView) else [x for x in view.parts if self._is_opened(x[0])]
            for view in reader.views
        ]
        self.opens_files = any(self._opened)
        self._files: dict[tuple[int, int], MemberFiles] = {}

    def count_in(self, file_reader: RowReader) -> None:
        self._file_reader = file_reader

    def without_files(self, view: View, file_fields: Sequence[str]) -> View:
        """The view less the payloads that decoders read as files."""
        unread = dict.fromkeys(file_fields, "")

        def reduced(shard_set: ShardSet) -> ShardSet:
            if shard_set.attachment and shard_set.attachment.suffix:
                return shard_set.narrowed(()) if self._is_opened(shard_set) else shard_set
            return shard_set.renamed(unread)

        return View([Part(reduced(x), rows) for x, rows in view.parts], view.base_index)

    def add_files(
        self, found: dict[str, Pieces], sample: dict[str, Any], row_number: int, files: list[Any]
    ) -> None:
        """Open the items that were not read. They are also added to `files`."""
        view_index, row = self._reader.locate(row_number)
        for i, part in enumerate(self._opened[view_index]):
            name, attachment = part.shard_set.attached_name, part.shard_set.attachment
            if name in sample or not attachment or (own := part.row_at(row)) < 0:
                continue
            if (view_index, i) not in self._files:
                self._files[view_index, i] = MemberFiles(self._file_reader, View.of(part.shard_set))
            file: Any = self._files[view_index, i].open(own, name)
            if file:
                files.append(file.raw)
                found.setdefault(name, Pieces(sample["__key__"])).add(attachment, file)

    def decoded(self, name: str, pieces: Pieces) -> Any:
        def convert(field: str, payload: Any) -> Any:
            decoder = self._decoder(name, field)
            return decoder(payload) if decoder else payload

        return pieces.value(convert)

    def _decoder(self, name: str, field: str) -> Function | None:
        given = self._given(name)
        return self._for_kind(kind_of(field) or kind_of(name)) if given is True else given

    def _is_opened(self, shard_set: ShardSet) -> bool:
        own, name = shard_set.attachment, shard_set.attached_name
        if not (own and name and own.role == "item"):
            return False
        decoder = self._decoder(name, own.field)
        return getattr(decoder, "takes_file", False) or (
            own.has_span and isinstance(decoder, Audio)
        )
