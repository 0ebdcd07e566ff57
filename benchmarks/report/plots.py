"""Draw cases as SVG: a panel of bars for each. The same results always give the same text."""

from collections.abc import Iterator
from html import escape

from benchmarks.harness.model import ULTAR, Case, Metric, Results
from benchmarks.report.judging import Measured, merit, rivals
from benchmarks.report.wording import amount

MARGIN = 16
PANEL_WIDTH = 460
NAME_WIDTH = 120
BAR_WIDTH_MAX = 145
"""What is left of a panel holds the longest label."""
LINE_HEIGHT = 22
COLUMN_COUNT = 2
WIDTH = COLUMN_COUNT * PANEL_WIDTH + 2 * MARGIN

# It has its own background, since a page's theme need not be the one that the browser reports.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
.ground { fill: #ffffff }
.ultar { fill: #2f81f7 }
.peer { fill: #9aa4af }
.baseline { fill: none; stroke: #818b98 }
.range { fill: none; stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
text { fill: #f0f6fc }
.note { fill: #9198a1 }
.ground { fill: #0d1117 }
.peer { fill: #656c76 }
.range { stroke: #f0f6fc }
}
"""
LEGEND = {"ultar": "Ultar", "peer": "peer", "baseline": "baseline, which does less"}
NOTE = "Longer is faster; each panel has its own scale. Lines span the runs; MB is peak memory."


def _text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    attributes = f' class="{kind}"' if kind else ""
    attributes += f' text-anchor="{anchor}"' if anchor != "start" else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words.replace("`", ""))}</text>'


def _bar(x: float, y: float, width: float, kind: str) -> str:
    return f'<rect class="{kind}" x="{x:.0f}" y="{y - 12:.0f}" width="{width:.1f}" height="14"/>'


def _panel(case: Case, results: Results, *, x: int, y: int) -> Iterator[str]:
    metric = case.compared_by
    bars = [("Ultar", ULTAR, "ultar")] + [
        (rival.tool, rival.contender.name, "peer" if rival.contender.is_peer else "baseline")
        for rival in rivals(case, results)
    ]
    medians = {name: merit(metric, results.figure(name, metric)) for _, name, _ in bars}
    runs = {name: [merit(metric, run) for run in results.values(name, metric)] for name in medians}
    scale = BAR_WIDTH_MAX / max(map(max, runs.values()))
    left = x + NAME_WIDTH

    yield _text(x, y, case.title[0].upper() + case.title[1:], "strong")
    for tool, name, kind in sorted(bars, key=lambda bar: -medians[bar[1]]):
        y += LINE_HEIGHT
        emphasis = "strong" if name == ULTAR else ""
        yield _text(left - 8, y, tool, emphasis, anchor="end")
        yield _bar(left, y, max(medians[name] * scale, 0.5), kind)
        low, high = (left + scale * extreme(runs[name]) for extreme in (min, max))
        if high - low >= 1:
            yield f'<path class="range" d="M{low:.1f} {y - 8}v6v-3H{high:.1f}v3v-6"/>'
        shown = [m for m in (metric, Metric.PEAK_BYTES) if results.values(name, m)]
        label = ", ".join(amount(m, results.figure(name, m)) for m in shown)
        yield _text(high + 6, y, label)


def svg(measured: Measured, *, title: str) -> str:
    """Cases in which Ultar has nothing beside it get no panel."""
    panels = [(case, results) for case, results in measured if rivals(case, results)]
    parts: list[str] = []
    y = MARGIN + 12
    for start in range(0, len(panels), COLUMN_COUNT):
        row = panels[start : start + COLUMN_COUNT]
        for column, (case, results) in enumerate(row):
            parts += _panel(case, results, x=MARGIN + column * PANEL_WIDTH, y=y)
        y += LINE_HEIGHT * (max(len(rivals(*panel)) for panel in row) + 2) + MARGIN
    x = MARGIN
    for kind, words in LEGEND.items():
        parts += [_bar(x, y + 1, 14, kind), _text(x + 20, y, words, "note")]
        x += 72
    parts.append(_text(WIDTH - MARGIN, y, NOTE, "note", anchor="end"))
    height = y + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {WIDTH} {height}" '
        f'width="{WIDTH}" height="{height}">',
        f"<title>{escape(title)}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="ground" width="{WIDTH}" height="{height}" rx="6"/>',
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)
