"""Keeps the matches of joins in the user's cache, so that one of many ranks computes each."""

import io
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ultar_dataloader.util.cache import computed_once
from ultar_dataloader.views.view import Numbers, View

_VERSION = 3


class Match(NamedTuple):
    partners: Numbers
    """The right side's row for each of the left's."""
    clashes: list[str]
    is_by_name: bool
    """Whether some partners have other keys."""


def cached_match(left: View, right: View, compute: Callable[[View, View], Match]) -> Match:
    def encoded() -> bytes:
        found, content = compute(left, right), io.BytesIO()
        clashes = np.array(found.clashes, str)
        np.savez(content, partners=found.partners, clashes=clashes, is_by_name=found.is_by_name)
        return content.getvalue()

    sides = [
        (x.layout_identity, [(s.fields, s.renames) for s, _ in x.parts]) for x in (left, right)
    ]
    return computed_once(b"joins", (_VERSION, sides), encoded, _decoded)


def _decoded(content: bytes) -> Match:
    """The archive has a checksum for each array, so damage shows as one of these errors."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as arrays:
            return Match(arrays["partners"], arrays["clashes"].tolist(), bool(arrays["is_by_name"]))
    except (KeyError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise ValueError from error
