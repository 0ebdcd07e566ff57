"""The rows of a dataset by number: all that streams and mixes need to know of one."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.hashing import hash_of_all, short_hash

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ultar_dataloader.views.lazy_rows import LazyRows
    from ultar_dataloader.views.runs import Runs

Numbers: TypeAlias = "NDArray[Any]"
"""Row numbers in a signed type, where -1 stands for no row."""


VIEW_SHIFT = 48
"""A slice's number may have its view's place in the reader from this bit on."""


class Part(NamedTuple):
    """What one shard set gives to the rows of a view."""

    shard_set: ShardSet
    rows: "Numbers | Runs | LazyRows | None" = None
    """The shard set's row for each of the view's; None if they are the same."""

    def subset(self, numbers: Numbers) -> "Part":
        """The part of a view whose rows are those of this one's."""
        if self.rows is not None and hasattr(self.rows, "taken"):
            return Part(self.shard_set, self.rows.taken(numbers))
        rows = numbers.astype("i4" if self.shard_set.row_count < 2**31 else "i8", copy=False)
        if self.rows is not None and len(self.rows):
            rows = self.rows[numbers]
            rows[numbers < 0] = -1
        return Part(self.shard_set, rows)

    def row_at(self, row_number: int) -> int:
        """The shard set's row for one of the view's, or -1."""
        return row_number if self.rows is None else int(self.rows[row_number])

    def chunks(self) -> Iterator[Numbers]:
        """`rows` as arrays, one after the other."""
        if self.rows is not None:
            yield from self.rows.chunks() if hasattr(self.rows, "chunks") else [self.rows]


class View:
    """Maps row numbers to rows of shard sets. It is immutable, and can be pickled.

    A row has the fields of all its parts, each from the first that has it. The base is the part
    that every row has, and that gives its `__url__`.
    """

    def __init__(self, parts: Sequence[Part], base_index: int) -> None:
        self.parts = tuple(parts)
        self.base_index = base_index
        self.base = self.parts[base_index].shard_set
        self.base_rows = cast("Numbers | Runs | None", self.parts[base_index].rows)
        self.row_count = self.base.row_count if self.base_rows is None else len(self.base_rows)
        self.is_plain = len(self.parts) == 1 and self.base_rows is None

    @classmethod
    def of(cls, shard_set: ShardSet) -> "View":
        return cls([Part(shard_set)], 0)

    @property
    def row_bytes(self) -> int:
        """The average of the shard sets' rows, with headers and all fields."""
        return sum(
            x.row_bytes for x, _ in self.parts if not (x.attachment and x.attachment.position)
        )

    @property
    def row_length(self) -> int | None:
        """The tokens of each row, if all have as many."""
        return None

    def dataset_row(self, row: int) -> int:
        """The number by which users know it."""
        return row

    def origins(self, row: int) -> "tuple[View, Sequence[int]]":
        """The stored samples that the row is or is cut from, as rows of a view that has those."""
        return self, [row]

    @functools.cached_property
    def identity(self) -> str:
        """A hash of the rows in their order. Checkpoints rely on it."""
        if self.base.table_digest is not None:
            return self.layout_identity
        has_tables = any(part.shard_set.table_digest is not None for part in self.parts)
        return self._hash(_by_content) if has_tables else self.layout_identity

    @functools.cached_property
    def layout_identity(self) -> str:
        """The same, but it also differs if a joined table has its rows in another order.

        States that have no `payloads` name their dataset by it.
        """
        return self.base.identity if self.is_plain else self._hash(_by_layout)

    @functools.cached_property
    def numbering(self) -> str | None:
        """A hash of which rows of its shards it has, if its identity does not tell that alone."""
        gaps = None if self.is_plain else self.gaps()
        return None if gaps is None else numbering_of(self.base, gaps)

    def gaps(self) -> "Numbers | None":
        """The rows of its shards that it lacks; None if it is some other choice of them."""
        import numpy as np

        if self.base_rows is None:
            return np.empty(0, "i8")
        return self.base_rows.gaps(self.base.row_count) if hasattr(self.base_rows, "gaps") else None

    def shard_starts(self) -> Numbers:
        """Its first row in each shard of the base, and then the count of all.

        It must have them in order, as `gaps` tells.
        """
        import numpy as np

        starts = np.asarray(self.base.row_starts, np.int64)
        if self.base_rows is None:
            return starts
        assert hasattr(self.base_rows, "count_below"), "the rows have been selected"
        return self.base_rows.count_below(starts)

    @property
    def payload_identities(self) -> list[str | None]:
        return [part.shard_set.payload_identity for part in self.parts]

    @property
    def commits(self) -> dict[str, str]:
        """The commit at which each branch of the Hub is read."""
        inputs = (part.shard_set.inputs for part in self.parts)
        return {name: x for each in inputs if each for name, x in each.storage.commits.items()}

    def _hash(self, describe: Callable[[Part], Iterator[bytes | memoryview]]) -> str:
        parts = (buffer for part in self.parts for buffer in describe(part))
        return hash_of_all(itertools.chain([f"{self.base_index} {self.row_count}".encode()], parts))

    def subset(self, numbers: Numbers) -> "View":
        return View([part.subset(numbers) for part in self.parts], self.base_index)

    def renamed(self, names: Mapping[str, str]) -> "View":
        return View([Part(x.renamed(names), rows) for x, rows in self.parts], self.base_index)

    def sliced_parts(self) -> list[Part]:
        for shard_set, _ in self.parts:
            if shard_set.attachment and shard_set.attachment.suffix and shard_set.attached_name:
                raise ValueError(f"{shard_set.attached_name!r} has lists or spans, and no tokens")
        return [Part(shard_set.sliced(), rows) for shard_set, rows in self.parts]

    def narrowed(self, fields: tuple[str, ...] | None) -> "View":
        if fields is None:
            return self
        parts = [Part(shard_set.narrowed(fields), rows) for shard_set, rows in self.parts]
        return View(parts, self.base_index)


class Slices(NamedTuple):
    """What to push for some rows, one after the other."""

    owners: Numbers
    """For each request, its row's place among those."""
    rows: Numbers
    """Numbered through the shard sets of all parts."""
    cut_owners: Numbers
    cuts: Numbers
    """An `ultar_slice` for each of those requests whose shard set is sliced."""


class SlicedView(View):
    """Its rows are made of slices of payloads, and are not those of its parts."""

    def __init__(self, parts: Sequence[Part], base_index: int, row_count: int) -> None:
        super().__init__(parts, base_index)
        self.row_count, self.is_plain = row_count, False

    @property
    def overlap(self) -> int:
        """The items that a row shares with the next."""
        return 0

    @property
    def column_form(self) -> Any:
        """If it has `finish_columns`: a value that is equal for views whose batches are alike."""
        return None

    def gaps(self) -> None:
        return None

    def slices(self, numbers: Numbers, view_index: int) -> Slices:
        """`view_index` is its place in the reader, for a sample that `finish` must know again."""
        raise NotImplementedError

    def hashes(self, seed: int) -> Numbers:
        """What a split goes by, in place of the hashes of keys."""
        raise NotImplementedError

    def documents(self, row: int) -> list[str]:
        """The keys of the rows that it is cut from."""
        raise NotImplementedError

    def finish(self, sample: dict[str, Any], views: Sequence[View]) -> dict[str, Any]:
        """Turn a sample as the engine gives it into the user's. `views` are the reader's."""
        return sample

    def finish_columns(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The same for a batch of columns."""
        raise NotImplementedError


def numbering_of(base: ShardSet, gaps: Numbers) -> str:
    return short_hash(base.identity.encode(), gaps.astype("<i8").tobytes())


def _by_layout(part: Part) -> Iterator[bytes | memoryview]:
    yield f"{part.shard_set.identity} {int(part.rows is not None)}".encode()
    yield from (chunk.data for chunk in part.chunks())


def _by_content(part: Part) -> Iterator[bytes | memoryview]:
    """Which of a table's rows is joined to a sample follows from the key."""
    if part.shard_set.table_digest is None or part.rows is None or part.shard_set.has_own_keys:
        yield from _by_layout(part)
    else:
        yield f"table {part.shard_set.table_digest}".encode()
        yield from ((chunk >= 0).tobytes() for chunk in part.chunks())
