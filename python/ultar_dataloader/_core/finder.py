"""`ultar_finder_*`."""

import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core.calls import Texts, call_for_text, check, encode, own
from ultar_dataloader._core.loader import Catalog
from ultar_dataloader._native import ffi, lib


class Cover(NamedTuple):
    """`ultar_cover`."""

    segment_count: int
    bucket_count: int
    bytes: int
    uncovered_count: int
    first_uncovered: int


class Finder:
    """Finds the rows of a catalog by key, once it is covered. Threads may share it, forks not."""

    def __init__(self, catalog: Catalog, *, io: str) -> None:
        texts, made, problem = Texts(), ffi.new("ultar_finder **"), ffi.new("ultar_text *")
        check(lib.ultar_finder_new(catalog.handle, texts.of(encode(io)), made, problem), problem)
        self._handle = own(made[0], lib.ultar_finder_free, needs=catalog)
        self.row: Callable[[bytes, int], int] = functools.partial(
            lib.ultar_finder_row, self._handle
        )
        """The one row with a key of that length. If it is -1, `find` tells why."""

    @property
    def cover(self) -> Cover:
        cover = lib.ultar_finder_cover(self._handle)
        return Cover(*(getattr(cover, name) for name in Cover._fields))

    def add(self, folder: bytes, listed: bytes) -> None:
        """Use the key index in `folder`, whose `ultar.keys` holds those bytes."""
        texts = Texts()
        self._call(lib.ultar_finder_add, texts.of(folder), texts.of(listed))

    def find(self, keys: Sequence[bytes], shard_index: int | None) -> "array[int]":
        """Return each match as two numbers: its key's place in the list, and its row."""
        texts, shard = Texts(), -1 if shard_index is None else shard_index
        return array("Q", self._call(lib.ultar_finder_find, texts.of_list(keys), shard))

    def verify(self, buckets: range) -> None:
        self._call(lib.ultar_finder_verify, buckets.start, buckets.stop)

    def _call(self, function: Any, *arguments: Any) -> bytes:
        return call_for_text(function, self._handle, *arguments)
