"""Make the tables of docs/performance.md."""

from collections import Counter

from benchmarks.growth import cases as growth
from benchmarks.harness.model import ULTAR, Metric, Results
from benchmarks.harness.record import Record
from benchmarks.report.judging import Measured, Rival, rivals
from benchmarks.report.wording import amount, factor, paragraphs, table


def _amount(results: Results, name: str, metric: Metric) -> str:
    return amount(metric, results.figure(name, metric)) if results.values(name, metric) else ""


def _in_short(names: list[str]) -> str:
    """Several cases of one topic are counted, not listed."""
    topics: dict[str, list[str]] = {}
    for name in names:
        topics.setdefault(name.partition("/")[0], []).append(name)
    return ", ".join(
        f"`{found[0]}`" if len(found) == 1 else f"{len(found)} cases of `{topic}/`"
        for topic, found in topics.items()
    )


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
        if differences:
            parts[-1] += f"\n- Measured {' '.join(differences)}: {_in_short(names)}."
    for case, results in measured:
        for words, absent in (("Failed", results.failed), ("Not available", results.left_out)):
            if absent:
                parts[-1] += f"\n- {words} in `{case.name}`: {', '.join(absent)}."
    return paragraphs(*parts)


def losses(measured: Measured) -> str:
    """Every one, whether or not its case has a row in another table."""
    by_peers: dict[str, list[str]] = {}
    by_baselines: dict[str, list[str]] = {}
    lighter: Counter[str] = Counter()
    compared: Counter[str] = Counter()
    for case, results in measured:
        for rival in rivals(case, results):
            if rival.lead < 1:
                lost = by_peers if rival.contender.is_peer else by_baselines
                lost.setdefault(rival.tool, []).append(f"{case.title} ({factor(rival.lead)})")
            peaks = [results.values(n, Metric.PEAK_BYTES) for n in (rival.contender.name, ULTAR)]
            if rival.contender.is_peer and all(peaks):
                compared[rival.tool] += 1
                lighter[rival.tool] += max(peaks[0]) < max(peaks[1])
    tables = [
        table([heading, "Beats Ultar at"], [[tool, "; ".join(each)] for tool, each in lost.items()])
        for heading, lost in (("Peer", by_peers), ("Baseline", by_baselines))
    ]
    counts = [f"{tool} in {count} of {compared[tool]}" for tool, count in lighter.items() if count]
    return paragraphs(
        paragraphs(*tables) or "No tool beats Ultar in the cases measured.",
        f"Peers need less memory in some cases: {', '.join(counts)}." if counts else "",
    )


def _strongest(found: list[Rival]) -> list[str]:
    """A baseline stands in where there is no peer."""
    for rival in found:
        if rival.contender.is_peer:
            return [rival.tool, factor(rival.lead)]
    return [f"*{found[0].tool}*", factor(found[0].lead)] if found else ["", ""]


def area(measured: Measured) -> str:
    rows = [
        [case.title, figure, *_strongest(rivals(case, results))]
        for case, results in measured
        if (figure := _amount(results, ULTAR, case.compared_by))
    ]
    return table(["Work", "Ultar", "Best peer", "Ratio"], rows)


def by_way(measured: Measured) -> str:
    """A row for each contender, where they are ways to run one job."""
    rows = [
        [case.title, name.replace(ULTAR, "Ultar"), figure]
        for case, results in measured
        for name in results.runs
        if (figure := _amount(results, name, case.compared_by))
    ]
    return table(["Work", "Way", "Result"], rows)


def tenfold(measured: Measured) -> str:
    lines = []
    for work, words in growth.WORKS.items():
        names = [growth.contender_name(work, count) for count in (1, growth.FACTOR)]
        ratios = []
        for case, results in measured:
            if all(name in results.runs for name in names):
                small, large = (results.figure(name, Metric.SECONDS) for name in names)
                ratios.append(f"{factor(large / small)} for {case.title}")
        if ratios:
            lines.append(f"- {words}: {', '.join(ratios)}")
    heading = "At ten times the size, the time grows by these factors:"
    return paragraphs(heading, "\n".join(lines)) if lines else ""
