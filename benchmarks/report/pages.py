"""Put stored results into the docs: the blocks between markers, and the plots."""

import re
from pathlib import Path

from benchmarks import suite
from benchmarks.harness.model import Results
from benchmarks.harness.processes import REPOSITORY
from benchmarks.harness.record import Record, RecordError, replace_text
from benchmarks.harness.workspace import Workspace
from benchmarks.report import headline, plots, tables
from benchmarks.report.judging import Measured

RESULTS = Path("benchmarks/results.json")
PERFORMANCE = Path("docs/performance.md")
README = Path("README.md")
PLOTS = Path("docs/plots")

AREAS = {
    "reading": (
        "read/(text|image)/warm/shuffled|read/text/warm/columns|read/image/(slow|cold)/"
        "|read/text/slow/blocks|switch/"
    ),
    "decoding": "decode/(photo(-large)?$|clip/|frames/short|sound/(wav|flac|mp3)-16000)",
    "indexing": "index/(?!video|nfs|many|large|text/slow|image/warm)|keys/(build|lookup)|export/",
    "remote": "remote/image/(shuffled|blocks|filling|cached)",
    "archives": "archives/(gzip/(shuffled|ordered/text|index/photos)|zip/(stored|deflated))",
    "plans": "plans/(packers|bins/64)|tokens/(windows|tokenize|billion)/usual",
    "preparing": (
        "prepare/(derive/image|records)|store/(image/(first-push|replaced|shuffled)|.*/time)"
    ),
    "scale": "read/billion|keys/scale|scale/shuffled|attach/",
    "viewer": "viewer/(first-page|filter/(float|caption)|mount/image/)",
}
"""For each block, how the names of its cases start. `--show` has the cases that are left out."""
PLOTTED_AREAS = {"indexing": "index/", "reading": "read/(text|image)/"}


def with_cases(record: Record) -> Measured:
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
    measured = with_cases(record)
    plotted = headline.plotted(measured)
    files = {PLOTS / "headline.svg": plots.svg(plotted, title="Ultar's speed beside other tools")}
    blocks = {
        "setup": tables.setup(record, measured),
        "losses": tables.losses(measured),
        "growth": tables.tenfold(_among(measured, "growth/")),
        "node": tables.by_way(_among(measured, "node/")),
        **{name: tables.area(_among(measured, pattern)) for name, pattern in AREAS.items()},
    }
    for name, pattern in PLOTTED_AREAS.items():
        title = f"The speed and memory of each tool in {name}"
        files[PLOTS / f"{name}.svg"] = plots.svg(_among(measured, pattern), title=title)
    files[PERFORMANCE] = _filled(root, PERFORMANCE, blocks)
    files[README] = _filled(root, README, {"headline": headline.figures(measured)})
    return {root / path: text for path, text in files.items()}


def write(record: Record, root: Path) -> None:
    for path, text in rendered(record, root).items():
        replace_text(path, text)
