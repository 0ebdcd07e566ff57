"""Present everything that a run measures, as Markdown for the terminal."""

import textwrap
from collections.abc import Callable

from benchmarks.harness.model import MB, Case, Metric, Results
from benchmarks.report.judging import Measured, verdicts
from benchmarks.report.tables import verdict_cells
from benchmarks.report.wording import paragraphs, percent, table

COLUMNS: dict[Metric, tuple[str, Callable[[float], str]]] = {
    Metric.SECONDS: ("Time", lambda value: f"{value:.3f} s"),
    Metric.ROWS_PER_SECOND: ("Rows a second", lambda value: f"{value:,.0f}"),
    Metric.PEAK_BYTES: ("Peak memory", lambda value: f"{value / MB:,.1f} MB"),
    Metric.PEAK_GROWTH: ("Peak at end / at half", lambda value: f"{value:.3f}"),
    Metric.BYTES_READ: ("Bytes read", lambda value: f"{value / MB:,.1f} MB"),
    Metric.AMPLIFICATION: ("Amplification", lambda value: f"{value:.2f}"),
    Metric.INDEX_BYTES_PER_ROW: ("Index bytes a row", lambda value: f"{value:.1f}"),
    Metric.INDEX_PERCENT: ("Index", lambda value: f"{value:.2f}%"),
    Metric.READS_PER_SEGMENT: ("Reads a segment", lambda value: f"{value:.0f}"),
    Metric.BYTES_ADDED: ("Added to the store", lambda value: f"{value / MB:,.3f} MB"),
    Metric.PUSH_REQUESTS: ("Requests to push", lambda value: f"{value:,.0f}"),
    Metric.PULL_REQUESTS: ("Requests to pull", lambda value: f"{value:,.0f}"),
    Metric.REQUESTS: ("Requests", lambda value: f"{value:,.0f}"),
    Metric.PAYLOAD_REQUESTS: ("For payloads", lambda value: f"{value:,.0f}"),
}


def _figures_table(case: Case, results: Results) -> str:
    rows = []
    for name, runs in results.runs.items():
        cells = [
            shown(results.figure(name, metric)) if results.values(name, metric) else ""
            for metric, (_, shown) in COLUMNS.items()
        ]
        rows.append([name, *cells, str(len(runs)), percent(results.spread(name, case.compared_by))])
    return table(["Tool", *(title for title, _ in COLUMNS.values()), "Runs", "Spread"], rows)


def case_markdown(case: Case, results: Results) -> str:
    parts = [f"## {case.name}", case.note, _figures_table(case, results)]
    parts += [f"Left out {name}: {reason}." for name, reason in results.left_out.items()]
    parts += [
        f"**{name} failed:**\n\n{textwrap.indent(reason, '    ')}"
        for name, reason in results.failed.items()
    ]
    return paragraphs(*parts) + "\n"


def targets_markdown(measured: Measured) -> str:
    rows = [[verdict.work, *verdict_cells(verdict)] for verdict in verdicts(measured)]
    return paragraphs("## Targets", table(["Case", "Target", "Measured", "Result"], rows))
