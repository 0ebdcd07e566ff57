"""How the values of columns are spread. Each bar has the filter that opens its rows."""

import bisect
import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.errors import DataError
from ultar_dataloader.util.wording import printable, size_text
from ultar_dataloader.viewer.web.columns import (
    Column,
    Columns,
    Values,
    chunks_of,
    columns_of,
    worked_through,
)
from ultar_dataloader.viewer.web.conditions import are_missing, as_typed, spelled
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset

_BIN_COUNT_MAX = 20
_BAR_COUNT_MAX = 40
"""Up to here, each distinct value has a bar."""

_HISTOGRAM_COUNT_MAX = 48
_OVERVIEW_VALUES_MAX = 2**21
"""Of all columns together. Beyond that, the overview is of a sample."""

_RUN_COUNT = 24
_ROWS_MAX = 2**24
"""A histogram holds all its values in memory."""

_LINKED_CHARACTERS_MAX = 1000
_LABEL_CHARACTERS_MAX = 60


class Bar(NamedTuple):
    label: str
    row_count: int
    filter: dict[str, object] | None
    """The parameters of a URL."""


class Histogram(NamedTuple):
    name: str
    bars: list[Bar]
    note: str


class Histograms(NamedTuple):
    charts: list[Histogram]
    row_count: int
    """That they are of."""
    others: list[str]
    """The columns that are counted when asked."""
    is_sample: bool = False
    """If not, they are of the first rows."""
    next_reach: int | None = None
    read_count: int | None = None
    """While the rows are still being read."""


def histograms_of(viewed: ViewedDataset, query: Query) -> Histograms:
    columns = columns_of(viewed)
    if name := query.text("by"):
        return _of_one(columns, columns.named(name), query)
    overview: Histograms = columns.results.get("overview", lambda: _overview(viewed, columns))
    return overview


def _overview(viewed: ViewedDataset, columns: Columns) -> Histograms:
    quick = [x for x in columns.offered.values() if x.is_indexed][:_HISTOGRAM_COUNT_MAX]
    count = viewed.view.row_count
    is_whole = count * max(1, len(quick)) <= _OVERVIEW_VALUES_MAX
    runs = [range(count)] if is_whole else viewed.spread(_RUN_COUNT)
    rows = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    charts = []
    for column in quick if count else ():
        # The column's own page says what is wrong with an index.
        with contextlib.suppress(DataError, PageError):
            charts.append(_histogram(column, [columns.values_at(column, rows)]))
    others = [name for name in columns.offered if all(x.name != name for x in charts)]
    return Histograms(charts, len(rows), others, is_sample=len(rows) < count)


def _of_one(columns: Columns, column: Column, query: Query) -> Histograms:
    limit = min(columns.view.row_count, _ROWS_MAX)
    reach = min(limit, column.pace.reach(query, columns.view.row_count))
    chunks, others = chunks_of(reach, column.pace), list(columns.offered)
    read = functools.partial(columns.values, column)
    # A column may be larger than the cache of chunks, and must still come to an end.
    known: dict[range, Values] = columns.results.get(("counting", column.name), dict)
    found = dict(known)
    found.update(worked_through([x for x in chunks if x not in found], read))
    if (read_count := sum(len(x) for x in chunks if x in found)) < reach:
        known.update(found)
        return Histograms([], reach, others, read_count=read_count)
    known.clear()
    charts = [_histogram(column, [found[x] for x in chunks])] if reach else []
    further = min(limit, reach + column.pace.step_rows) if reach < limit else None
    return Histograms(charts, reach, others, next_reach=further)


def _histogram(column: Column, chunks: Sequence[Values]) -> Histogram:
    present = [kept for x in chunks if len(kept := x[~are_missing(x)])]
    bars: list[Bar] = []
    note = ""
    if present and all(x.dtype.kind in "if" for x in present):
        text = _size_text if column.is_size else _number_text
        values = np.sort(np.concatenate(present))
        bars = _of_numbers(values, text)
        least, median, most = (text(values[i].item()) for i in (0, len(values) // 2, -1))
        note = f"least {least}, median {median}, most {most}"
    elif present:
        counts = Counter(itertools.chain.from_iterable(map(spelled, x.tolist()) for x in present))
        shown = counts.most_common(_BIN_COUNT_MAX if len(counts) > _BAR_COUNT_MAX else None)
        bars = list(itertools.starmap(_of_text, shown))
        if len(shown) < len(counts):
            note = f"the {len(shown)} commonest of {len(counts):,} values"
    if missing_count := sum(map(len, chunks)) - sum(map(len, present)):
        bars.append(Bar("missing", missing_count, {"missing": 1}))
    return Histogram(column.name, bars, note)


def _of_text(text: str, row_count: int) -> Bar:
    label = printable(text if text and text == text.strip() else f'"{text}"')
    label = label[:_LABEL_CHARACTERS_MAX] + "…" * (len(label) > _LABEL_CHARACTERS_MAX)
    is_linked = len(text) <= _LINKED_CHARACTERS_MAX
    return Bar(label, row_count, {"equals": as_typed(text)} if is_linked else None)


def _of_numbers(values: Values, text: Callable[[float], str]) -> list[Bar]:
    """The values are sorted."""

    def singly(some: Values) -> list[Bar]:
        distinct, counts = (x.tolist() for x in np.unique(some, return_counts=True))
        pairs = zip(distinct, counts, strict=True)
        return [Bar(_number_text(x) + unit, n, {"equals": spelled(x)}) for x, n in pairs]

    unit = " B" if text is _size_text else ""
    finite = values[np.isfinite(values)]
    if np.count_nonzero(finite[1:] != finite[:-1]) < _BAR_COUNT_MAX:
        return singly(values)
    is_whole = finite.dtype.kind == "i" or bool((finite == np.floor(finite)).all())
    edges = _edges(finite[0].item(), finite[-1].item(), is_whole, is_size=bool(unit))
    places = [bisect.bisect_left(finite, edge, key=lambda x: x.item()) for edge in edges]
    bins = [
        Bar(f"{text(a)} to under {text(b)}", stop - start, {"least": a, "below": b})
        for (a, start), (b, stop) in itertools.pairwise(zip(edges, places, strict=True))
    ]
    return [*singly(values[values == -math.inf]), *bins, *singly(values[values == math.inf])]


def _edges(least: float, most: float, is_whole: bool, *, is_size: bool) -> list[Any]:
    """Round numbers at equal steps, from at most the least to beyond the most."""
    low, high = Decimal(repr(least)), Decimal(repr(most))
    width = (high - low) / (_BIN_COUNT_MAX - 1)
    if is_size:
        step = Decimal(2) ** math.ceil(math.log2(width))
    else:
        step = next(x for n in (1, 2, 5, 10) if (x := Decimal(n).scaleb(width.adjusted())) >= width)
    edges = (i * step for i in range(math.floor(low / step), math.floor(high / step) + 2))
    found = [int(x) if is_whole and abs(x) < 2**63 else float(x) for x in edges]
    # As a float, the last edge may be no more than the most.
    return [*found[:-1], max(found[-1], math.nextafter(most, math.inf))]


def _size_text(size: float) -> str:
    return size_text(round(size))


def _number_text(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:,.12g}"
