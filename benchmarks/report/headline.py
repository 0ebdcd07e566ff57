"""Choose and word the few figures that the README repeats."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from benchmarks.harness.model import ULTAR, Case, Metric, Results, UnavailableError
from benchmarks.harness.storage import LINK
from benchmarks.reading.readers import BARE_LOOP
from benchmarks.report.judging import Measured, rivals
from benchmarks.report.wording import amount, factor, number, table

PLOTTED = {
    "decode/photo": "photos decoded, cropped and flipped",
    "index/text/warm": "indexing 2.6 GB of text, cached",
    "index/image/slow": "indexing 2.3 GB of images, on slow storage",
    "read/text/warm/shuffled": "shuffled rows of 1.5 KB, cached",
    "read/image/slow/shuffled": "shuffled images of 110 KB, on slow storage",
}
"""Their titles do without the words that only docs/performance.md explains."""


_PLAIN_NAMES = {LINK: "the 10 Gbit link", BARE_LOOP.name: "a bare `pread` loop"}


def _speed(case: Case, results: Results) -> str:
    """Beside the strongest peer and the strongest baseline, whether Ultar wins or not."""
    found = rivals(case, results)
    parts = [amount(case.compared_by, results.figure(ULTAR, case.compared_by))]
    for rival in [rival for rival in found if rival.contender.is_peer][:1]:
        parts.append(f"{factor(rival.lead)} times the speed of the best peer ({rival.tool})")
    for rival in [rival for rival in found if not rival.contender.is_peer][:1]:
        parts.append(
            f"{factor(rival.lead)} times that of {_PLAIN_NAMES.get(rival.tool, rival.tool)}"
        )
    return "; ".join(parts)


def _time_and_memory(case: Case, results: Results) -> str:
    time, memory = (
        amount(metric, results.figure(ULTAR, metric))
        for metric in (Metric.SECONDS, Metric.PEAK_BYTES)
    )
    return f"{time}, in {memory} of memory"


def _bytes_sent(case: Case, results: Results) -> str:
    return f"{number(results.figure(ULTAR, Metric.AMPLIFICATION))} times their bytes are fetched"


_ROWS: dict[str, tuple[str, Callable[[Case, Results], str]]] = {
    **{name: (work, _speed) for name, work in PLOTTED.items()},
    "keys/scale": ("a key index for 244 million rows", _time_and_memory),
    "remote/image/random-rows": ("1% of the images on a web server", _bytes_sent),
    "read/billion": ("opening a billion rows and resuming", _time_and_memory),
}


def plotted(measured: Measured) -> Measured:
    return [
        (replace(case, title=PLOTTED[case.name]), results)
        for case, results in measured
        if case.name in PLOTTED
    ]


def figures(measured: Measured) -> str:
    rows = []
    for case, results in measured:
        if case.name in _ROWS:
            work, words = _ROWS[case.name]
            with contextlib.suppress(UnavailableError):
                rows.append([work, words(case, results)])
    return table(["Work", "Result"], rows)
