"""The case of importing the package, beside numpy."""

import statistics
import sys
from functools import partial

from benchmarks.harness.model import ULTAR, Case, Contender, Figures, Metric, at_most, ratio
from benchmarks.harness.processes import require_module, run_timed

NUMPY = "numpy"
IMPORT_COUNT = 5


def _measure(module: str) -> Figures:
    require_module(module)
    # Not a probe, whose own imports would do part of the work beforehand.
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    command = [sys.executable, "-c", code]
    # The first fills the page cache, and may compile.
    _, *runs = (run_timed([command], keep_output=True) for _ in range(1 + IMPORT_COUNT))
    return runs[0].figures | {Metric.SECONDS: statistics.median(float(r.output) for r in runs)}


def case() -> Case:
    return Case(
        "import",
        "`import ultar_dataloader`",
        [
            Contender(ULTAR, partial(_measure, "ultar_dataloader")),
            Contender(NUMPY, partial(_measure, "numpy"), is_peer=True),
        ],
        [at_most(1, "times the time of `import numpy`", ratio(Metric.SECONDS, of=ULTAR, to=NUMPY))],
    )
