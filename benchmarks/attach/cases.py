"""The case and targets of attaching: a large table that names small members by their base names."""

import math
import shutil
from collections.abc import Iterator
from functools import cached_property

from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    at_most,
    figure,
    peak_at_most,
)
from benchmarks.harness.processes import measure_probe
from benchmarks.harness.workspace import Workspace, emptied


class _Table:
    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.scratch / "attach"
        self._row_count = math.ceil(10_000_000 * workspace.scale)

    def _probe(self, name: str, **arguments: object) -> Figures:
        cache = ["env", f"XDG_CACHE_HOME={self._folder / 'cache'}"]
        return measure_probe(f"attach.probes.{name}", under=cache, folder=self._folder, **arguments)

    @cached_property
    def first(self) -> Figures:
        """It fills the cache."""
        emptied(self._folder)
        self._probe("writing", row_count=self._row_count)
        return self._probe("opening")

    def again(self) -> Figures:
        assert self.first
        return self._probe("opening")

    def release(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        vars(self).pop("first", None)


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    table = _Table(workspace)
    yield Case(
        "attach/ten-million",
        "opening a table of 10 million rows, attached",
        [
            Contender(ULTAR, table.again),
            Contender(f"{ULTAR}, the first time", lambda: table.first, runs_once=True),
        ],
        [at_most(1, "seconds", figure(Metric.SECONDS)), peak_at_most(300)],
        note="The rows of a Parquet file name 100,000 members by their base names.",
        release=table.release,
    )
