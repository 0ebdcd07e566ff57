"""`Tokens`: the fields of a view's rows that have an item for each token, read in parts."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader._core import JOINED, slice_flags
from ultar_dataloader.errors import DamagedShardError
from ultar_dataloader.views import metadata
from ultar_dataloader.views.fields import NOT_FIELDS, alternatives, texts_of
from ultar_dataloader.views.members import shard_of
from ultar_dataloader.views.tokens import forms
from ultar_dataloader.views.tokens.cache import line_of
from ultar_dataloader.views.tokens.line import Line, Overlaps
from ultar_dataloader.views.view import Numbers, Slices, View

_FIELD_COUNT_MAX = 64


class Intervals(NamedTuple):
    """Of tokens, in the order in which they make up some rows."""

    owners: Numbers
    """The row's place among those."""
    starts: Numbers
    stops: Numbers
    is_seam: Numbers
    """Whether its first token does not follow the one before it in the row."""


class Tokens:
    """It is immutable, and can be pickled."""

    def __init__(self, source: View, fields: str | Sequence[str], dtype: Any) -> None:
        """One `dtype` is that of the first field, and of others whose files tell none."""
        named = [alternatives(text) for text in texts_of(fields)]
        self.fields = [x[0] for x in named if len(x) == 1 and x[0] not in NOT_FIELDS]
        if not 0 < len(named) == len(set(self.fields)) <= _FIELD_COUNT_MAX:
            raise ValueError(
                f"tokens are in one field, or a list of different ones, not {fields!r}"
            )
        self.source, self._dtype = source, dtype
        given = dtype if isinstance(dtype, Mapping) else {self.fields[0]: dtype}
        if unknown := given.keys() - set(self.fields):
            raise ValueError(f"dtype= names {min(unknown)!r}, but the fields are {self.fields}")
        self._dtypes = [None if given.get(x) is None else np.dtype(given[x]) for x in self.fields]
        if odd := [x for x in self._dtypes if x is not None and x.kind not in "biuf"]:
            raise ValueError(f"tokens are numbers, and not {odd[0]}")
        self._views = [source.narrowed((field,)) for field in self.fields]
        self.parts = [part for view in self._views for part in view.sliced_parts()]
        self.forms = [line.form for line in self.lines]
        self.has_text = any(form.is_text for form in self.forms)
        self.token_bytes = sum(form.dtype.itemsize for form in self.forms)
        self._require_equal_counts()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lines"}

    def of_source(self, source: View) -> "Tokens":
        return Tokens(source, self.fields, self._dtype)

    @functools.cached_property
    def lines(self) -> list[Line]:
        fallback = None if isinstance(self._dtype, Mapping) else self._dtypes[0]
        triples = zip(self._views, self.fields, self._dtypes, strict=True)
        return [line_of(view, field, dtype, fallback) for view, field, dtype in triples]

    @property
    def terms(self) -> tuple[str, ...]:
        """What an identity has of it."""
        pairs = zip(self.fields, self.forms, strict=True)
        return self.source.identity, *(x for name, form in pairs for x in (name, form.dtype.str))

    def slices(self, intervals: Intervals, numbers: Numbers, *, wants_marks: bool) -> Slices:
        """Its rows are numbered through `parts`. `numbers` has each sample's, for the engine."""
        pieces, first_row = [], 0
        for column, (line, view) in enumerate(zip(self.lines, self._views, strict=True)):
            found, size = Overlaps.of(line.starts, *intervals[1:3]), line.form.dtype.itemsize
            owners, cuts = intervals.owners[found.owners], np.zeros((len(found.owners), 4), "i8")
            offsets = 0 if line.offsets is None else line.offsets[found.places]
            if line.form.is_text:
                cuts[:, 1], cuts[:, 3] = offsets, slice_flags(column=column)
            else:
                cuts[:, 0], cuts[:, 1] = offsets + found.skips * size, found.counts * size
                cuts[:, 3] = slice_flags(
                    column=column,
                    item_bytes=size * (wants_marks and not column),
                    opens_document=_opens(found, intervals),
                )
            cuts[:, 2] = numbers[owners]
            pieces.append((owners, line.rows[found.places] + first_row, cuts))
            first_row += sum(x.row_count for x, _ in view.parts)
        owners, rows, cuts = pieces[0]
        if len(pieces) > 1:
            owners, rows, cuts = map(np.concatenate, zip(*pieces, strict=True))
            order = owners.argsort(kind="stable")
            owners, rows, cuts = owners[order], rows[order], cuts[order]
        # A sample's URL is that of its first slice.
        rows[1:] += JOINED * (owners[1:] == owners[:-1])
        return Slices(owners, rows, owners, cuts)

    def take(self, sample: dict[str, Any], intervals: Intervals | None) -> "Numbers | None":
        """Turn a sample's slices into arrays, and return its marks. Text needs its `intervals`."""
        marks = sample.pop("#marks", None)
        marks = marks and np.frombuffer(bytearray(marks), bool)
        for column, (field, form) in enumerate(zip(self.fields, self.forms, strict=True)):
            payload = sample.pop(f"#{column}", b"")
            if form.is_text:
                assert intervals
                sample[field], own = self._parsed(self.lines[column], payload, intervals)
                marks = marks if column else own
                continue
            if not form.is_typed and payload:
                starts = np.zeros(1, "i8") if marks is None else np.flatnonzero(marks)
                if stray := forms.stray_in(payload, starts * form.dtype.itemsize):
                    raise forms.stray_error(stray[1], sample["__url__"])
            sample[field] = np.frombuffer(bytearray(payload), form.dtype)
        return marks

    def documents(self, intervals: Intervals) -> Numbers:
        """The rows that have any of these tokens, in their order."""
        pairs = zip(intervals.starts.tolist(), intervals.stops.tolist(), strict=True)
        rows = np.concatenate([self.lines[0].rows_between(*pair) for pair in pairs])
        distinct: Numbers = rows[np.diff(rows, prepend=-1) != 0]
        return distinct

    @staticmethod
    def _parsed(line: Line, payload: bytes, intervals: Intervals) -> tuple[Numbers, Numbers]:
        assert line.offsets is not None
        found = Overlaps.of(line.starts, *intervals[1:3])
        pieces, start = [np.empty(0, line.form.dtype)], 0
        for size, skip, count in zip(line.offsets[found.places], *found[2:], strict=True):
            tokens = forms.list_of(payload[start : (start := start + size)], line.form.dtype)
            if tokens is None or len(tokens) < skip + count:
                raise ValueError("a list of tokens has changed since its dataset was opened")
            pieces.append(tokens[skip : skip + count])
        marks = np.zeros(found.counts.sum(), bool)
        marks[found.counts.cumsum() - found.counts] = _opens(found, intervals)
        return np.concatenate(pieces), marks

    def _require_equal_counts(self) -> None:
        first = self.lines[0]
        for field, line in zip(self.fields[1:], self.lines[1:], strict=True):
            numbers = np.union1d(first.first_rows(), line.first_rows())
            if len(wrong := np.flatnonzero(first.positions(numbers) != line.positions(numbers))):
                (key,) = metadata.keys(self.source.subset(numbers[wrong[:1] - 1]))
                shard = self.source.base.label(shard_of(self.source, numbers[wrong[0] - 1]))
                cause = (
                    f"{key!r} has another count of items in {field!r} than in {self.fields[0]!r}"
                )
                raise DamagedShardError._about(shard, cause, "check dtype=, which may be a dict")


def _opens(found: Overlaps, intervals: Intervals) -> Numbers:
    """Whether each starts a document, or follows a seam. The engine finds further starts."""
    opens: Numbers = (found.skips == 0) | intervals.is_seam[found.owners]
    return opens
