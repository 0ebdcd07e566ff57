"""The spread of a dataset's sizes and numeric metadata, from a sample of its rows."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.errors import DataError
from ultar_dataloader.util.wording import size_text
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset

_BAR_COUNT = 24
_HISTOGRAM_COUNT_MAX = 24
_RUN_COUNT = 24


class Bar(NamedTuple):
    label: str
    least: float
    most: float
    row_count: int


class Histogram(NamedTuple):
    title: str
    query: str | None
    bars: list[Bar]
    least: str
    median: str
    most: str


def histograms_of(viewed: ViewedDataset) -> tuple[int, list[Histogram]]:
    """Also how many rows they are from."""
    survey = viewed.survey(runs := viewed.spread(_RUN_COUNT))
    found = [
        _histogram(f"Size of {name}", None, np.array(sizes), lambda x: size_text(round(x)))
        for name, sizes in list(survey.sizes.items())[:_HISTOGRAM_COUNT_MAX]
    ]
    rows = [row for run in runs for row in run]
    for query in viewed.queries[:_HISTOGRAM_COUNT_MAX]:
        # The tiles of a damaged index say what is wrong with it.
        with contextlib.suppress(DataError):
            values = viewed.values(rows, query)
            if values.dtype.kind in "if" and len(values := values[np.isfinite(values)]):
                found.append(_histogram(query, query, values, "{:,.6g}".format))
    return survey.row_count, found


def _histogram(
    title: str, query: str | None, values: Any, text: Callable[[float], str]
) -> Histogram:
    least, most = values.min().item(), values.max().item()
    if least == most or (values.dtype.kind == "i" and most - least < _BAR_COUNT):
        each = [least] if least == most else range(least, most + 1)
        bars = [Bar(text(x), x, x, int((values == x).sum())) for x in each]
    else:
        # Written so, the step cannot overflow.
        shares = np.linspace(0, 1, _BAR_COUNT + 1)
        edges = np.sort((1 - shares) * float(least) + shares * float(most))
        counts = np.histogram(values, edges)[0].tolist()
        triples = zip(edges.tolist(), edges[1:].tolist(), counts, strict=False)
        bars = [Bar(f"{text(a)} to {text(b)}", a, b, count) for a, b, count in triples]
    median = np.sort(values)[len(values) // 2].item()
    return Histogram(title, query, bars, text(least), text(median), text(most))
