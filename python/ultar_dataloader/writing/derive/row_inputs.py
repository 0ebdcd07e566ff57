"""`RowInputs`: hashes of what the function of `derive` gets, found without reading any shard."""

import functools
import os
import zlib
from collections.abc import Iterable

import numpy as np

from ultar_dataloader._core import Lister, Listing
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import locate
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.util.hashing import hash_of_all, short_hash
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.fields import NOT_FIELDS
from ultar_dataloader.views.view import Numbers, Part, View
from ultar_dataloader.writing.derive.note import Source
from ultar_dataloader.writing.derive.units import paths_of

_NO_CHECKSUM = 2**64 - 1


class RowInputs:
    def __init__(self, view: View) -> None:
        self._base, self._storage = view.base, view.base.storage
        self._paths = paths_of(view.base, self._storage)
        self.reading = _reading_of(view.base)
        places = (_place_of(x) for x, _ in view.parts if x is not view.base)
        self._joins = short_hash(*places)[:16]

    def source(self, shard_index: int) -> Source:
        """It lacks the checksums, which cost a read of the whole index."""
        path, facts = self._paths[shard_index], self._base.shards.at(shard_index)[3:]
        # The shards of a store are only names, and never change.
        stamp = "" if self._base.packs else locate(path, self._storage).stat(pinned=True)
        stamp = short_hash(repr(stamp).encode())[:16]
        if self._base.table_digest is not None:
            # A table's copy has another name for each content.
            path, stamp = os.fsencode(self._base.label(shard_index)), ""
        return Source(facts, self.reading, path_hash(path), self._joins, stamp)

    def checksums(self, shard_index: int) -> str:
        if not self.summary(shard_index).get("checksums"):
            return ""
        listings = self._lister.listings(self._base.shard_rows(shard_index), members=True)
        return hash_of_all(x.member_checksums for x in listings)[:16]

    def summary(self, shard_index: int) -> dict[str, object]:
        return self._summary(shard_index) or {}

    @functools.cached_property
    def _lister(self) -> Lister:
        return self._base.lister()

    @functools.cached_property
    def _summary(self) -> "functools._lru_cache_wrapper[dict[str, object] | None]":
        return functools.lru_cache(1)(self._lister.summary)


def path_hash(path: bytes) -> str:
    return short_hash(path if b"://" in path else os.path.realpath(path))[:16]


def hashes_of(view: View) -> Numbers:
    """For each row, what the parts besides the base give to it. It is 0 if they give nothing."""
    hashes, has_cells = np.zeros(view.row_count, "<u8"), np.zeros(view.row_count, bool)
    for i, part in enumerate(view.parts):
        if i == view.base_index or not part.shard_set.row_count:
            continue
        if part.shard_set.attachment and not part.shard_set.attachment.is_member:
            continue
        rows = np.arange(view.row_count) if part.rows is None else np.asarray(part.rows)
        has_row = rows >= 0
        if part.shard_set.inputs or part.shard_set.attachment:
            salt = _number(f"{_reading_of(part.shard_set)} {i < view.base_index}".encode())
            own = _shard_hashes(Part(part.shard_set, rows[has_row]))
            hashes[has_row] = _mixed(hashes[has_row] + own + np.uint64(salt))
        else:
            has_cells |= has_row
    if has_cells.any():
        hashes[has_cells] ^= _cell_hashes(view.subset(np.flatnonzero(has_cells)))
    return hashes


def first_hash_of(alone: View) -> str:
    """What a note of version 1 has for all rows of a unit."""
    parts = [
        x for i, x in enumerate(alone.parts) if i != alone.base_index and x.shard_set.row_count
    ]
    described = (
        (x.identity.encode(), (x.payload_identity or "").encode(), np.asarray(rows, np.int64).data)
        for x, rows in parts
    )
    return short_hash(*(buffer for buffers in described for buffer in buffers)) if parts else ""


def _cell_hashes(view: View) -> Numbers:
    """Tables and overlays are small, so they are read. The base hides those behind it."""
    hashes = np.zeros(view.row_count, "<u8")
    for side in (range(view.base_index), range(view.base_index + 1, len(view.parts))):
        parts = (view.parts[i] for i in side)
        if cells := [x for x in parts if not (x.shard_set.inputs or x.shard_set.attachment)]:
            bare = Part(view.base.narrowed(()), view.base_rows)
            with stream_of_rows(View([*cells, bare], len(cells)), range(view.row_count)) as rows:
                hashes ^= np.fromiter((_sample_hash(x, side.start > 0) for x in rows), "<u8")
    return hashes


def _sample_hash(sample: dict[str, bytes], is_behind: bool) -> int:
    fields = sorted(item for item in sample.items() if item[0] not in NOT_FIELDS)
    sizes = ascii([is_behind, *((name, len(x)) for name, x in fields)]).encode()
    return _number(sizes, *(payload for _, payload in fields)) if fields else 0


def _shard_hashes(part: Part) -> Numbers:
    """By their checksums, rows are still known when their shard has been written anew."""
    rows = Distinct(part)
    starts = np.asarray(part.shard_set.row_starts, "i8")
    owners, shards = starts.searchsorted(rows.rows, "right") - 1, part.shard_set.shards
    digests = np.asarray(shards.facts[2::3], "u8") ^ _mixed(
        np.asarray(shards.payload_digests, "u8")
    )
    by_place = _mixed(digests[owners] + (rows.rows - starts[owners]).astype("u8"))
    by_content = np.concatenate([*map(_content_hashes, rows.listings(members=True))] or [by_place])
    return rows.spread(np.where(by_content > 0, by_content, by_place))


def _content_hashes(listing: Listing) -> Numbers:
    """They are 0 where the index has no checksums."""
    checksums, sizes = np.asarray(listing.member_checksums), np.asarray(listing.member_sizes)
    fields = np.array([zlib.crc32(x) for x in listing.fields], "u8")[listing.member_fields]
    members = np.where(
        checksums == _NO_CHECKSUM, 0, _mixed(_mixed(fields << 32 | checksums) + sizes)
    )
    sums = np.append(np.uint64(0), members.astype("u8").cumsum())
    return np.diff(sums[listing.member_ends], prepend=np.uint64(0))


def _mixed(numbers: Numbers) -> Numbers:
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        numbers = (numbers ^ numbers >> np.uint64(31)) * np.uint64(factor)
    return numbers


def _number(*buffers: Iterable[int]) -> int:
    return int(short_hash(*buffers)[:16], 16)


def _reading_of(shard_set: ShardSet) -> str:
    fields = shard_set.fields and sorted({name.lower() for name in shard_set.fields})
    return short_hash(ascii((fields, shard_set.renames)).encode())[:16]


def _place_of(shard_set: ShardSet) -> bytes:
    """An overlay has none: it corrects rows, as a new content of a table does."""
    if shard_set.inputs:
        return b"".join(map(shard_set.anchored, shard_set.inputs.paths))
    is_table = shard_set.table_digest is not None and shard_set.shards.paths
    return os.fsencode(shard_set.label(0)) if is_table else b""
