"""The cases and targets from which the rate of a node with many cores is worked out."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.decoding.cases import photo_folder, rows_per_shard
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    at_most,
    figure,
    ratio,
)
from benchmarks.harness.processes import find_program, measure_probe, require_module, run
from benchmarks.harness.workspace import Workspace, emptied

_ALONE, _WORKER = "the step alone", f"{ULTAR}, one worker"


def _photos(workspace: Workspace) -> Path:
    require_module("simplejpeg")
    return photo_folder(workspace, "photo", rows=rows_per_shard(workspace, 4000))


def _lock(workspace: Workspace) -> Figures:
    meter = emptied(workspace.scratch / "node") / "lock_meter.so"
    source = Path(__file__).with_name("lock_meter.c")
    run([find_program("cc"), "-O2", "-shared", "-fPIC", source, "-o", meter, "-ldl"])
    return measure_probe(
        "node.probes.lock",
        under=["env", f"LD_PRELOAD={meter}"],
        folder=_photos(workspace),
        meter=meter,
        step_count=math.ceil(80 * workspace.scale),
    )


def _step(workspace: Workspace, name: str, title: str, *, work: str, is_extra: bool) -> Case:
    def measure(beside: str | None) -> Figures:
        require_module("torch")
        folder, count = _photos(workspace), math.ceil(24 * workspace.scale)
        return measure_probe(
            "node.probes.step", folder=folder, work=work, beside=beside, step_count=count
        )

    ways = {ULTAR: "thread", _WORKER: "worker"}
    return Case(
        name,
        title,
        [Contender(x, partial(measure, way)) for x, way in {**ways, _ALONE: None}.items()],
        [
            at_most(1.05, f"times as long beside a {way}", ratio(Metric.SECONDS, of=x, to=_ALONE))
            for x, way in ways.items()
        ],
        note="Each step takes 32 random crops of `photo`, and the wait for them counts.",
        runs_only_by_name=is_extra,
    )


def cases(workspace: Workspace, *, io: str | None = None) -> Iterator[Case]:
    yield Case(
        "node/lock",
        "random crops of `photo` on one thread",
        [Contender(ULTAR, partial(_lock, workspace))],
        [at_most(2, "percent of the time with Python's lock", figure(Metric.PERCENT_LOCKED))],
        note="Both figures go by the CPU time of the decoding thread and its consumer.",
        compared_by=Metric.ROWS_PER_SECOND,
    )
    title = "a training step of 1,600 tiny layers"
    yield _step(workspace, "node/step", title, work="torch", is_extra=False)
    title = "a step that never lets go of Python's lock"
    yield _step(workspace, "node/bytecode", title, work="bytecode", is_extra=True)
