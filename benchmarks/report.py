"""Present results as Markdown and as JSON."""

import os
import platform
import sqlite3
import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import metadata

from .model import MB, Case, Metric, Results, Target, UnavailableError

PACKAGES = (
    "ultar-dataloader",
    "webdataset",
    "wids",
    "itar",
    "nvidia-dali-cuda120",
    "megatron-energon",
    "rocksdict",
)

COLUMNS: dict[Metric, tuple[str, Callable[[float], str]]] = {
    Metric.SECONDS: ("Time", lambda value: f"{value:.3f} s"),
    Metric.ROWS_PER_SECOND: ("Rows a second", lambda value: f"{value:,.0f}"),
    Metric.PEAK_BYTES: ("Peak memory", lambda value: f"{value / MB:,.1f} MB"),
    Metric.PEAK_GROWTH: ("Peak at end / at half", lambda value: f"{value:.3f}"),
    Metric.BYTES_READ: ("Bytes read", lambda value: f"{value / MB:,.1f} MB"),
    Metric.AMPLIFICATION: ("Amplification", lambda value: f"{value:.2f}"),
    Metric.INDEX_BYTES_PER_ROW: ("Index bytes a row", lambda value: f"{value:.1f}"),
    Metric.READS_PER_SEGMENT: ("Reads a segment", lambda value: f"{value:.0f}"),
    Metric.BYTES_ADDED: ("Added to the store", lambda value: f"{value / MB:,.3f} MB"),
    Metric.PUSH_REQUESTS: ("Requests to push", lambda value: f"{value:,.0f}"),
    Metric.PULL_REQUESTS: ("Requests to pull", lambda value: f"{value:,.0f}"),
}


@dataclass(frozen=True)
class Verdict:
    label: str
    measured: float | None
    target: str
    status: str


def judge(target: Target, results: Results) -> Verdict:
    wanted = f"at {'most' if target.is_upper_bound else 'least'} {target.bound:.4g}"
    try:
        measured = target.quantity(results)
    except UnavailableError as error:
        return Verdict(target.label, None, wanted, f"not measured ({error})")
    status = "met" if target.is_met_by(measured) else "MISSED"
    return Verdict(target.label, measured, wanted, status)


def describe_machine() -> str:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    parts = [
        f"{len(os.sched_getaffinity(0))} {platform.machine()} cores",
        f"{memory_bytes / 1e9:.0f} GB",
        f"Linux {platform.release()}",
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
    ]
    installed = {package.name.replace("_", "-"): package for package in metadata.distributions()}
    parts += [f"{name} {installed[name].version}" for name in PACKAGES if name in installed]
    return ", ".join(parts)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _spread(results: Results, name: str) -> str:
    """The range of a contender's times or rates, as a share of their median."""
    for metric in (Metric.SECONDS, Metric.ROWS_PER_SECOND):
        if len(values := results.values(name, metric)) > 1:
            return f"{(max(values) - min(values)) / results.figure(name, metric):.0%}"
    return ""


def _figures_table(results: Results) -> str:
    metrics = [m for m in COLUMNS if any(results.values(name, m) for name in results.runs)]
    rows = []
    for name, runs in results.runs.items():
        cells = [
            COLUMNS[metric][1](results.figure(name, metric)) if results.values(name, metric) else ""
            for metric in metrics
        ]
        rows.append([name, *cells, str(len(runs)), _spread(results, name)])
    return _table(["Tool", *(COLUMNS[metric][0] for metric in metrics), "Runs", "Spread"], rows)


def case_markdown(case: Case, results: Results) -> str:
    parts = [f"## {case.name}", case.note, _figures_table(results) if results.runs else ""]
    parts += [f"Left out {name}: {reason}." for name, reason in results.left_out.items()]
    parts += [
        f"**{name} failed:**\n\n{textwrap.indent(reason, '    ')}"
        for name, reason in results.failed.items()
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def targets_markdown(finished: list[tuple[Case, Results]]) -> str:
    rows = []
    for case, results in finished:
        for target in case.targets:
            verdict = judge(target, results)
            measured = "" if verdict.measured is None else f"{verdict.measured:,.3f}"
            rows.append([case.name, verdict.label, measured, verdict.target, verdict.status])
    return "## Targets\n\n" + _table(["Case", "Quantity", "Measured", "Target", "Result"], rows)


def case_json(case: Case, results: Results) -> dict[str, object]:
    verdicts = [asdict(judge(target, results)) for target in case.targets]
    return {"name": case.name, **asdict(results), "targets": verdicts}
