"""Present everything that a run measures, as Markdown for the terminal."""

import textwrap
from collections.abc import Callable

from benchmarks.harness.model import MB, Case, Metric, Results
from benchmarks.harness.record import Record
from benchmarks.report.judging import Measured, Verdict, merit, verdicts
from benchmarks.report.tables import setup
from benchmarks.report.wording import number, paragraphs, percent, table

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
    columns = COLUMNS | {
        metric: (metric.replace("_", " ").capitalize(), number)
        for metric in Metric
        if metric not in COLUMNS
    }
    rows, names, by = [], list(results.runs), case.compared_by
    if case.shows_worst_first:
        names.sort(key=lambda name: merit(by, results.figure(name, by)))
    for name in names:
        cells = [
            shown(results.figure(name, metric)) if results.values(name, metric) else ""
            for metric, (_, shown) in columns.items()
        ]
        rows.append([name, *cells, str(len(results.runs[name])), percent(results.spread(name, by))])
    return table(["Tool", *(title for title, _ in columns.values()), "Runs", "Spread"], rows)


def case_markdown(case: Case, results: Results) -> str:
    parts = [f"## {case.name}", case.note, _figures_table(case, results)]
    parts += [f"Left out {name}: {reason}." for name, reason in results.left_out.items()]
    parts += [
        f"**{name} failed:**\n\n{textwrap.indent(reason, '    ')}"
        for name, reason in results.failed.items()
    ]
    return paragraphs(*parts) + "\n"


def _verdict_cells(verdict: Verdict) -> list[str]:
    target = verdict.target
    wanted = f"at {'most' if target.is_upper_bound else 'least'} {number(target.bound)}"
    if verdict.measured is None:
        return [f"{wanted} {target.label}", "", "not measured"]
    shown = number(verdict.measured)
    if not verdict.is_met and shown == number(target.bound):
        shown = number(verdict.measured, 6)
    return [f"{wanted} {target.label}", shown, "met" if verdict.is_met else "**missed**"]


def scorecard(measured: Measured) -> str:
    found = verdicts(measured, by_scope=True)
    rows = [
        ["" if i and verdict.work == found[i - 1].work else verdict.work, *_verdict_cells(verdict)]
        for i, verdict in enumerate(found)
    ]
    summary = f"{sum(verdict.is_met for verdict in found)} of {len(found)} targets are met."
    return paragraphs(summary, table(["Work", "Target", "Measured", "Result"], rows))


def targets_markdown(measured: Measured) -> str:
    rows = [[verdict.work, *_verdict_cells(verdict)] for verdict in verdicts(measured)]
    return paragraphs("## Targets", table(["Case", "Target", "Measured", "Result"], rows))


def stored_markdown(record: Record, measured: Measured) -> str:
    cases = [case_markdown(*each).rstrip() for each in measured if each[0].name in record.results]
    return paragraphs(
        "# Benchmarks", setup(record, measured), *cases, "## Targets", scorecard(measured)
    )
