"""`ShardSet`: some shards with their indexes, and the fields to read of them."""

import bisect
import copy
import functools
import itertools
import math
import os
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ultar_dataloader._core import Catalog, CatalogPart, Lister, Remote, Shards
from ultar_dataloader.shards.attachment import Attachment
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.past import Past
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.arguments import Backend
from ultar_dataloader.util.hashing import short_hash

_SPELLINGS_MAX = 256


class ShardSet:
    """Its rows are numbered through the shards. It is immutable, and can be pickled.

    `labels` are what messages call the shards, if those are copies of tables. With `packs`, the
    folder of a store's packs, the indexes are placed ones and the shards' paths are only names.
    """

    def __init__(
        self,
        shards: Shards,
        *,
        fields: tuple[str, ...] | None,
        io: Backend,
        inputs: Inputs | None = None,
        labels: Sequence[str] | None = None,
        packs: bytes = b"",
    ) -> None:
        self.shards = shards
        self.fields = fields
        self.io = io
        self.inputs = inputs
        self._labels = labels
        self.packs = packs
        self.row_count: int = sum(shards.facts[1::3])
        self.shard_bytes: int = sum(shards.facts[0::3])
        self.version: int | None = None
        """The version whose shards these are. Whoever opens one sets it."""
        self.past: Past | None = None
        """If its shards have a history. Whoever opens that sets it."""
        self.table_digest: int | None = None
        """For the copy of a table: a hash of its cells that does not depend on their order."""
        self.key_column: str | None = None
        """For the copy of a table: the column that has become its keys."""
        self.attachment: Attachment | None = None
        self.is_derived = False
        """Whether they are side shards, whose fields `metadata` reads like a table's."""
        self.renames: tuple[tuple[str, str], ...] = ()
        """Fields in lower case, with their new names. Of those with one name, the first counts."""
        self.has_own_keys = False
        """Whether its rows are joined to rows with other keys, as a table of file names is."""
        self.is_sliced = False
        """Whether each row is read with a slice, as `ultar_loader_push_slices` describes."""
        # Relative paths must keep their meaning when the process changes its folder.
        is_relative = any(_is_relative(path) for paths in shards[:2] for path in paths)
        self._anchor = os.path.join(os.getcwdb(), b"") if is_relative else b""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "catalog"}

    @property
    def row_bytes(self) -> int:
        """The average, with headers and all fields."""
        return max(1, self.shard_bytes // max(1, self.row_count))

    @functools.cached_property
    def identity(self) -> str:
        """A hash of the rows' headers in their order, whatever the shards' names and places."""
        pairs = zip(self.shards.facts[1::3], self.shards.facts[2::3], strict=True)
        numbers = array("Q", [number for pair in pairs if pair[0] for number in pair])
        return short_hash(numbers)

    @functools.cached_property
    def payload_identity(self) -> str | None:
        """The same for the starts of their payloads; None if any index is too old to have them."""
        digests = array(
            "Q", itertools.compress(self.shards.payload_digests, self.shards.facts[1::3])
        )
        return short_hash(digests) if digests and all(digests) else None

    @functools.cached_property
    def catalog(self) -> Catalog:
        """For listing. The cells that only describe an attached field do not count as that."""
        is_hidden = self.attachment and not self.attachment.is_member
        return Catalog(
            [(self.narrowed(()) if is_hidden else self).catalog_part()], keeps=self.inputs
        )

    @property
    def storage(self) -> Storage:
        """The settings for URLs, which the copy of a table does not have."""
        return self.inputs.storage if self.inputs else Storage()

    @property
    def attached_name(self) -> str:
        """The field that it is attached as. It is empty if it is not, or if that is not read."""
        return dict(self.renames)[self.attachment.field] if self.attachment and self.fields else ""

    def serve(self) -> Remote | None:
        """Call it in each process before the engine reads, in case there are URLs."""
        return self.inputs.storage.serve() if self.inputs else None

    def lister(self) -> Lister:
        self.serve()
        return Lister(self.catalog, io=self.io)

    def shard_rows(self, shard_index: int) -> range:
        return range(*self.row_starts[shard_index : shard_index + 2])

    def shard_of(self, row_number: int) -> int:
        return bisect.bisect_right(self.row_starts, row_number) - 1

    def label(self, shard_index: int) -> str:
        if self._labels:
            return self._labels[shard_index]
        return os.fsdecode(self.shards.paths[shard_index])

    def labelled_paths(self) -> Sequence[bytes]:
        """Every `label`, as bytes."""
        return list(map(os.fsencode, self._labels)) if self._labels else self.shards.paths

    def anchored(self, path: bytes) -> bytes:
        """One of its paths, as it was meant when the shard set was made."""
        return self._anchor + path if _is_relative(path) else path

    def with_all_fields(self) -> Self:
        other = copy.copy(self)
        other.fields, other.renames = None, ()
        return other

    def narrowed(self, names: tuple[str, ...]) -> Self:
        """A copy that reads only the fields that it gives under these names."""
        wanted, renamed = {name.lower() for name in names}, dict(self.renames)
        fields = [name for name in names if name.lower() not in renamed]
        fields += [field for field, name in self.renames if name in wanted]
        own = None if self.fields is None else {name.lower() for name in self.fields}
        other = copy.copy(self)
        other.fields = tuple(name for name in fields if own is None or name.lower() in own)
        return other

    def renamed(self, names: Mapping[str, str]) -> Self:
        """A copy that gives fields under new names. Where several get one, the earlier wins."""
        taken = dict(self.renames)
        other = copy.copy(self)
        other.renames = (
            *((field, names.get(name, name)) for field, name in self.renames),
            *(pair for pair in names.items() if pair[0] not in taken),
        )
        return other

    def with_own_keys(self) -> Self:
        other = copy.copy(self)
        other.has_own_keys = True
        return other

    def attached(self, name: str, attachment: Attachment) -> Self:
        other = self.renamed({attachment.field: name})
        other.attachment, other.has_own_keys = attachment, True
        return other

    def sliced(self) -> Self:
        other = copy.copy(self)
        other.is_sliced = True
        return other

    def of_shards(self, shard_indexes: Sequence[int]) -> "ShardSet":
        """Some of its shards, which are quick to send to another process."""
        shards = Shards.of(map(self.shards.at, shard_indexes))
        labels = self._labels and [self._labels[i] for i in shard_indexes]
        other = ShardSet(shards, fields=self.fields, io=self.io, labels=labels, packs=self.packs)
        other.inputs, other._anchor = self.inputs, self._anchor
        other.renames, other.has_own_keys = self.renames, self.has_own_keys
        other.is_derived, other.attachment = self.is_derived, self.attachment
        return other

    def key_rule(self, shard_index: int) -> str:
        return str((self.lister().summary(shard_index) or {}).get("key_rule", "first-dot"))

    def anchored_shards(self) -> Shards:
        if not self._anchor:
            return self.shards
        paths, index_paths = (list(map(self.anchored, column)) for column in self.shards[:2])
        return self.shards._replace(paths=paths, index_paths=index_paths)

    def catalog_part(self, *, has_suffixes: bool = False) -> CatalogPart:
        shards = self.anchored_shards()
        fields = self.fields and {form for name in self.fields for form in _spellings(name)}
        packs = self.packs and os.path.join(self.anchored(self.packs), b"")
        suffix = self.attachment.suffix if self.attachment and has_suffixes else ""
        renames = [(x, name and name + suffix) for y, name in self.renames for x in _spellings(y)]
        return CatalogPart(
            shards, fields, renames, self.has_own_keys, self.is_sliced, packs, self.serve()
        )

    @functools.cached_property
    def row_starts(self) -> "array[int]":
        """The number of each shard's first row, and then the count of all."""
        return array("Q", itertools.accumulate(self.shards.facts[1::3], initial=0))


def _is_relative(path: bytes) -> bool:
    return path[:1] != b"/" and not is_url(path)


def _spellings(field: str) -> set[str]:
    """The engine ignores the case of ASCII letters only, so it is told the others in each case."""
    letters = [{c} if c.isascii() else {c, c.lower(), c.upper()} for c in field]
    if math.prod(map(len, letters)) > _SPELLINGS_MAX:
        return {field, field.lower(), field.upper(), field.title(), field.capitalize()}
    return set(map("".join, itertools.product(*letters)))
