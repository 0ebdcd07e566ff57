"""Checks a shard for a tool that parses the tar itself, and groups adjacent files by key."""

from collections.abc import Callable

from ultar_dataloader._core import Listing
from ultar_dataloader.export.shard import BLOCK_BYTES, ExportedShard, ExportError, members_by_row
from ultar_dataloader.util.wording import quoted

Objection = Callable[[str], str | None]
"""Given the name of a file that is in no row, says what the tool would do wrong with it."""

_REPACK = "unpack the shard and pack it again"


class Adjacency:
    """Takes a shard's listings in order, and refuses the first row that the tool would see
    otherwise. The listings of a shard that is not plain must have their members.
    """

    def __init__(
        self,
        shard: ExportedShard,
        *,
        tool: str,
        objection: Objection,
        minds_global_headers: bool = False,
    ) -> None:
        self._shard = shard
        self._tool = tool
        self._objection = objection
        self._minds_global_headers = minds_global_headers
        self._end = 0
        self._key: bytes | None = None
        self._gap_refusal: ExportError | None = None

    def check(self, first: int, listing: Listing) -> None:
        # A listing's counts say nothing of how it follows the one before.
        is_in_order = not listing.backward_count and listing.starts[0] >= self._end
        if listing.link_count:
            raise self._link_refusal(first, listing)
        if not is_in_order:
            raise self._apart_refusal(first, listing)
        if not self._shard.is_plain:
            self._check_keys(first, listing)
        if not self._gap_refusal and (listing.gap_count or listing.starts[0] > self._end):
            try:
                if not self._shard.is_plain:
                    self._check_gaps(first, listing)
                if self._minds_global_headers:
                    self._check_global_headers(first, listing)
            except ExportError as refusal:
                # The gap may hold rows of a later listing, whose refusal gives the true cause.
                self._gap_refusal = refusal
        self._end, self._key = listing.ends[-1], listing.keys[-1]

    def finish(self) -> int:
        """Check what follows the last row, and return where the archive's entries end."""
        if self._gap_refusal:
            raise self._gap_refusal
        if not any(self._shard.block_at(self._end)):
            return self._end
        return self._pass_over(self._end, None, self._shard.row_count - 1)

    def _link_refusal(self, first: int, listing: Listing) -> ExportError:
        rows = range(first, first + listing.row_count)
        return self._shard.refusal(
            next(number for number in rows if self._shard.row(number).link_count),
            f"it has a hard link, which {self._tool} leaves out",
            f"{_REPACK} with `tar --hard-dereference --sort=name`",
        )

    def _apart_refusal(self, first: int, listing: Listing) -> ExportError:
        # Rows are in the order of their first members, so one that reaches past the next is torn.
        pairs = zip([self._end, *listing.ends], listing.starts, strict=False)
        return self._shard.refusal(
            next(number for number, (end, start) in enumerate(pairs, first - 1) if end > start),
            f"its members lie apart, and {self._tool} groups only adjacent ones",
            f"{_REPACK} with `tar --sort=name`, or make each run a row with "
            "`ultar-index --group adjacent`",
        )

    def _check_keys(self, first: int, listing: Listing) -> None:
        pairs = zip([self._key, *listing.keys], listing.keys, strict=False)
        for row_number, (before, key) in enumerate(pairs, first):
            if before == key:
                raise self._shard.refusal(
                    row_number,
                    f"the row before it has the same key, and {self._tool} would merge the two",
                    "give each sample a key of its own",
                )

    def _check_gaps(self, first: int, listing: Listing) -> None:
        end = self._end
        for row_number, _, members in members_by_row(first, listing):
            for i in members:
                if listing.member_starts[i] > end:
                    self._pass_over(end, listing.member_starts[i], row_number)
                size = listing.member_sizes[i]
                end = listing.member_offsets[i] + size + -size % BLOCK_BYTES

    def _check_global_headers(self, first: int, listing: Listing) -> None:
        """Find a pax header that belongs to no entry. With its records it takes two blocks."""
        pairs = zip([self._end, *listing.ends], listing.starts, strict=False)
        for row_number, (end, start) in enumerate(pairs, first):
            if row_number == 0 or start - end <= BLOCK_BYTES:
                continue
            # Nearly every gap ends in a folder's header, which is quicker to see than to parse.
            block = self._shard.block_at(start - BLOCK_BYTES)
            is_folder = block[156:157] == b"5" and block[257:262] == b"ustar"
            if not is_folder and self._pass_over(end, start, row_number) < start:
                raise self._shard.refusal(
                    row_number,
                    f"a global pax header precedes it, which makes {self._tool} read it as part "
                    "of the row before",
                    _REPACK,
                )

    def _pass_over(self, offset: int, stop: int | None, row_number: int) -> int:
        """Read the entries from `offset` to `stop`, or to the archive's end. Return their end."""
        import tarfile  # Most shards never need it.

        side = "after" if stop is None else "before or among"
        with self._shard.location.open() as file:
            file.seek(offset)
            try:
                archive = tarfile.TarFile(fileobj=file)
                while (entry := archive.next()) and (stop is None or entry.offset < stop):
                    if entry.isreg() and (harm := self._objection(entry.name)):
                        raise self._shard.refusal(
                            row_number,
                            f"{side} its members lies {quoted(entry.name)}, which Ultar skips "
                            f"and {self._tool} {harm}",
                            "pack the shard again without that member",
                        )
                    offset = archive.offset
                is_stopped = entry is None and stop is not None
            except tarfile.TarError:
                # Like any reader, the tool takes a bad header after the last row for the end.
                is_stopped = stop is not None or offset > self._shard.shard_bytes
        if is_stopped:
            raise self._shard.refusal(
                row_number,
                f"{self._tool} would stop {side} its members, at an end marker or damage near "
                f"byte {offset}",
                "unpack the shard with `tar --ignore-zeros` and pack it again",
            )
        return offset
