"""The cases and targets of preparing data."""

import json
import math
import os
import random
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import storage
from benchmarks.harness.links import link_many
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Target,
    at_least,
    figure,
    ratio,
)
from benchmarks.harness.processes import measure_probe, require_module
from benchmarks.harness.workloads import BILLION_SEED, IMAGE, TEXT
from benchmarks.harness.workspace import Shards, Workspace, emptied, link_shards

RATE = Metric.ROWS_PER_SECOND
LOOP = "a loop into `ShardWriter`"
COPY = "copying the shards"
WEBDATASET = "webdataset"


def _probe(name: str, **arguments: object) -> Figures:
    return measure_probe(f"preparing.probes.{name}", under=(), **arguments)


def _writing(name: str, scratch: Path, **arguments: object) -> Figures:
    out = emptied(scratch / "written")
    os.sync()
    try:
        return _probe(name, out=out, **arguments)
    finally:
        shutil.rmtree(out)


def _rate(bound: float, name: str) -> Target:
    return at_least(bound, f"times the rate of {name}", ratio(RATE, of=ULTAR, to=name))


def _derive(shards: Shards) -> Case:
    def measure(name: str) -> Figures:
        source = shards.derived("deriving", lambda x: link_shards(source=shards.folder, links=x))
        return storage.warm(shards, lambda _: _writing(name, shards.scratch, source=source))

    ways = {ULTAR: "derive", LOOP: "writer_loop", COPY: "copy"}
    return Case(
        f"prepare/derive/{shards.workload.name}",
        f"deriving a copy of `{shards.workload.name}`",
        [Contender(name, partial(measure, probe)) for name, probe in ways.items()],
        [_rate(0.7, LOOP), _rate(0.7, COPY)],
    )


def _records(workspace: Workspace) -> Case:
    row_count, scratch = math.ceil(100_000 * workspace.scale), workspace.scratch / "records"

    @cache
    def documents() -> Path:
        rng, path = random.Random(0), emptied(scratch) / "documents.jsonl"
        words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(5000)]
        with path.open("w") as file:
            for _ in range(row_count):
                text = " ".join(rng.choices(words, k=int(rng.lognormvariate(5, 1)) + 1))
                record = {"id": rng.randbytes(8).hex(), "text": text, "year": rng.randrange(2030)}
                print(json.dumps(record), file=file)
        return path

    def measure(name: str, module: str) -> Figures:
        require_module(module)
        return _writing(name, scratch, source=documents(), row_count=row_count)

    return Case(
        "prepare/records",
        "`pack --records --key-column` of JSON Lines",
        [
            Contender(ULTAR, partial(measure, "pack", "ultar_dataloader")),
            Contender(WEBDATASET, partial(measure, "webdataset_loop", "webdataset"), is_peer=True),
        ],
        [_rate(2, WEBDATASET)],
    )


def _sizes(workspace: Workspace) -> Case:
    seeds = workspace.shards(BILLION_SEED)
    folder = seeds.scratch / "sizes"
    source = cache(lambda: link_many(seeds, math.ceil(2000 * workspace.scale), folder))
    return Case(
        "prepare/sizes",
        "`sizes` of 20 million rows",
        [
            Contender(
                ULTAR,
                lambda: _probe("sizes", source=source(), field=seeds.workload.fields[0]),
            )
        ],
        [at_least(10, "million rows a second", figure(RATE, unit=1e6))],
        release=partial(shutil.rmtree, folder, ignore_errors=True),
    )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    deriving = (_derive(workspace.shards(workload)) for workload in (TEXT, IMAGE))
    for case in (*deriving, _records(workspace), _sizes(workspace)):
        yield replace(case, compared_by=RATE)
