"""Finds the `Line` of a field from the indexes, and from the first bytes of some payloads."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ultar_dataloader.errors import DamagedIndexError, DamagedShardError
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.views import metadata
from ultar_dataloader.views.members import shard_of
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.runs import Runs, spread
from ultar_dataloader.views.sizes import first_sizes
from ultar_dataloader.views.tokens import forms
from ultar_dataloader.views.tokens.line import Form, Line
from ultar_dataloader.views.view import Numbers, SlicedView, Slices, View

_BLOCK_ROWS = 256
_CHUNK_ROWS = 2**14
_SAMPLED_ROWS = 4
"""Of each shard."""
_SURE_BYTES = 64


class Survey:
    """`view` reads that field alone. `fallback` is the type for tokens whose files tell none."""

    def __init__(self, view: View, field: str, dtype: Any, fallback: Any) -> None:
        self._view, self._field, self._dtype, self._fallback = view, field, dtype, fallback

    def line(self) -> Line:
        view = self._view
        whole = self._whole_pairs(view.base)
        if not whole:
            rows, counts, offsets, form = self._single_rows(view)
            return Line(form, np.append(0, counts.cumsum()), None, rows, offsets)
        if view.is_plain:
            return whole
        runs = Runs.of(view.base_rows, view.row_count)
        singles = self._rows_of_other_parts()
        cuts = [runs.starts, runs.crossings(whole.first_rows()), singles, singles + 1]
        numbers = np.unique(np.concatenate([*cuts, [view.row_count]])).astype("i8")
        rows = runs[numbers[:-1]].astype("i8")
        counts = whole.positions(rows + np.diff(numbers)) - whole.positions(rows)
        rows += (first_row := sum(x.row_count for x, _ in view.parts[: view.base_index]))
        offsets, places = np.zeros_like(rows), numbers.searchsorted(singles)
        if len(singles):
            rows[places], counts[places], own, form = self._single_rows(view.subset(singles))
            offsets[places] = 0 if own is None else own
            if form.is_text:
                raise self._refusal(
                    view, singles[0], "has a list in the place of its tokens", "give an array"
                )
        starts, kept = np.append(0, counts.cumsum()), offsets if offsets.any() else None
        return Line(whole.form, starts, numbers, rows, kept, view.base, first_row)

    def _whole_pairs(self, shard_set: ShardSet) -> Line | None:
        """That of all its rows, if its shards are token pairs that have the field."""
        shard_indexes = np.flatnonzero(np.asarray(shard_set.shards.facts[1::3])).tolist()
        if not shard_indexes or not all(map(is_pair, shard_set.shards.paths)):
            return None
        lister, row_starts = shard_set.lister(), shard_set.row_starts
        count = sum(-(-len(shard_set.shard_rows(i)) // _BLOCK_ROWS) for i in shard_indexes)
        starts, numbers = np.zeros((2, count + 1), "i8")
        first_dtypes, done = set(), 0
        for i in shard_indexes:
            fields = (lister.summary(i) or {}).get("fields")
            if not (fields and self._adopt_stored(shard_set, i, fields)):
                return None
            first_dtypes.add(np.dtype(fields[0][1]))
            own = np.arange(row_starts[i], row_starts[i + 1], _BLOCK_ROWS)
            if len(annex := lister.annex(i)) != 8 * (len(own) + 1):
                remedy = "rebuild it with `ultar-index --force` on its shard"
                raise DamagedIndexError._about(shard_set.label(i), "its index is damaged", remedy)
            numbers[done : done + len(own)] = own
            starts[done : done + len(own) + 1] = starts[done] + np.frombuffer(annex, "<i8")
            done += len(own)
        numbers[-1] = shard_set.row_count
        if len(first_dtypes) > 1:
            return None
        form = Form(self._dtype, is_typed=True, first_item_bytes=first_dtypes.pop().itemsize)
        return Line(form, starts, numbers, numbers[:-1], None, shard_set)

    def _adopt_stored(self, shard_set: ShardSet, shard_index: int, fields: Any) -> bool:
        """Take the type that a pair has for the field. False if it lacks the field."""
        wanted = {name.lower() for name in shard_set.fields or ()}
        for dtype in (np.dtype(x) for name, x in fields if name.lower() in wanted):
            if self._dtype is not None and dtype != self._dtype:
                cause = f"its {self._field!r} is {dtype}, and not {self._dtype}"
                remedy = "leave out dtype=, and mix shards of different types as separate datasets"
                raise DamagedShardError._about(shard_set.label(shard_index), cause, remedy)
            self._dtype = dtype
            return True
        return False

    def _rows_of_other_parts(self) -> Numbers:
        """Those in which an overlay or a join may hide the base's field."""
        found = [np.empty(0, "i8")]
        for part in self._view.parts[: self._view.base_index]:
            runs = Runs.of(part.rows, self._view.row_count)
            present = spread(
                runs.starts, np.diff(runs.starts, append=len(runs)) * (runs.values >= 0)
            )
            found.append(present[first_sizes(part.subset(present)) >= 0])
        return np.unique(np.concatenate(found)).astype("i8")

    def _single_rows(self, view: View) -> "tuple[Numbers, Numbers, Numbers | None, Form]":
        """Their rows, counts and offsets as in `Line`."""
        sizes, rows, shards = np.full((3, view.row_count), -1, np.int64)
        start, typed = 0, list[bool]()
        for part in view.parts:
            found, shard_set = first_sizes(part), part.shard_set
            places = np.flatnonzero((sizes < 0) & (found >= 0))
            own = places if part.rows is None else part.rows[places].astype(np.int64)
            sizes[places], rows[places] = found[places], start + own
            owners = np.asarray(shard_set.row_starts, "i8").searchsorted(own, "right") - 1
            shards[places] = len(typed) + owners
            used, lister = set(np.unique(owners).tolist()), shard_set.lister()
            for i, path in enumerate(shard_set.shards.paths):
                fields = i in used and is_pair(path) and (lister.summary(i) or {}).get("fields")
                typed.append(bool(fields and self._adopt_stored(shard_set, i, fields)))
            start += shard_set.row_count
        if len(lacking := np.flatnonzero(sizes < 0)):
            cause = f"has no {self._field!r}, like {len(lacking):,} rows in all"
            remedy = f"leave them out with select(having={self._field!r})"
            raise self._refusal(view, lacking[0], cause, remedy)

        reader = RowReader([_Heads(view, rows, sizes)])
        unknown = np.flatnonzero((sizes > 0) & ~np.array([*typed, False])[shards])
        kinds = self._kinds(reader, unknown, shards[unknown])
        if "list" in kinds:
            return rows, self._list_counts(view), sizes, Form(self._dtype, is_text=True)
        # For some models, the bytes of a text are its tokens.
        takes_bytes = self._dtype is not None and self._dtype.itemsize == 1
        for kind in sorted(kinds.keys() - {"raw", "array", "text" if takes_bytes else "raw"}):
            remedy = "name the field that has the tokens, or make them with ultar.tokenize"
            raise self._refusal(view, kinds[kind], f"has {kind} as its {self._field!r}", remedy)
        offsets = None
        if "array" in kinds:
            offsets = self._array_offsets(view, reader, unknown, sizes)
        dtype = self._settled_dtype() if sizes.any() or self._fallback is not None else self._dtype
        self._dtype = dtype = np.dtype("u1") if dtype is None else dtype
        counts, rests = np.divmod(sizes if offsets is None else sizes - offsets, dtype.itemsize)
        if len(odd := np.flatnonzero(rests)):
            cause = f"has {sizes[odd[0]]} bytes, which are no whole {dtype}"
            raise self._refusal(view, odd[0], cause, "check dtype=")
        return rows, counts, offsets, Form(dtype, is_typed=not len(unknown))

    def _kinds(self, reader: RowReader, numbers: Numbers, shards: Numbers) -> dict[forms.Kind, int]:
        """Those that shards start with, each with a row that has it."""
        order = shards.argsort(kind="stable")
        _, firsts, counts = np.unique(shards[order], return_index=True, return_counts=True)
        counts = np.minimum(counts, _SAMPLED_ROWS)
        heads = _heads(reader, numbers[order[spread(firsts, counts)]])
        groups = [[next(heads) for _ in range(count)] for count in counts.tolist()]
        kinds = [forms.kind_of([head for _, head in group]) for group in groups]
        # Among many shards of tokens, one may start with a few bytes that look like anything.
        is_mixed = "raw" in kinds
        return {
            kind: group[0][0]
            for kind, group in zip(kinds, groups, strict=True)
            if kind == "array" or not is_mixed or sum(len(x) for _, x in group) >= _SURE_BYTES
        }

    def _settled_dtype(self) -> "np.dtype[Any]":
        if self._dtype is None and self._fallback is None:
            raise ValueError(
                f"the files do not tell the type of {self._field!r}; give it, as in dtype='uint16'"
            )
        dtype: np.dtype[Any] = self._fallback if self._dtype is None else self._dtype
        return dtype

    def _array_offsets(
        self, view: View, reader: RowReader, numbers: Numbers, sizes: Numbers
    ) -> Numbers:
        offsets = np.zeros_like(sizes)
        for number, head in _heads(reader, numbers):
            if head.startswith(forms.NPY_MAGIC):
                offset, dtype, size = forms.array_of(head) or (0, None, 0)
                self._dtype = dtype if self._dtype is None else self._dtype
                is_whole = dtype is not None and offset + size == sizes[number]
                if not (is_whole and dtype == self._dtype and self._dtype.kind in "biuf"):
                    cause = (
                        f"has no whole array of {self._dtype or 'numbers'} as its {self._field!r}"
                    )
                    raise self._refusal(view, number, cause, "check dtype=")
                offsets[number] = offset
        return offsets

    def _list_counts(self, view: View) -> Numbers:
        """This reads them all, so that none can turn out to be wrong later."""
        if self._dtype is None:
            self._dtype = np.dtype("i8" if self._fallback is None else self._fallback)
        counts: list[int] = []
        for chunk in metadata.payloads(view, self._field, range(view.row_count)):
            for payload in chunk:
                if (tokens := forms.list_of(payload or b"[]", self._dtype)) is None:
                    cause = f"has no list of numbers that fit {self._dtype} as its {self._field!r}"
                    remedy = "check dtype=, and write all documents in one way"
                    raise self._refusal(view, len(counts), cause, remedy)
                counts.append(len(tokens))
        return np.array(counts, "i8")

    @staticmethod
    def _refusal(view: View, number: int, cause: str, remedy: str) -> Exception:
        (key,) = metadata.keys(view.subset(np.array([number])))
        shard = view.base.label(shard_of(view, number))
        return DamagedShardError._about(shard, f"{key!r} {cause}", remedy)


class _Heads(SlicedView):
    def __init__(self, source: View, rows: Numbers, sizes: Numbers) -> None:
        super().__init__(source.sliced_parts(), source.base_index, len(rows))
        self._rows, self._sizes = rows, sizes

    def slices(self, numbers: Numbers, view_index: int) -> Slices:
        cuts = np.zeros((len(numbers), 4), "i8")
        cuts[:, 1] = np.minimum(self._sizes[numbers], forms.HEAD_BYTES)
        owners = np.arange(len(numbers))
        return Slices(owners, self._rows[numbers], owners, cuts)


def _heads(reader: RowReader, numbers: Numbers) -> Iterator[tuple[int, bytes]]:
    for start in range(0, len(numbers), _CHUNK_ROWS):
        chunk = numbers[start : start + _CHUNK_ROWS].tolist()
        yield from zip(chunk, (sample["#0"] for sample in reader.take(chunk)), strict=True)
