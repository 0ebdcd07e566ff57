"""`WindowView`: rows of a fixed length over the tokens of all documents, laid end to end."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.views import metadata
from ultar_dataloader.views.columns import BOUNDS, Column
from ultar_dataloader.views.tokens import forms
from ultar_dataloader.views.tokens.routes import Route, Unseen
from ultar_dataloader.views.tokens.tokens import Intervals, Tokens
from ultar_dataloader.views.view import VIEW_SHIFT, Numbers, SlicedView, Slices, View

STARTS, POSITIONS, MASK = "document_starts", "position_ids", "attention_mask"


class Grid(NamedTuple):
    length: int
    stride: int
    tail: Literal["drop", "pad"] = "drop"

    @classmethod
    def of(cls, cut: tuple[int, int, str]) -> Self:
        """From what an edition notes."""
        return cls(cut[0], cut[1], "pad" if cut[2] == "pad" else "drop")

    @property
    def unit(self) -> int:
        """The tokens that a window does not share with the next."""
        return min(self.length, self.stride)

    def whole_count(self, token_count: int) -> int:
        return max(0, (token_count - self.length) // self.stride + 1)

    def count(self, token_count: int) -> int:
        count = self.whole_count(token_count)
        covered = max(count * self.stride, (count - 1) * self.stride + self.length) if count else 0
        return count + (self.tail == "pad" and token_count > covered)


class WindowView(SlicedView):
    def __init__(self, tokens: Tokens, grid: Grid, *, has_positions: bool) -> None:
        own = {STARTS, *[POSITIONS, BOUNDS] * has_positions, *[MASK] * (grid.tail == "pad")}
        if taken := own.intersection(tokens.fields):
            raise ValueError(f"these windows have a {min(taken)!r} of their own; rename the field")
        self.tokens, self.grid, self._has_positions = tokens, grid, has_positions
        self.numbers: Numbers | None = None
        """The windows of a subset."""
        self.route: Route | None = None
        self._token_count = tokens.lines[0].token_count
        super().__init__(tokens.parts, tokens.source.base_index, grid.count(self._token_count))

    def of_source(self, source: View, grid: Grid) -> "WindowView":
        return WindowView(self.tokens.of_source(source), grid, has_positions=self._has_positions)

    def along(self, route: Route, grid: Grid) -> Self:
        """The windows of another line of its tokens. They have no identity."""
        other = copy.copy(self)
        other.route, other.grid, other._token_count = route, grid, route.token_count
        other.row_count = grid.count(route.token_count)
        return other

    def recut(
        self, grid: Grid, parts: Numbers, windows: Callable[[Numbers], Numbers], count: int
    ) -> Self:
        """Some tokens and so many of the windows that `along` has made, cut in another way."""
        assert self.route
        stride, unit = self.grid.stride, self.grid.unit
        line = Unseen(parts, windows, count, stride=stride, unit=unit, inner=self.route)
        return self.along(line, grid)

    @property
    def row_bytes(self) -> int:
        return self.grid.length * self.tokens.token_bytes

    @property
    def row_length(self) -> int:
        return self.grid.unit

    @property
    def overlap(self) -> int:
        return self.grid.length - self.grid.unit

    @property
    def column_form(self) -> Any:
        tokens, grid = self.tokens, self.grid
        form = grid.length, grid.tail, self._has_positions, *tokens.fields, *tokens.forms
        return None if tokens.has_text else form

    @functools.cached_property
    def identity(self) -> str:
        terms = *self.tokens.terms, *(self.grid if self.grid.tail == "pad" else self.grid[:2])
        numbers = b"all" if self.numbers is None else self.numbers.data
        return short_hash(repr(terms).encode(), numbers)

    @functools.cached_property
    def layout_identity(self) -> str:
        return self.identity

    def subset(self, numbers: Numbers) -> "WindowView":
        other = copy.copy(self)
        for name in ("identity", "layout_identity"):
            vars(other).pop(name, None)
        other.numbers, other.row_count = self._own(numbers).astype(np.int64), len(numbers)
        return other

    def hashes(self, seed: int) -> Numbers:
        """It is SplitMix64."""
        numbers = self._own(np.arange(self.row_count))
        x = numbers.astype(np.uint64) + np.uint64(int(short_hash(str(seed).encode())[:16], 16))
        for shift, factor in (
            (0, 0x9E3779B97F4A7C15),
            (30, 0xBF58476D1CE4E5B9),
            (27, 0x94D049BB133111EB),
        ):
            x = (x ^ (x >> np.uint64(shift)) if shift else x) * np.uint64(factor)
        hashes: Numbers = x ^ (x >> np.uint64(31))
        return hashes

    def documents(self, row: int) -> list[str]:
        source, rows = self.origins(row)
        return list(metadata.keys(source.subset(np.array(rows, "i8"))))

    def origins(self, row: int) -> tuple[View, list[int]]:
        intervals = self._intervals(self._own(np.array([row])))
        return self.tokens.source, self.tokens.documents(intervals).tolist()

    def slices(self, numbers: Numbers, view_index: int) -> Slices:
        numbers = self._own(numbers)
        keys = numbers + (view_index << VIEW_SHIFT) if self.tokens.has_text else numbers
        return self.tokens.slices(self._intervals(numbers), keys, wants_marks=True)

    def finish(self, sample: dict[str, Any], views: Sequence[Any]) -> dict[str, Any]:
        intervals = None
        if self.tokens.has_text:
            view_index, number = divmod(int(sample["__key__"]), 1 << VIEW_SHIFT)
            sample["__key__"] = f"{number:012d}"
            intervals = views[view_index]._intervals(np.array([number]))
        sample[STARTS] = marks = self.tokens.take(sample, intervals)
        if self.grid.tail == "pad":
            assert marks is not None
            for name in (*self.tokens.fields, STARTS):
                sample[name] = np.pad(sample[name], (0, self.grid.length - len(marks)))
            sample[MASK] = np.arange(self.grid.length) < len(marks)
        return self._with_positions(sample)

    def finish_columns(self, batch: dict[str, Any]) -> dict[str, Any]:
        marks: Column = batch.pop("#marks")
        is_token = None
        if self.grid.tail == "pad":
            is_token = np.arange(self.grid.length) < np.diff(marks.offsets)[:, None]
        pairs = zip(self.tokens.fields, self.tokens.forms, strict=True)
        for column, (field, form) in enumerate(pairs):
            data = batch.pop(f"#{column}").data
            if not form.is_typed:
                self._refuse_strays(data, marks, form.dtype.itemsize, batch["__url__"])
            batch[field] = self._rows(np.frombuffer(data, form.dtype), is_token)
        batch[STARTS] = self._rows(np.frombuffer(marks.data, bool), is_token)
        if is_token is not None:
            batch[MASK] = is_token
        return self._with_positions(batch)

    def _refuse_strays(self, data: Any, marks: Column, item_bytes: int, urls: list[str]) -> None:
        starts = np.flatnonzero(np.frombuffer(marks.data, bool))
        if found := forms.stray_in(data, starts * item_bytes):
            offset, what = found
            row = np.searchsorted(marks.offsets, offset // item_bytes, "right") - 1
            raise forms.stray_error(what, urls[row])

    def _rows(self, items: Numbers, is_token: "Numbers | None") -> Numbers:
        if is_token is None:
            return items.reshape(-1, self.grid.length)
        rows = np.zeros(is_token.shape, items.dtype)
        rows[is_token] = items
        return rows

    def _with_positions(self, windows: dict[str, Any]) -> dict[str, Any]:
        """For one window, or a batch. Padding counts as a document, so no token attends to it."""
        if self._has_positions:
            is_first = windows[STARTS].copy()
            is_first[..., 0] = True
            if (is_token := windows.get(MASK)) is not None and self.grid.tail == "pad":
                is_first[..., 1:] |= is_token[..., :-1] & ~is_token[..., 1:]
            bounds = np.append(np.flatnonzero(is_first), is_first.size)
            positions = np.arange(is_first.size) - np.repeat(bounds[:-1], np.diff(bounds))
            windows[POSITIONS], windows[BOUNDS] = (
                positions.reshape(is_first.shape),
                bounds.astype("i4"),
            )
        return windows

    def _own(self, numbers: Numbers) -> Numbers:
        return numbers if self.numbers is None else self.numbers[numbers]

    def _intervals(self, numbers: Numbers) -> Intervals:
        starts = numbers * self.grid.stride
        stops = np.minimum(starts + self.grid.length, self._token_count)
        own = Intervals(np.arange(len(starts)), starts, stops, np.zeros(len(starts), bool))
        return self.route.lead(own) if self.route else own
