"""Put stored results into the docs: the blocks between markers, and the plots."""

import re
from pathlib import Path

from benchmarks import suite
from benchmarks.harness.model import Metric, Results
from benchmarks.harness.processes import REPOSITORY
from benchmarks.harness.record import Record, RecordError, replace_text
from benchmarks.harness.workspace import Workspace
from benchmarks.plans.peers import PACKERS
from benchmarks.report import headline, plots, tables
from benchmarks.report.judging import Measured
from benchmarks.report.wording import paragraphs

RESULTS = Path("benchmarks/results.json")
PERFORMANCE = Path("docs/performance.md")
README = Path("README.md")
PLOTS = Path("docs/plots")

AREAS: dict[str, tuple[str, dict[str, Metric]]] = {
    "indexing": ("index/", {"Read": Metric.BYTES_READ}),
    "reading": ("read/(text|image)/", {}),
    "pictures": ("decode/photo", {}),
    "video": ("decode/(clip|frames|remote)", {}),
    "sound": ("decode/(sound|span)", {}),
    "probing": ("decode/probe", {}),
    "opening": ("read/billion|import", {}),
    "keys": ("keys/|export/", {"Disk a row": Metric.INDEX_BYTES_PER_ROW}),
    "remote": ("remote/", {"Read": Metric.BYTES_READ}),
    "store": ("store/", {}),
    "plans": ("plans/(?!packers)", {"Waste": Metric.PERCENT_WASTED}),
    "windows": ("tokens/(windows|requests|billion)", {"Requests a window": Metric.READS_PER_ROW}),
    "tokenizing": ("tokens/(tokenize|convert|disk)", {}),
    "gzip": ("archives/gzip/", {"Index": Metric.INDEX_PERCENT}),
    "zip": ("archives/zip/", {"Read": Metric.BYTES_READ}),
    "switch": ("switch/", {}),
    "viewer": ("viewer/", {}),
    "preparing": ("prepare/", {}),
    "scale": ("scale/|attach/", {"Reads a row": Metric.READS_PER_ROW}),
}
"""For each block, how the names of its cases start, and its further columns."""
PACKER_COLUMNS = {
    "Rate": Metric.ROWS_PER_SECOND,
    "Padding": Metric.PERCENT_WASTED,
    "Rows lost": Metric.ROWS_LOST,
    "Rows repeated": Metric.ROWS_REPEATED,
}
PLOTTED_AREAS = ("indexing", "reading")


def _measured(record: Record) -> Measured:
    """A case that should have run is there even without results, so that the gap shows."""
    workspace = Workspace(data=Path(), scratch=Path(), scale=record.scale)
    return [
        (case, record.results.get(case.name, Results()))
        for case in suite.cases(workspace)
        if case.name in record.results or not case.runs_only_by_name
    ]


def _among(measured: Measured, pattern: str) -> Measured:
    return [(case, results) for case, results in measured if re.match(pattern, case.name)]


def _filled(root: Path, page: Path, blocks: dict[str, str]) -> str:
    """A folder that lacks the page starts from the repository's."""
    path = root / page if (root / page).exists() else REPOSITORY / page
    text = path.read_text(encoding="utf-8")
    for name, block in blocks.items():
        start, end = f"<!-- figures: {name} -->\n", "<!-- /figures -->"
        before, *rests = text.split(start)
        old, found, after = "".join(rests).partition(end)
        if len(rests) != 1 or not found or "<!-- figures:" in old:
            raise RecordError(f"{path} needs one line `{start.strip()}`, and `{end}` after it")
        body = f"{block}\n" if block else ""
        text = before + start + body + end + after
    return text


def rendered(record: Record, root: Path) -> dict[Path, str]:
    """The text that each generated file under `root` should have."""
    measured = _measured(record)
    plotted = headline.plotted(measured)
    files = {PLOTS / "headline.svg": plots.svg(plotted, title="Ultar's speed beside other tools")}
    blocks = {
        "setup": tables.setup(record, measured),
        "losses": tables.losses(measured),
        "growth": tables.tenfold(_among(measured, "growth/")),
        "packers": tables.by_tool(_among(measured, PACKERS), PACKER_COLUMNS),
        "targets": tables.targets(measured),
    }
    for name, (pattern, extras) in AREAS.items():
        cases = _among(measured, pattern)
        blocks[name] = tables.area(cases, extras)
        if name in PLOTTED_AREAS:
            title = f"The speed and memory of each tool in {name}"
            files[PLOTS / f"{name}.svg"] = plots.svg(cases, title=title)
            blocks[name] = paragraphs(blocks[name], f"![{title}]({PLOTS.name}/{name}.svg)")
    files[PERFORMANCE] = _filled(root, PERFORMANCE, blocks)
    files[README] = _filled(root, README, {"headline": headline.figures(measured)})
    return {root / path: text for path, text in files.items()}


def write(record: Record, root: Path) -> None:
    for path, text in rendered(record, root).items():
        replace_text(path, text)
