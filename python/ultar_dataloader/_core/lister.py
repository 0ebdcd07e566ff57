"""`ultar_lister_*` and `ultar_cells_encode`."""

import itertools
import json
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ultar_dataloader._core.calls import Texts, bytes_of, check, encode, own, take_text
from ultar_dataloader._core.loader import Catalog
from ultar_dataloader._native import ffi, lib

_CHUNK_ROWS = 2**16
"""Bounds a listing's memory, and the time until Python can raise KeyboardInterrupt."""

_CHUNK_SHARDS = 256

_Item = TypeVar("_Item")

Member = tuple[bytes, int, int]
"""Its field as it is spelled, and the offset and size of its payload."""


@dataclass(frozen=True)
class Listing:
    """Some rows, as `ultar_listing` describes them. What was not asked for is empty."""

    row_count: int
    keys: list[bytes]
    values: bytes
    fields: list[bytes]
    hashes: "array[int]"
    starts: "array[int]"
    ends: "array[int]"
    field_counts: "array[int]"
    field_bytes: "array[int]"
    member_ends: "array[int]"
    member_fields: "array[int]"
    member_starts: "array[int]"
    member_offsets: "array[int]"
    member_sizes: "array[int]"
    member_checksums: "array[int]"
    sizes: "array[int]"
    link_count: int
    gap_count: int
    backward_count: int
    deflated_count: int

    def by_row(self, members: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
        """Cut a list with an item for each member into one for each row."""
        starts = itertools.chain([0], self.member_ends)
        return map(members.__getitem__, map(slice, starts, self.member_ends))

    def rows(self) -> Iterator[tuple[bytes, Sequence[Member]]]:
        """Each row's key and members, both of which must have been asked for."""
        fields = map(self.fields.__getitem__, self.member_fields)
        members = list(zip(fields, self.member_offsets, self.member_sizes, strict=True))
        return zip(self.keys, self.by_row(members), strict=True)


class Lister:
    """Says what the indexes of a catalog hold. It belongs to one thread and one process."""

    def __init__(self, catalog: Catalog, *, io: str) -> None:
        texts, made, problem = Texts(), ffi.new("ultar_lister **"), ffi.new("ultar_text *")
        check(lib.ultar_lister_new(catalog.handle, texts.of(encode(io)), made, problem), problem)
        self._handle = own(made[0], lib.ultar_lister_free, needs=catalog)

    def listings(
        self,
        rows: Any,
        *,
        keys: bool = False,
        layout: bool = False,
        members: bool = False,
        sizes: bool = False,
        seeds: Sequence[int] = (),
        query: str = "",
    ) -> Iterator[Listing]:
        """List rows in chunks. `rows` is a range of step 1, or an array of 64-bit numbers.

        An index that lacks the query raises `ValueError`.
        """
        texts, seed_items = Texts(), ffi.new("uint64_t[]", list(seeds))
        wants = ffi.new("ultar_wants *", {"keys": keys, "layout": layout, "members": members})
        wants.sizes = sizes
        wants.seeds, wants.query = (seed_items, len(seeds)), texts.of(encode(query))
        found, problem = ffi.new("ultar_listing *"), ffi.new("ultar_text *")
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            items = ffi.NULL if isinstance(chunk, range) else ffi.from_buffer("uint64_t[]", chunk)
            wants.first_row, wants.rows = int(chunk[0]), (items, len(chunk))
            check(lib.ultar_lister_list(self._handle, wants, found, problem), problem)
            columns = {name: copy(getattr(found, name)) for name, copy in _COPIERS}
            for name in ("keys", "fields"):
                columns[name] = columns[name].split(b"\0")[:-1]
            yield Listing(row_count=len(chunk), **columns)

    def summary(self, shard_index: int) -> Any:
        """The summary of a shard's index, as docs/formats.md has it; None for an older format."""
        text = ffi.new("ultar_text *")
        check(lib.ultar_lister_summary(self._handle, shard_index, text), text)
        return json.loads(bytes_of(text))

    def annex(self, shard_index: int) -> bytes:
        """What follows the summary of a shard's index."""
        text = ffi.new("ultar_text *")
        check(lib.ultar_lister_annex(self._handle, shard_index, text), text)
        return bytes_of(text)

    def check_shards(self, shard_indexes: range) -> None:
        """Raise if one of these shards has another size or end than its index says."""
        problem = ffi.new("ultar_text *")
        for start in shard_indexes[::_CHUNK_SHARDS]:
            count = min(_CHUNK_SHARDS, shard_indexes.stop - start)
            check(lib.ultar_lister_check(self._handle, start, count, problem), problem)


def _numbers_of(column: Any) -> "array[int]":
    numbers = array("Q")
    if count := column.count:
        numbers.frombytes(ffi.buffer(column.items, 8 * count))
    return numbers


_BY_TYPE: dict[str, Callable[[Any], Any]] = {
    "uint64_t": int,
    "ultar_numbers": _numbers_of,
    "ultar_text": bytes_of,
}
_COPIERS = [(name, _BY_TYPE[x.type.cname]) for name, x in ffi.typeof("ultar_listing").fields]


def encode_cells(keys: Any, columns: dict[str, Any]) -> tuple[bytearray, bytes, list[int]]:
    """Turn `Column`s into bare members. Return those, their index, and its four facts."""
    kept = [
        (
            ffi.from_buffer(encode(name)),
            len(encode(name)),
            ffi.from_buffer(column.data),
            ffi.from_buffer("uint64_t[]", column.offsets),
            ffi.from_buffer(column.present),
        )
        for name, column in [("", keys), *columns.items()]
    ]
    cells = bytearray(sum(column.offsets[-1] for column in columns.values()))
    index, facts = ffi.new("ultar_text *"), ffi.new("ultar_facts *")
    given = (ffi.new("ultar_column[]", kept), len(kept), ffi.from_buffer(cells), len(cells))
    check(lib.ultar_cells_encode(len(keys), *given, index, facts))
    return (
        cells,
        take_text(index),
        [facts.bytes, facts.row_count, facts.digest, facts.payload_digest],
    )
