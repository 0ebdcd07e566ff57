"""The case that sets packing beside other tools."""

import math
import shutil
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    Results,
    at_most,
)
from benchmarks.harness.processes import (
    find_program,
    measure_probe,
    require_module,
    run,
    run_probe,
)
from benchmarks.harness.workspace import Workspace, emptied

PACKERS = "plans/packers"

_WRITERS = {
    "ultar": ("ultar_dataloader", "as_shards"),
    "energon": ("megatron.energon", "as_shards"),
    "mosaic_streaming": ("streaming", "as_mds"),
}

_ENERGON_WORKERS = 6
"""Over all ranks. It resumes only on a number of ranks that divides them."""


@cache
def _written(scratch: Path, tool: str, count: int) -> Path:
    module, writer = _WRITERS[tool]
    require_module(module)
    folder = emptied(scratch / "documents" / f"{tool}-{count}")
    run_probe(f"plans.documents.{writer}", folder=folder, count=count)
    if tool == "energon":
        run([find_program("ultar-dataloader"), "export", folder, "--to=energon", "--split=1,0,0"])
    return folder


def _environments(world_size: int) -> list[list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = [f"WORLD_SIZE={world_size}", f"LOCAL_WORLD_SIZE={world_size}", f"MASTER_PORT={port}"]
    shared += ["MASTER_ADDR=127.0.0.1", "GLOO_SOCKET_IFNAME=lo"]
    return [["env", f"RANK={rank}", f"LOCAL_RANK={rank}", *shared] for rank in range(world_size)]


@cache
def _resumed(packer: str, folder: Path, count: int) -> Figures:
    """Stop two ranks after about two fifths of an epoch, and finish it on three."""
    before, after = (emptied(folder.parent / name) for name in ("before", "after"))
    seen: Counter[int] = Counter()

    def run_ranks(world_size: int, states: Path, step_count: int | None) -> None:
        def run_rank(rank: int, environment: list[str]) -> list[int]:
            rows: list[int] = run_probe(
                "plans.packers.one_rank",
                under=environment,
                packer=packer,
                folder=folder,
                worker_count=_ENERGON_WORKERS // world_size,
                state_file=states / f"state{rank}.pt",
                step_count=step_count,
            )["rows"]
            return rows

        with ThreadPoolExecutor(world_size) as pool:
            for rows in pool.map(run_rank, range(world_size), _environments(world_size)):
                seen.update(rows)

    run_ranks(2, before, count // 60 + 1)
    if packer == "energon":
        redistribute = [find_program("energon"), "checkpoint", "redist", "--new-world-size=3"]
        run([*redistribute, *sorted(before.iterdir()), after])
    else:
        for rank in range(3):
            shutil.copy(before / "state0.pt", after / f"state{rank}.pt")
    run_ranks(3, after, None)
    return {Metric.ROWS_LOST: count - len(seen), Metric.ROWS_REPEATED: seen.total() - len(seen)}


def case(workspace: Workspace) -> Case:
    count = math.ceil(40_000 * workspace.scale) + 100

    def measure(packer: str, worker_count: int = 0) -> Figures:
        folder = _written(workspace.scratch, packer, count)
        figures = measure_probe(
            "plans.packers.epoch",
            under=_environments(1)[0],
            packer=packer,
            folder=folder,
            worker_count=worker_count,
        )
        if figures[Metric.ROWS] != count:
            raise MeasurementError(f"an epoch had {figures[Metric.ROWS]} rows of {count}")
        return figures | _resumed(packer, folder, count)

    def mistakes(results: Results) -> float:
        return sum(results.figure(ULTAR, x) for x in (Metric.ROWS_LOST, Metric.ROWS_REPEATED))

    return Case(
        PACKERS,
        "packing documents into 8,192 tokens",
        [
            Contender(ULTAR, partial(measure, "ultar")),
            Contender("Mosaic Streaming", partial(measure, "mosaic_streaming"), is_peer=True),
            Contender("Energon", partial(measure, "energon"), is_peer=True),
            Contender(
                "Energon, two workers", partial(measure, "energon", 2), is_peer=True, tool="Energon"
            ),
        ],
        [at_most(0, "rows lost or repeated from 2 ranks to 3", mistakes)],
        compared_by=Metric.ROWS_PER_SECOND,
    )
