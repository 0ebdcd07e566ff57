"""`Line`: the tokens that all rows of a view have in one field, laid end to end."""

from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.runs import spread
from ultar_dataloader.views.view import Numbers


class Overlaps(NamedTuple):
    """Where some intervals meet the stretches that a line is divided into. None is empty."""

    owners: Numbers
    """The interval."""
    places: Numbers
    """The stretch."""
    skips: Numbers
    """From the stretch's start."""
    counts: Numbers

    @classmethod
    def of(cls, bounds: Numbers, starts: Numbers, stops: Numbers) -> "Overlaps":
        """`bounds` has the start of each stretch, and then the end of the last."""
        firsts = bounds.searchsorted(starts, "right") - 1
        counts = np.maximum(0, bounds.searchsorted(stops) - firsts)
        owners, places = np.repeat(np.arange(len(starts)), counts), spread(firsts, counts)
        begins = bounds[places]
        low = np.maximum(begins, starts[owners])
        found = cls(
            owners, places, low - begins, np.minimum(bounds[places + 1], stops[owners]) - low
        )
        return found if found.counts.all() else cls(*(x[found.counts > 0] for x in found))


class Form(NamedTuple):
    """How a field's tokens are stored."""

    dtype: "np.dtype[Any]"
    is_text: bool = False
    """Whether each document is a list in JSON, which has to be read whole."""
    is_typed: bool = False
    """Whether all are in token pairs, so that nothing else can lie among them."""
    first_item_bytes: int = 0
    """Of the pairs' first field, in whose offsets a row's place is told."""


class Line(NamedTuple):
    """A stretch is one document, or those of a token pair that follow each other in one block."""

    form: Form
    starts: Numbers
    """Each stretch's first token, and then the count of all."""
    numbers: "Numbers | None"
    """Each one's first row in the view, and then the count of all. None if each has one row."""
    rows: Numbers
    """The same row, numbered through the shard sets of all parts."""
    offsets: "Numbers | None" = None
    """Of its first token in its payload, unless that is always 0. For text, the payload's size."""
    pairs: ShardSet | None = None
    """That of the stretches with several rows."""
    first_row: int = 0
    """Its first, in the numbers of `rows`."""

    @property
    def token_count(self) -> int:
        return int(self.starts[-1])

    def first_rows(self) -> Numbers:
        return np.arange(len(self.starts)) if self.numbers is None else self.numbers

    def positions(self, numbers: Numbers) -> Numbers:
        """Where some of the view's rows start. The count of all rows stands for the end."""
        if self.numbers is None:
            return self.starts[numbers]
        places = self.numbers.searchsorted(numbers, "right") - 1
        positions, skips = self.starts[places], numbers - self.numbers[places]
        if len(inner := np.flatnonzero(skips)):
            assert self.pairs
            heads, owners = np.unique(
                self.rows[places[inner]] - self.first_row, return_inverse=True
            )
            offsets = _offsets(self.pairs, heads[owners] + skips[inner])
            offsets -= _offsets(self.pairs, heads)[owners]
            positions[inner] += offsets // self.form.first_item_bytes
        return positions

    def counts(self, row_count: int) -> Numbers:
        """The tokens of each of the view's rows."""
        return np.diff(self.positions(np.arange(row_count + 1)))

    def rows_between(self, start: int, stop: int) -> Numbers:
        """The view's rows that have any of these tokens."""
        first, last = self.starts.searchsorted([start, stop - 1], "right")
        if self.numbers is not None:
            first, last = self.numbers[first - 1] + 1, self.numbers[last]
        numbers = np.arange(first - 1, last + 1)
        return numbers[:-1][np.diff(self.positions(numbers).clip(start, stop)) > 0]


def _offsets(shard_set: ShardSet, rows: Numbers) -> Numbers:
    listings = shard_set.lister().listings(rows.astype("i8"), layout=True)
    return np.concatenate([np.frombuffer(x.starts, "i8") for x in listings])
