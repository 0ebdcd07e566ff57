"""Keep every run of every case in a JSON file, from which the docs can be made again."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness.model import Metric, Results

FORMAT = 1
REASON_NOT_KEPT = "see the output of its run"
"""Reasons name the paths of one machine, so only the contenders' names are stored."""


class RecordError(Exception):
    """Results cannot be read, or have no place to go."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How cases were measured. A later run may differ, so each case keeps its own."""

    machine: str
    versions: str
    command: str


@dataclass
class Record:
    scale: float
    results: dict[str, Results] = field(default_factory=dict)
    setups: dict[str, Setup] = field(default_factory=dict)
    """Both are by the name of the case."""

    def put(self, name: str, results: Results, setup: Setup) -> None:
        self.results[name], self.setups[name] = results, setup

    def is_complete_for(self, name: str) -> bool:
        results = self.results.get(name)
        return results is not None and not results.failed and not results.left_out

    def names_by_setup(self) -> list[tuple[Setup, list[str]]]:
        """The most common comes first."""
        groups: dict[Setup, list[str]] = {}
        for name in sorted(self.setups):
            groups.setdefault(self.setups[name], []).append(name)
        return sorted(groups.items(), key=lambda group: -len(group[1]))


def replace_text(path: Path, text: str) -> None:
    """An interruption leaves the old text or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.unfinished")
    try:
        unfinished.write_text(text, encoding="utf-8")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def save(record: Record, path: Path) -> None:
    setups = [
        asdict(setup) | {"cases": {name: _encoded(record.results[name]) for name in names}}
        for setup, names in record.names_by_setup()
    ]
    text = json.dumps({"format": FORMAT, "scale": record.scale, "setups": setups}, indent=1)
    # A run takes one line.
    text = re.sub(r'\{(\s+"\w+": [-+.\de]+,?)+\s+\}', lambda m: json.dumps(json.loads(m[0])), text)
    replace_text(path, text + "\n")


def load(path: Path) -> Record:
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']}, not {FORMAT}")
        record = Record(document["scale"])
        for group in document["setups"]:
            cases = group.pop("cases")
            for name, encoded in cases.items():
                record.put(name, _decoded(encoded), Setup(**group))
    except FileNotFoundError as error:
        raise RecordError(f"{path} does not exist; measure with --write first") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RecordError(
            f"{path} holds no results ({error!r}); restore it, or remove it and measure again"
        ) from error
    return record


def _encoded(results: Results) -> dict[str, Any]:
    runs = {
        name: [{metric: _short(value) for metric, value in run.items()} for run in runs]
        for name, runs in results.runs.items()
    }
    lacking = {"left_out": list(results.left_out), "failed": list(results.failed)}
    return {"runs": runs} | {key: names for key, names in lacking.items() if names}


def _short(value: float) -> float:
    """Counts stay exact."""
    return value if isinstance(value, int) else float(f"{value:.6g}")


def _decoded(encoded: dict[str, Any]) -> Results:
    return Results(
        runs={
            name: [{Metric(key): value for key, value in run.items()} for run in runs]
            for name, runs in encoded["runs"].items()
        },
        left_out=dict.fromkeys(encoded.get("left_out", []), REASON_NOT_KEPT),
        failed=dict.fromkeys(encoded.get("failed", []), REASON_NOT_KEPT),
    )
