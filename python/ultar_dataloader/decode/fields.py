"""`FieldDecoders`: which decoder each field of a sample gets."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ultar_dataloader.decode.decoder import Decoder
from ultar_dataloader.decode.extensions import Function, decoder_for
from ultar_dataloader.views.fields import alternatives
from ultar_dataloader.views.view import View

Given = bool | Mapping[str, Function | Literal[True]] | None
Decoding = Literal[True] | dict[str, Function | Literal[True]] | None

_NAME_COUNT_MAX = 4096
"""Some datasets have other fields in every row."""


def parse(given: Given) -> Decoding:
    """The dict has an item for each field, as samples name it."""
    if given is None or isinstance(given, bool):
        return given or None
    if not isinstance(given, Mapping):
        raise TypeError(
            f"decode must be True, or a dict such as {{'jpg': decode.Image(224)}}, not {given!r}"
        )
    for text, function in given.items():
        if isinstance(function, type) and issubclass(function, Decoder):
            raise TypeError(f"decode[{text!r}] is a class; call it, as in {function.__name__}(...)")
        if function is not True and not callable(function):
            raise TypeError(f"decode[{text!r}] must be a function or True, not {function!r}")
    return {field: x for text, x in given.items() for field in alternatives(text)}


class FieldDecoders(dict[str, Function | None]):
    """It has None for a field that stays as it is."""

    def __init__(self, decoding: Decoding, views: Sequence[View]) -> None:
        named = decoding if isinstance(decoding, dict) else {}
        self._named, self._decodes_all = named, decoding is True
        renames = (pair for view in views for part in view.parts for pair in part.shard_set.renames)
        self._former_names = {name: field for field, name in reversed(list(renames))}
        own: dict[str, Any] = {name: x for name, x in named.items() if isinstance(x, Decoder)}
        self.file_fields = [name for name, decoder in own.items() if decoder.takes_file]
        self.shapes = {name: decoder.shape for name, decoder in own.items() if decoder.shape}

    def __missing__(self, field: str) -> Function | None:
        found: Any = self._named.get(field, self._decodes_all or None)
        if found is True:
            found = decoder_for(field) or decoder_for(self._former_names.get(field, ""))
        if len(self) < _NAME_COUNT_MAX:
            self[field] = found
        function: Function | None = found
        return function
