"""`ExportedShard`: a shard's rows as an export sees them, and the words of its refusals."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from ultar_dataloader._core import Lister, Listing
from ultar_dataloader.errors import UltarError
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import locate
from ultar_dataloader.util.wording import printable, quoted

BLOCK_BYTES = 512
RENAME = "rename it and pack the shard again"


class ExportError(UltarError):
    """The other tool could not be made to read the same samples."""


def is_utf8(name: bytes) -> bool:
    return name.decode(errors="ignore").encode() == name


class ExportedShard:
    """`name` is its path from the dataset's folder. Rows are numbered from 0 within it."""

    def __init__(self, shard_set: ShardSet, lister: Lister, shard_index: int, *, name: str) -> None:
        self.name = name
        self.path = shard_set.shards.paths[shard_index]
        self.shard_bytes, self.row_count, self.digest = shard_set.shards.facts_of(shard_index)
        assert shard_set.inputs
        self.location = locate(self.path, shard_set.inputs.storage)
        self._lister = lister
        self._shard_index = shard_index
        self._rows = shard_set.shard_rows(shard_index)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether the indexer found nothing to remark on: then no file is outside a row."""
        summary = self._lister.summary(self._shard_index)
        return not (summary["skipped"] or summary["warnings"] or summary["notices"])

    def listings(self, *, members: bool) -> Iterator[tuple[int, Listing]]:
        """Give the rows in chunks, each with the number of its first row."""
        first = 0
        for listing in self._lister.listings(self._rows, keys=True, layout=True, members=members):
            yield first, listing
            first += listing.row_count

    def row(self, row_number: int) -> Listing:
        rows = self._rows[row_number : row_number + 1]
        return next(self._lister.listings(rows, keys=True, members=True))

    def block_at(self, offset: int) -> bytes:
        with self.location.open() as file:
            file.seek(offset)
            return file.read(BLOCK_BYTES)

    def refusal(self, row_number: int, reason: str, way_out: str) -> ExportError:
        key = quoted(self.row(row_number).keys[0])
        return ExportError(f"{printable(self.path)}: row {row_number} ({key}): {reason}; {way_out}")

    def name_refusal(self, reason: str) -> ExportError:
        return ExportError(f"{printable(self.path)}: {reason}; rename the shard")


def members_by_row(first: int, listing: Listing) -> Iterator[tuple[int, bytes, Sequence[int]]]:
    """Give each row's number, its key, and its members' places in the listing's columns."""
    places = listing.by_row(range(len(listing.member_fields)))
    return zip(itertools.count(first), listing.keys, places)
