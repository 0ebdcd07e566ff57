"""Make the tables of docs/performance.md."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.growth import cases as growth
from benchmarks.harness.model import ULTAR, Case, Metric, Results
from benchmarks.harness.record import Record
from benchmarks.report.judging import Measured, Verdict, rivals, verdicts
from benchmarks.report.wording import amount, factor, number, paragraphs, percent, table


def _amount(results: Results, name: str, metric: Metric) -> str:
    return amount(metric, results.figure(name, metric)) if results.values(name, metric) else ""


def _spread(results: Results, name: str, metric: Metric) -> str:
    return percent(results.spread(name, metric)) or "one run"


def setup(record: Record, measured: Measured) -> str:
    groups = record.names_by_setup()
    if not groups:
        return ""
    (usual, _), *others = groups
    parts = [
        f"```sh\n{usual.command}\n```",
        f"- Machine: {usual.machine}.\n- Versions: {usual.versions}.",
    ]
    usual_versions = usual.versions.split(", ")
    for other, names in others:
        versions = [each for each in other.versions.split(", ") if each not in usual_versions]
        differences = [
            text
            for text, differs in (
                (f"by `{other.command}`", other.command != usual.command),
                (f"on {other.machine}", other.machine != usual.machine),
                (f"with {', '.join(versions)}", bool(versions)),
            )
            if differs
        ]
        listed = ", ".join(f"`{name}`" for name in names)
        if differences:
            parts[-1] += f"\n- Measured {' '.join(differences)}: {listed}."
    for case, results in measured:
        for words, absent in (("Failed", results.failed), ("Not available", results.left_out)):
            if absent:
                parts[-1] += f"\n- {words} in `{case.name}`: {', '.join(absent)}."
    return paragraphs(*parts)


def verdict_cells(verdict: Verdict) -> list[str]:
    target = verdict.target
    wanted = f"at {'most' if target.is_upper_bound else 'least'} {number(target.bound)}"
    if verdict.measured is None:
        return [f"{wanted} {target.label}", "", "not measured"]
    shown = number(verdict.measured)
    if not verdict.is_met and shown == number(target.bound):
        shown = number(verdict.measured, 6)
    return [f"{wanted} {target.label}", shown, "met" if verdict.is_met else "**missed**"]


def targets(measured: Measured) -> str:
    found = verdicts(measured, by_scope=True)
    rows = [
        ["" if i and verdict.work == found[i - 1].work else verdict.work, *verdict_cells(verdict)]
        for i, verdict in enumerate(found)
    ]
    summary = f"{sum(verdict.is_met for verdict in found)} of {len(found)} targets are met."
    return paragraphs(summary, table(["Work", "Target", "Measured", "Result"], rows))


def losses(measured: Measured) -> str:
    rows = []
    lighter: Counter[str] = Counter()
    compared: Counter[str] = Counter()
    for case, results in measured:
        found = rivals(case, results)
        peers, baselines = (
            ", ".join(
                f"{rival.tool} ({factor(1 / rival.lead)} times)"
                for rival in found
                if rival.lead < 1 and rival.contender.is_peer == is_peer
            )
            for is_peer in (True, False)
        )
        if peers or baselines:
            rows.append([case.title, peers, baselines])
        for rival in found:
            peaks = [results.values(n, Metric.PEAK_BYTES) for n in (rival.contender.name, ULTAR)]
            if rival.contender.is_peer and all(peaks):
                compared[rival.tool] += 1
                lighter[rival.tool] += max(peaks[0]) < max(peaks[1])
    counts = [f"{tool} in {count} of {compared[tool]}" for tool, count in lighter.items() if count]
    return paragraphs(
        table(["Work", "Peers that beat Ultar", "Baselines that beat it"], rows)
        or "No tool beats Ultar in the cases measured.",
        f"Peers need less memory in some cases: {', '.join(counts)}." if counts else "",
    )


def area(measured: Measured, extras: dict[str, Metric]) -> str:
    """A row for each case and each way to run Ultar, and a column of ratios for each other tool."""
    found = [{rival.tool: rival for rival in rivals(case, results)} for case, results in measured]
    is_peer = {tool: rival.contender.is_peer for each in found for tool, rival in each.items()}
    tools = sorted(is_peer, key=lambda tool: (is_peer[tool], tool.lower()))
    rows = []
    for (case, results), by_tool in zip(measured, found, strict=True):
        for name in _ways_measured(case, results):
            # Another way may do other work than the rivals.
            leads = {t: factor(r.lead) for t, r in by_tool.items()} if name == ULTAR else {}
            rows.append(
                [
                    case.title + name.removeprefix(ULTAR),
                    _amount(results, name, case.compared_by),
                    _spread(results, name, case.compared_by),
                    *(_amount(results, name, m) for m in (Metric.PEAK_BYTES, *extras.values())),
                    *(leads.get(tool, "") for tool in tools),
                ]
            )
    header = ["Work", "Ultar", "Spread", "Memory", *extras, *(f"vs {tool}" for tool in tools)]
    return table(header, rows)


def by_tool(measured: Measured, columns: dict[str, Metric]) -> str:
    """A row for each contender, where more than their speeds differ."""
    rows = [
        [name.replace(ULTAR, "Ultar"), *(_amount(results, name, x) for x in columns.values())]
        for _, results in measured
        for name in results.runs
    ]
    return table(["Tool", *columns], rows)


def _ways_measured(case: Case, results: Results) -> Iterator[str]:
    for contender in case.contenders:
        if contender.is_ultar and results.values(contender.name, case.compared_by):
            yield contender.name


def tenfold(measured: Measured) -> str:
    rows = []
    for work, words in growth.WORKS.items():
        small, large = (growth.contender_name(work, count) for count in (1, growth.FACTOR))
        for case, results in measured:
            if small in results.runs and large in results.runs:
                times = [results.figure(name, Metric.SECONDS) for name in (small, large)]
                rows.append(
                    [
                        f"{words}, {case.title}",
                        amount(Metric.SECONDS, times[0]),
                        _spread(results, small, Metric.SECONDS),
                        _amount(results, small, Metric.PEAK_BYTES),
                        amount(Metric.SECONDS, times[1]),
                        _amount(results, large, Metric.PEAK_BYTES),
                        factor(times[1] / times[0]),
                    ]
                )
    header = ["Work", "Time", "Spread", "Memory", "Time, tenfold", "Memory, tenfold", "Time ratio"]
    return table(header, rows)
