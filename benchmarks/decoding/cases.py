"""The cases and targets of decoding."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.decoding import media
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Results,
    at_least,
    at_most,
    figure,
    ratio,
)
from benchmarks.harness.processes import measure_probe, require_module
from benchmarks.harness.workspace import Workspace, emptied

ONE_THREAD = f"{ULTAR}, one thread"
_RATE = Metric.ROWS_PER_SECOND

_PEERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "webdataset and Pillow": ("webdataset", "webdataset", {}),
    "DALI": ("nvidia.dali", "dali", {}),
    "DALI, whole pictures": ("nvidia.dali", "dali", {"crops_while_decoding": False}),
    "TurboLoader": ("turboloader", "turboloader", {}),
    "TurboLoader, aliased": ("turboloader", "turboloader", {"antialias": False}),
    "SPDL": ("spdl", "spdl", {}),
}
"""For each setting, the module that it needs, its loader and that one's options."""


def _written(folder: Path, write: Callable[[Path], None]) -> Path:
    if not folder.exists():
        require_module("skimage")
        write(unfinished := emptied(folder.with_suffix(".unfinished")))
        unfinished.rename(folder)
    return folder


def _lead_over(tool: str) -> Callable[[Results], float]:
    names = [name for name in _PEERS if name.startswith(tool)]
    return lambda results: results.figure(ULTAR, _RATE) / max(results.medians(names, _RATE))


def _photos(workspace: Workspace, name: str, *, row_count: int, width: int, lead: float) -> Case:
    rows = math.ceil(row_count * workspace.scale / media.SHARD_COUNT)
    write = partial(media.write_photos, name=name, rows_per_shard=rows, mean_width=width)
    folder = partial(_written, workspace.scratch / name, write)
    quality = cache(lambda: measure_probe("decoding.probes.quality", folder=folder()))

    def measure(module: str, loader: str, options: dict[str, Any]) -> Figures:
        require_module(module)
        options = {"thread_count": 2, "row_count": rows * media.SHARD_COUNT, **options}
        return measure_probe("decoding.probes.batches", loader=loader, folder=folder(), **options)

    own = partial(measure, "simplejpeg", "ultar")
    return Case(
        f"decode/{name}",
        f"random crops of `{name}`",
        [
            Contender(ULTAR, lambda: own({}) | quality()),
            Contender(ONE_THREAD, partial(own, {"thread_count": 1})),
            *(
                Contender(x, partial(measure, *setting), is_peer=True, tool=x.partition(",")[0])
                for x, setting in _PEERS.items()
            ),
        ],
        [
            at_least(lead, "times the rate of DALI", _lead_over("DALI")),
            at_least(1, "times the rate of the best peer", _lead_over("")),
            at_least(1.8, "times the rate of one thread", ratio(_RATE, of=ULTAR, to=ONE_THREAD)),
            at_least(30, "dB beside Pillow's centre crop", figure(Metric.DECIBELS)),
        ],
        compared_by=_RATE,
    )


def _clips(workspace: Workspace) -> Case:
    seconds = math.ceil(590 * workspace.scale) + 10

    def measure() -> Figures:
        require_module("av")
        folder = _written(workspace.scratch / "clips", partial(media.write_video, seconds=seconds))
        return measure_probe("decoding.probes.clips", folder=folder, seconds=seconds)

    return Case(
        "decode/clips",
        "clips of 4 s from a video of 10 minutes",
        [Contender(ULTAR, measure)],
        [at_most(3, "times the clips' bytes fetched", figure(Metric.AMPLIFICATION))],
        compared_by=_RATE,
    )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    yield _photos(workspace, "photo", row_count=4000, width=500, lead=1.3)
    yield _photos(workspace, "photo-large", row_count=1000, width=1600, lead=1.5)
    yield _clips(workspace)
