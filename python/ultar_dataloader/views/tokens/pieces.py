"""`PieceView`: a view's rows with their tokens as arrays, each cut into pieces that fit a plan."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ultar_dataloader._core import JOINED
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.views.runs import spread
from ultar_dataloader.views.tokens.tokens import Intervals, Tokens
from ultar_dataloader.views.view import VIEW_SHIFT, Numbers, SlicedView, Slices, View

TooLong = Literal["error", "split", "cut"]


def piece_counts(token_counts: Numbers, capacity: int, too_long: TooLong) -> Numbers:
    """An empty document has one too."""
    if too_long != "split":
        return np.ones_like(token_counts)
    return (-(-token_counts // capacity)).clip(min=1)


class PieceView(SlicedView):
    """A piece reads only its own tokens, and all its document's other fields."""

    def __init__(self, tokens: Tokens, capacity: int, too_long: TooLong) -> None:
        self.tokens, self.capacity, self.too_long = tokens, capacity, too_long
        source = tokens.source
        self._starts = tokens.lines[0].positions(np.arange(source.row_count + 1))
        counts = piece_counts(np.diff(self._starts), capacity, too_long)
        self.firsts = np.append(0, counts.cumsum())
        """Each document's first piece, and then the count of all."""
        self._others = source.renamed(dict.fromkeys(tokens.fields, ""))
        parts = [*self._others.parts, *tokens.parts]
        super().__init__(parts, source.base_index, int(self.firsts[-1]))

    @property
    def row_bytes(self) -> int:
        return max(
            1, self.tokens.source.row_bytes * self.tokens.source.row_count // max(1, self.row_count)
        )

    @functools.cached_property
    def identity(self) -> str:
        cut = () if self.too_long == "error" else (self.capacity, self.too_long)
        return short_hash(repr(("pieces", *self.tokens.terms, *cut)).encode())

    @functools.cached_property
    def layout_identity(self) -> str:
        return self.identity

    def lengths(self) -> Numbers:
        counts = np.diff(self._starts)
        if self.too_long == "error":
            return counts
        turns = spread(np.zeros_like(counts), np.diff(self.firsts))
        lengths: Numbers = self.of_pieces(counts) - turns * self.capacity
        return lengths.clip(max=self.capacity)

    def of_pieces(self, values: Any) -> Numbers:
        """From one for each document."""
        return np.repeat(values, np.diff(self.firsts))

    def dataset_row(self, row: int) -> int:
        return int(self.firsts.searchsorted(row, "right")) - 1

    def origins(self, row: int) -> tuple[View, list[int]]:
        return self.tokens.source, [self.dataset_row(row)]

    def slices(self, numbers: Numbers, view_index: int) -> Slices:
        documents, intervals = self._intervals(numbers)
        own = self.tokens.slices(intervals, numbers + (view_index << VIEW_SHIFT), wants_marks=False)
        owners, rows, start = [], [], 0
        for i, part in enumerate(self._others.parts):
            found = documents if part.rows is None else part.rows[documents].astype("i8")
            owners.append(np.flatnonzero(found >= 0))
            rows.append(found[owners[-1]] + (start + JOINED * (i != self.base_index)))
            start += part.shard_set.row_count
        merged = np.concatenate([*owners, own.owners])
        order = merged.argsort(kind="stable")
        return own._replace(
            owners=merged[order], rows=np.concatenate([*rows, (own.rows | JOINED) + start])[order]
        )

    def finish(self, sample: dict[str, Any], views: Sequence[Any]) -> dict[str, Any]:
        tagged, intervals = sample.pop("#number", None), None
        if self.tokens.has_text:
            view_index, number = divmod(int.from_bytes(tagged or b"", "little"), 1 << VIEW_SHIFT)
            own = views[view_index] if tagged else self
            intervals = own._intervals(np.array([number] * bool(tagged), "i8"))[1]
        self.tokens.take(sample, intervals)
        return sample

    def of_source(self, source: View) -> "PieceView":
        return PieceView(self.tokens.of_source(source), self.capacity, self.too_long)

    def _intervals(self, numbers: Numbers) -> tuple[Numbers, Intervals]:
        documents = self.firsts.searchsorted(numbers, "right") - 1
        starts = self._starts[documents] + (numbers - self.firsts[documents]) * self.capacity
        stops = np.minimum(starts + self.capacity, self._starts[documents + 1])
        return documents, Intervals(
            np.arange(len(starts)), starts, stops, np.zeros(len(starts), bool)
        )
