"""The cases that find the slowest pair of a feature and an interface. They have no targets."""

import json
import math
import time
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ultar_dataloader as ultar
from benchmarks.harness.model import (
    Case,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    UnavailableError,
)
from benchmarks.harness.processes import find_program, require_module, run, run_probe
from benchmarks.harness.workspace import Workspace, emptied
from benchmarks.interfaces.inputs import FOLDERS, Rows, key_of
from benchmarks.interfaces.probes import INTERFACES, MODULES
from benchmarks.viewer.mounts import require_fuse

RATE = Metric.ROWS_PER_SECOND
SIZES = {"small": (2_000, 0.2), "large": (200_000, 0.7)}
"""The rows, and the seconds for which a pair reads."""
COMMANDS = dict.fromkeys(("info", "ls", "cat", "verify", "extract", "pack", "commit"), FOLDERS) | {
    "export": ("tar",),
    "log": ("version",),
}
_EXTRACTED_ROWS = 500


def _require(interface: str) -> None:
    for module in MODULES.get(interface, ()):
        require_module(module)
    if "mount" in interface:
        require_fuse()


class _Size:
    def __init__(self, workspace: Workspace, name: str) -> None:
        count, seconds = SIZES[name]
        self.name, self.count = name, max(200, math.ceil(count * workspace.scale))
        self.seconds = max(0.01, seconds * workspace.scale)
        self.folder = workspace.data / "interfaces" / name
        self.scratch = workspace.scratch / "interfaces"
        self.under = ["env", f"XDG_CACHE_HOME={self.folder / 'cache'}"]
        self.pairs = [
            (x, feature) for x, (_, features) in INTERFACES.items() for feature in features
        ]
        self._answers: dict[str, Any] = {}
        self._plain_rate = math.nan

    @cached_property
    def rows(self) -> Rows:
        if not (stamp := self.folder / "written").exists():
            given = {"folder": emptied(self.folder), "count": self.count}
            run_probe("interfaces.inputs.write", under=self.under, **given)
            stamp.touch()
        return Rows(self.folder, self.count)

    def _available(self) -> Iterator[tuple[str, str]]:
        for interface, feature in self.pairs:
            try:
                _require(interface)
            except UnavailableError:
                continue
            yield interface, feature

    def read(self, interface: str, feature: str) -> Figures:
        """One probe measures all pairs, and each takes its answer once."""
        _require(interface)
        if (name := f"{interface}, {feature}") not in self._answers:
            given = {"folder": self.rows.folder, "count": self.count, "seconds": self.seconds}
            self._answers = run_probe(
                "interfaces.probes.read", under=self.under, pairs=list(self._available()), **given
            )
            plain = self._answers["stream, tar"]
            self._plain_rate = math.nan if isinstance(plain, str) else plain[RATE]
        if isinstance(answer := self._answers.pop(name), str):
            raise MeasurementError(answer)
        figures = {Metric(metric): value for metric, value in answer.items()}
        return figures | {Metric.TIMES_SLOWER: self._plain_rate / figures[RATE]}

    def command(self, name: str, feature: str) -> Figures:
        rows, out = self.rows, emptied(self.scratch)
        data, numbers = rows.shards(feature), rows.numbers(feature)
        some = [n for n in rows.shuffled if n % 50][:_EXTRACTED_ROWS]
        if name in ("commit", "export"):
            # They write beside the shards, so they get a folder of links.
            run(["cp", "-al", data, out / "data"])
            data = out / "data"
        if name == "commit":
            (data / "notes.txt").write_text("a new file")
        if name == "pack" and feature != "version":
            data, numbers = data / f"01.{feature}", range(*rows.bounds[1:3])
        if name == "verify":
            # It checks the shards, which still have the deleted rows.
            numbers = range(self.count)
        arguments: dict[str, list[str | Path]] = {
            "info": ["--json"],
            "verify": ["--json"],
            "cat": [key_of(some[0]), "txt"],
            "extract": [out, *map(key_of, some)],
            "pack": [out, *(["--version", "3"] if feature == "version" else [])],
            "export": ["--to", "energon"],
        }
        command = [*self.under, find_program("ultar-dataloader"), name]
        start = time.perf_counter()
        text = run([*command, data, *arguments.get(name, [])])
        seconds = time.perf_counter() - start
        got: object
        due: object = len(numbers)
        match name:
            case "info" | "verify":
                got = json.loads(text)["rows"]
            case "ls":
                got, due = [int(x.split("\t")[0][-8:]) for x in text.splitlines()], list(numbers)
            case "cat":
                got, due, numbers = text.encode(), rows.text(some[0], feature), some[:1]
            case "extract":
                got = [Path(out, f"{key_of(n)}.txt").read_bytes() for n in some]
                due, numbers = [rows.text(n, feature) for n in some], some
            case "pack":
                got = {int(x["__key__"][-8:]): x["txt"] for x in ultar.Dataset(out)}
                due = {n: rows.text(n, feature) for n in numbers}
            case "export":
                about = json.loads((data / ".nv-meta/.info.json").read_text())
                got = sum(about["shard_counts"].values())
            case "commit":
                got = len(ultar.Dataset(data, version=4 if feature == "version" else 1))
            case _:
                got, due = len(text.splitlines()), 3
        if got != due:
            raise MeasurementError(f"{name} gave {got!s:.200}, not {due!s:.200}")
        rate = {} if name in ("cat", "log") else {RATE: len(numbers) / seconds}
        return {Metric.SECONDS: seconds} | rate

    def cases(self) -> Iterator[Case]:
        commands = [(name, x) for name, features in COMMANDS.items() for x in features]
        for work, measure, pairs, metric, note in (
            ("reading", self.read, self.pairs, RATE, "Time is from opening to the first row."),
            ("commands", self.command, commands, Metric.SECONDS, "Time is the whole command's."),
        ):
            yield Case(
                f"interfaces/{self.name}/{work}",
                f"{work}, {self.name}",
                [Contender(", ".join(pair), partial(measure, *pair)) for pair in pairs],
                [],
                note=note,
                compared_by=metric,
                shows_worst_first=True,
            )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    for name in SIZES:
        yield from _Size(workspace, name).cases()
