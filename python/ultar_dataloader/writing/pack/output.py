"""`Output`: the folder that one run of `pack` adds to, and what its shards hold already."""

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.locks import file_lock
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


class Output:
    """`shards` are those from before this run."""

    def __init__(self, series: Series, spool: BinaryIO) -> None:
        self.series, self.folder = series, series.folder
        self.spool = spool
        """An empty local file. It lies in the folder if it can, since /tmp is often small."""
        self.work_folder = os.path.dirname(spool.name)
        self.shards = series.open_folder()
        self.row_count = sum(self.shards.facts[1::3])
        self.ledger = Ledger(self.folder, self.shards)

    def rows(self, shard_index: int) -> Iterator[tuple[bytes, dict[bytes, PackedPayload]]]:
        """Give each row's key, and its payloads by field in lower case."""
        shard, inputs = self.shards.at(shard_index), Inputs([], None, self.series.storage)
        lister = ShardSet(Shards.of([shard]), fields=None, io="auto", inputs=inputs).lister()
        with contextlib.ExitStack() as stack:
            # One download costs less than a request for each member, and often none is needed.
            fetched = self.folder.at(shard.path).fetched
            open_shard = functools.cache(lambda: stack.enter_context(fetched()))
            for listing in lister.listings(range(shard.row_count), keys=True, members=True):
                for key, members in listing.rows():
                    yield key, {folded(x): PackedPayload(open_shard, *span) for x, *span in members}

    def summary(self, sample_count: int, classes: Sequence[str] = ()) -> Summary:
        return Summary(sample_count, len(self.series.paths), self.row_count, classes)


@contextlib.contextmanager
def open_output(series: Series) -> Iterator[Output]:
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
        yield Output(series, spool)
