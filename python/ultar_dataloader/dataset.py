"""`Dataset`: the samples of tar shards, by number."""

import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex, Unpack, overload

from ultar_dataloader._arguments import PathLike, Paths, optional_folder, path_list
from ultar_dataloader._opening import open_shards
from ultar_dataloader._table import Rack, Table
from ultar_dataloader.indexing import Backend
from ultar_dataloader.stream.options import StreamArguments
from ultar_dataloader.stream.stream import Stream

Sample = dict[str, Any]


class Dataset:
    """The rows of some shards, numbered through them.

    A sample is WebDataset's dict: `__key__`, `__url__`, and the bytes of each field under its name
    in lower case. A dataset can be used by many threads, be pickled, and survives a fork.

    Args:
        paths: A shard, a folder, a pattern or a list of those. A folder's are sorted by name.
        fields: The only fields to read. One that a row lacks is absent from its sample.
        index_dir: Where the indexes are, if not beside the shards: `ultar-index`'s `--out-dir`.
        build_index: Build missing indexes: once, however many processes ask, and in the user's
            cache folder if the shards' own is read-only.
        skip_damaged: Leave out shards that cannot be indexed, with a warning.
        io: `"uring"` or `"threads"`; `"auto"` takes io_uring where it can run.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        fields: str | Iterable[str] | None = None,
        index_dir: "PathLike | None" = None,
        build_index: bool = True,
        skip_damaged: bool = False,
        io: Backend = "auto",
    ) -> None:
        names = _field_names(fields)
        shards = open_shards(
            path_list(paths),
            index_dir=optional_folder("index_dir", index_dir),
            build=build_index,
            skip_damaged=skip_damaged,
            io=io,
        )
        self._table = Table(shards, fields=names, io=io)
        self._rack = Rack([self._table])

    @property
    def shards(self) -> list[str]:
        """The shards' paths, in the order of their rows."""
        return [os.fsdecode(path) for path in self._table.shards.paths]

    @property
    def identity(self) -> str:
        """A hash of all rows' names, sizes and headers. Moving the shards does not change it."""
        return self._table.identity

    def __len__(self) -> int:
        return self._table.row_count

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} rows in {len(self._table.shards.paths)} shards>"

    @overload
    def __getitem__(self, which: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, which: slice) -> list[Sample]: ...
    def __getitem__(self, which: SupportsIndex | slice) -> Sample | list[Sample]:
        if isinstance(which, slice):
            return self.take(range(len(self))[which])
        return self._rack.take([self._row_number(which)])[0]

    def take(self, row_numbers: Iterable[SupportsIndex]) -> list[Sample]:
        """Return those rows, in that order. They are read together, and neighbours in one read."""
        numbers = [self._row_number(number) for number in row_numbers]
        ascending = sorted(range(len(numbers)), key=numbers.__getitem__)
        samples = self._rack.take([numbers[i] for i in ascending])
        by_position = dict(zip(ascending, samples, strict=True))
        return [by_position[i] for i in range(len(numbers))]

    def __getitems__(self, row_numbers: Iterable[SupportsIndex]) -> list[Sample]:
        """torch's `DataLoader` reads a whole batch through this."""
        return self.take(row_numbers)

    def __iter__(self) -> Iterator[Sample]:
        """Give every row in order, on every rank, reading ahead."""
        return iter(self.stream(rank=0, world_size=1))

    def stream(self, **arguments: Unpack[StreamArguments]) -> Stream:
        """Return this rank's share of the rows, in a fixed order that can be resumed.

        Args:
            shuffle: `False`, `True` for a permutation of all rows, or `"blocks"` to keep runs of
                neighbours together for slow storage.
            seed: With the epoch, it fixes the order. All ranks need the same.
            rank, world_size: By default torch.distributed's, or else RANK and WORLD_SIZE.
            group: The data-parallel process group, if that is not all processes.
            epochs: How many; `None` never ends. The default is 1.
            start, limit: Skip that many global positions, and stop after that many more.
            uneven: If the rows do not divide by the ranks: `"pad"` (the default) repeats a few,
                `"drop"` leaves a few out, and `"keep"` gives each exactly once.
            batch_size: Give lists of that many samples.
            drop_last: Leave out batches that are not full.
            columns: Give a batch as one `Column` for each field.
            transform: Applied to each sample.
            on_error: `"replace"` gives another row for one that cannot be read or transformed.
            max_errors: How many such failures a pass forgives in one process. The default is 100.
            lanes, run_rows: The shape of `"blocks"`; the defaults follow from the dataset.
            budget_bytes: This rank's memory for reading ahead. The default is 256 MiB.
            page_cache: Whether what is read from NFS or FUSE should go into the page cache. By
                default it does, unless that is costly and unlikely to be of use.
        """
        return Stream(self._rack, arguments)

    def _row_number(self, given: SupportsIndex) -> int:
        if isinstance(given, bool):
            raise TypeError("rows are chosen by their numbers, not by a mask")
        number, count = operator.index(given), self._table.row_count
        if not -count <= number < count:
            raise IndexError(f"there is no row {number} in a dataset of {count} rows")
        return number % count


def _field_names(fields: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if fields is None:
        return None
    names = (fields,) if isinstance(fields, str) else tuple(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"fields must be strings, not {names!r}")
    # Lua and meta rules spell a field with its dot.
    return tuple({form: None for name in names for form in (name, name.removeprefix("."))})
