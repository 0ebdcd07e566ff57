"""The keys, fields and sizes of a dataset's rows, from its indexes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ultar_dataloader._core import Listing
from ultar_dataloader._layer import Layer
from ultar_dataloader.dataset import Dataset

_Item = TypeVar("_Item")


def layer_of(dataset: Dataset) -> Layer:
    assert dataset._table.is_plain, "only then are the layer's row numbers the dataset's"
    return dataset._table.base


def by_row(listing: Listing, members: list[_Item]) -> Iterator[list[_Item]]:
    """Cut a list with an item for each member into one for each row."""
    starts = itertools.chain([0], listing.member_ends)
    return map(members.__getitem__, map(slice, starts, listing.member_ends))


def keys_and_fields(layer: Layer, rows: Sequence[int]) -> Iterator[tuple[int, bytes, list[bytes]]]:
    """Give each row's number, key, and those of the layer's fields that it has, as spelled."""
    numbers = iter(rows)
    for listing in layer.lister().listings(rows, keys=True, members=True):
        fields = by_row(listing, [listing.fields[i] for i in listing.member_fields])
        own = itertools.islice(numbers, listing.row_count)
        yield from zip(own, listing.keys, fields, strict=True)


def text_of(name: bytes) -> str:
    """A key or field as Python's samples spell it, whatever the locale."""
    return name.decode(errors="surrogateescape")


def meanings(field: str) -> tuple[str, str]:
    """The names in a sample that a typed field may mean. `a..b` has a field with a dot in front."""
    return field.lower(), field.lower().removeprefix(".")
