"""Between the rows of views that stand side by side, and the numbers that the engine knows."""

import bisect
import itertools
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from ultar_dataloader._core import CONTINUES, JOINED
from ultar_dataloader.views.view import Numbers, SlicedView, View


class Numbering:
    """Its work for a row does not grow with the number of views."""

    def __init__(self, views: Sequence[View]) -> None:
        self._views = views
        self._view_starts = _starts(view.row_count for view in views)
        self._catalog_starts = _starts(sum(x.shard_set.row_count for x in v.parts) for v in views)
        self._is_plain = array("b", (view.is_plain for view in views))
        self._part_count = max(len(view.parts) for view in views)

    def requests(self, row_numbers: "array[int]") -> tuple["array[int]", Any]:
        """What to push into a loader: the catalog's row for each part of each, and any slices."""
        import numpy as np

        only = self._views[0] if len(self._views) == 1 else None
        if only and len(row_numbers) == 1 and not isinstance(only, SlicedView):
            return _parts_of(only, row_numbers[0]), None
        numbers = np.frombuffer(row_numbers, np.int64)
        if isinstance(only, SlicedView):
            found = only.slices(numbers, 0)
            return _flagged(found.rows, np.bincount(found.owners)), found.cuts
        view_starts = np.asarray(self._view_starts)
        owners = view_starts.searchsorted(numbers, "right") - 1
        numbers = numbers - view_starts[owners]
        grid = np.full((len(numbers), self._part_count), -1, np.int64)
        grid[:, 0] = numbers + np.asarray(self._catalog_starts)[owners]
        mapped = np.flatnonzero(np.asarray(self._is_plain)[owners] == 0)
        mapped = mapped[owners[mapped].argsort(kind="stable")]
        bounds = np.flatnonzero(np.diff(owners[mapped], prepend=-1, append=-1)).tolist()
        sliced = []
        for begin, end in itertools.pairwise(bounds):
            places = mapped[begin:end]
            owner, own = owners[places[0]], numbers[places]
            view, start = self._views[owner], self._catalog_starts[owner]
            if isinstance(view, SlicedView):
                samples, rows, cut_samples, cuts = view.slices(own, int(owner))
                grid[places] = -1
                sliced.append((places[samples], rows + start, places[cut_samples], cuts))
                continue
            for i, part in enumerate(view.parts):
                rows = own if part.rows is None else part.rows[own].astype(np.int64)
                flags = 0 if i == view.base_index else JOINED
                grid[places, i] = np.where(rows < 0, -1, rows + (start + flags))
                start += part.shard_set.row_count
        is_present = grid >= 0
        parts, counts, slices = grid[is_present], is_present.sum(axis=1), None
        if sliced:
            samples, rows, cut_samples, cuts = map(np.concatenate, zip(*sliced, strict=True))
            slices = cuts[cut_samples.argsort(kind="stable")]
            samples = np.append(np.nonzero(is_present)[0], samples)
            parts, counts = (
                np.append(parts, rows)[samples.argsort(kind="stable")],
                np.bincount(samples),
            )
        return _flagged(parts, counts), slices


def _parts_of(view: View, row_number: int) -> "array[int]":
    """For one row, numpy would take several times as long as the read."""
    requests, start = array("Q"), 0
    for i, part in enumerate(view.parts):
        if (row := part.row_at(row_number)) >= 0:
            requests.append(start + row | CONTINUES | (0 if i == view.base_index else JOINED))
        start += part.shard_set.row_count
    requests[-1] ^= CONTINUES
    return requests


def _flagged(parts: Numbers, counts: Numbers) -> "array[int]":
    """`counts` says how many each sample has."""
    import numpy as np

    requests = parts.view(np.uint64) | np.uint64(CONTINUES)
    requests[np.cumsum(counts) - 1] ^= np.uint64(CONTINUES)
    return array("Q", requests.tobytes())


def _starts(counts: Iterable[int]) -> "array[int]":
    return array("q", itertools.accumulate(counts, initial=0))


class Describer:
    """Gives the items that all samples of a shard share. Loaders refer to it, so not it to them."""

    def __init__(self, views: Sequence[View], labels: Sequence[object] | None) -> None:
        self._shard_sets = [
            (i, part.shard_set) for i, view in enumerate(views) for part in view.parts
        ]
        counts = (len(shard_set.shards.paths) for _, shard_set in self._shard_sets)
        self._shard_starts = list(itertools.accumulate(counts, initial=0))
        self._labels = labels

    def __call__(self, shard_index: int) -> dict[str, Any]:
        shard_set_index = bisect.bisect_right(self._shard_starts, shard_index) - 1
        view_index, shard_set = self._shard_sets[shard_set_index]
        url = shard_set.label(shard_index - self._shard_starts[shard_set_index])
        items = {"__key__": "", "__url__": url}
        return items | {"__source__": self._labels[view_index]} if self._labels else items
