"""`Output`: the folder that one run of `pack` adds to, and what its shards hold already."""

import bisect
import contextlib
import errno
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from ultar_dataloader._core import Lister
from ultar_dataloader.errors import PackError
from ultar_dataloader.keys.spellings import canonical
from ultar_dataloader.shards.containers import packed_kind
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.markers import versioned_folders
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.store.dataset_opening import open_view
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.locks import file_lock
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View
from ultar_dataloader.writing.histories import deleted_keys
from ultar_dataloader.writing.names import folded
from ultar_dataloader.writing.pack.input_files import read_range
from ultar_dataloader.writing.pack.ledger import Ledger
from ultar_dataloader.writing.series import Series


class Summary(NamedTuple):
    sample_count: int
    shard_count: int
    earlier_sample_count: int
    classes: Sequence[str]


class PackedPayload(NamedTuple):
    """Of a packed row."""

    open_shard: Callable[[], BinaryIO]
    offset: int
    size: int

    def pieces(self) -> Iterator[bytes]:
        return read_range(self.open_shard().fileno(), self.offset, self.size)


class PackedRow(NamedTuple):
    number: int
    """Through all shards, deleted rows too."""
    key: bytes
    payloads: dict[bytes, PackedPayload]
    """By field in lower case."""


class Output:
    """`shards` are those from before this run. With `appends`, they may have other samples too."""

    def __init__(self, series: Series, spool: BinaryIO, *, appends: bool) -> None:
        self.series, self.folder, self.appends = series, series.folder, appends
        self.spool = spool
        """An empty local file. It lies in the folder if it can, since /tmp is often small."""
        self.work_folder = os.path.dirname(spool.name)
        self.shards = series.open_folder()
        inputs = Inputs([(self.folder / "").path], None, series.storage)
        self._stored = ShardSet(self.shards, fields=None, io="auto", inputs=inputs)
        self.row_count = self._stored.row_count
        self._view = View.of(self._stored)
        if self.shards.paths and versioned_folders(inputs, self.shards.paths):
            self._view = open_view(inputs, None, fields=None, io="auto")
        gaps = None if self._view.is_plain else self._view.gaps()
        self._gaps: list[int] = [] if gaps is None else gaps.tolist()
        self._gone = set(self._gaps)
        keys = deleted_keys(self.folder, series.storage)
        self.deleted = {canonical(os.fsencode(key)) for key in keys}
        """The keys that no new shard may have, as `canonical` spells them."""
        overlays = [(x.identity, x.payload_identity) for x, _ in self._view.parts[:-1]]
        edits = short_hash(repr((self._gaps, overlays)).encode())
        self.ledger = Ledger(self.folder, self.shards, edits)

    def is_deleted(self, key: bytes) -> bool:
        return bool(self.deleted) and canonical(key) in self.deleted

    def rows(self, shard_index: int) -> Iterator[PackedRow]:
        """Give those of a shard that are not deleted."""
        if kind := packed_kind(self._lister.summary(shard_index)):
            raise PackError(
                f"{self._stored.label(shard_index)!r} is {kind}, whose rows would be read with the "
                "new shards; move it out, or choose a new folder"
            )
        numbers = self._stored.shard_rows(shard_index)
        with contextlib.ExitStack() as stack:
            # One download costs less than a request for each member, and often none is needed.
            fetched = self.folder.at(self.shards.paths[shard_index]).fetched
            open_shard = functools.cache(lambda: stack.enter_context(fetched()))
            listings = self._lister.listings(numbers, keys=True, members=True)
            rows = (row for listing in listings for row in listing.rows())
            for number, (key, members) in zip(numbers, rows, strict=True):
                if number not in self._gone:
                    payloads = {folded(x): PackedPayload(open_shard, *span) for x, *span in members}
                    yield PackedRow(number, key, payloads)

    def as_packed(self, number: int) -> dict[bytes, bytes]:
        return _payloads(self._readers[0], number)

    def as_corrected(self, number: int) -> dict[bytes, bytes]:
        """A row's payloads as a reader gets them, if an overlay has it; or else none."""
        number -= bisect.bisect(self._gaps, number)
        is_overlaid = any(part.row_at(number) >= 0 for part in self._view.parts[:-1])
        return _payloads(self._readers[1], number) if is_overlaid else {}

    @functools.cached_property
    def _lister(self) -> Lister:
        return self._stored.lister()

    @functools.cached_property
    def _readers(self) -> list[RowReader]:
        return [RowReader([View.of(self._stored)]), RowReader([self._view])]

    def summary(self, sample_count: int, classes: Sequence[str] = ()) -> Summary:
        return Summary(sample_count, len(self.series.paths), self.row_count, classes)


def _payloads(reader: RowReader, number: int) -> dict[bytes, bytes]:
    (sample,) = reader.take([number])
    return {os.fsencode(name): x for name, x in sample.items() if isinstance(x, bytes)}


@contextlib.contextmanager
def open_output(series: Series, *, appends: bool = False) -> Iterator[Output]:
    """Keep other runs out, which would pack the same files.

    A bucket has no locks, nor may Lustre. There a second run ends when its shard's name is taken.
    """
    with series.folder.draft() as spool, contextlib.ExitStack() as stack:
        lock = os.path.join(os.path.dirname(spool.name), ".ultar-pack.lock")
        try:
            stack.enter_context(file_lock(lock, timeout=0))
        except TimeoutError:
            label = str(series.folder)
            raise PackError(f"another `pack` is writing into {label!r}; wait for it") from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
                raise
        stack.callback(series.discard)
        yield Output(series, spool, appends=appends)
