"""`FieldDecoders`: which decoder each field of a sample gets."""

import functools
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ultar_dataloader.decode.alternatives import Alternatives
from ultar_dataloader.decode.decoder import Decoder
from ultar_dataloader.decode.extensions import Function, decoder_for, kind_of
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.views.fields import alternatives, require_fields
from ultar_dataloader.views.pair_fields import fields_of_pair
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


def check(given: Given, views: Sequence[View]) -> None:
    """Refuse an item of a dict that would decode nothing."""
    if not isinstance(given, Mapping):
        return
    require_fields("decode=", views, given)
    renames = [pair for view in views for x, _ in view.parts for pair in x.renames]
    typed = {
        x
        for view in views
        if view.row_count
        for x in fields_of_pair(view.base, view.base.shard_of(0))
    }
    for text in (text for text, function in given.items() if function is True):
        if not typed.isdisjoint(names := alternatives(text)):
            continue
        if not any(map(kind_of, [*names, *(field for field, name in renames if name in names)])):
            raise ValueError(
                f"decode[{text!r}] is True, but no extension tells how to decode that field; give "
                "a function, such as bytes.decode or json.loads"
            )


class FieldDecoders(dict[str, Function | None]):
    """It has None for a field that stays as it is."""

    def __init__(self, decoding: Decoding, views: Sequence[View]) -> None:
        named = decoding if isinstance(decoding, dict) else {}
        self._named, self._decodes_all = named, decoding is True
        self._for_kind = functools.cache(decoder_for)
        self.alternatives = Alternatives(views, lambda name: self.given(name) is True)
        self._pairs = {
            os.fsdecode(path): (view.base, i)
            for view in (views if decoding else ())
            for i, path in enumerate(view.base.shards.paths)
            if is_pair(path)
        }
        self._of_pair = functools.cache(self._array_decoders)
        own: dict[str, Any] = {name: x for name, x in named.items() if isinstance(x, Decoder)}
        self.file_fields = [name for name, decoder in own.items() if decoder.takes_file]
        self.shapes = {name: decoder.shape for name, decoder in own.items() if decoder.shape}

    def __missing__(self, field: str) -> Function | None:
        found = self.given(field)
        if found is True:
            found = decoder_for(self.alternatives.kinds.get(field) or kind_of(field))
        if len(self) < _NAME_COUNT_MAX:
            self[field] = found
        return found

    def of_sample(self, sample: dict[str, Any]) -> dict[str, Function]:
        """The decoder of each field that has one. The sample loses the tags of its alternatives."""
        kinds: dict[str, str] = {}
        if self.alternatives.views:
            plain, kinds = self.alternatives.untagged(sample)
            sample.clear()
            sample.update(plain)
        found = {
            name: decoder
            for name, value in sample.items()
            if type(value) is bytes
            and (decoder := self._for_kind(kinds[name]) if name in kinds else self[name])
        }
        if self._pairs and sample["__url__"] in self._pairs:
            arrays = self._of_pair(sample["__url__"]).items()
            found |= {name: x for name, x in arrays if type(sample.get(name)) is bytes}
        return found

    def _array_decoders(self, url: str) -> dict[str, Function]:
        fields = fields_of_pair(*self._pairs[url]).items()
        return {x: functools.partial(_array, y) for x, y in fields if self.given(x) is True}

    def given(self, field: str) -> Function | Literal[True] | None:
        return self._named.get(field, self._decodes_all or None)


def _array(dtype: str, payload: bytes) -> Any:
    """A tar that is joined to a token pair, or corrects it, may have an array in its place."""
    import numpy as np

    if payload.startswith(b"\x93NUMPY"):
        return np.load(io.BytesIO(payload))
    return np.frombuffer(bytearray(payload), dtype)
