"""Run the benchmarks and print their figures and targets as Markdown."""

import argparse
import json
import re
import signal
import sys
import tempfile
from pathlib import Path

from . import growth, index_cases, key_cases, read_cases, remote_cases, report, store_cases
from .runner import run_case
from .workspace import Workspace


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir(), "ultar-benchmarks"),
        metavar="DIR",
        help="where the workloads are, or are to be written (default: %(default)s)",
    )
    add("--scratch", type=Path, metavar="DIR", help="for indexes and links (default: DATA/scratch)")
    add("--repeat", type=int, default=3, metavar="N", help="runs of each tool (default: 3)")
    add("--only", default="", metavar="PATTERN", help="a regular expression to find in case names")
    add("--no-peers", action="store_true", help="keep only cat, the bare loop and the link")
    add("--json", type=Path, metavar="FILE", help="also write every run and verdict here")
    add("--scale", type=float, default=1, help="shrink the workloads, to try the harness out")
    add("--io", choices=["uring", "threads"], help="the back end of ultar-index and of streams")
    add("--list", action="store_true", help="print the names of the cases and stop")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.repeat < 1 or not 0 < options.scale <= 1:
        parser.error("--repeat must be at least 1, and --scale above 0 and at most 1")
    try:
        pattern = re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")

    scratch = options.scratch or options.data / "scratch"
    workspace = Workspace(data=options.data, scratch=scratch, scale=options.scale)
    cases = [
        case
        for module in (index_cases, read_cases, key_cases, remote_cases, store_cases, growth)
        for case in module.cases(workspace, io=options.io)
        if pattern.search(case.name)
        and (options.list or not case.runs_only_by_name or case.name in options.only)
    ]
    if not cases:
        parser.error(f"no case matches {options.only!r}; --list names them")
    if options.list:
        print("\n".join(case.name for case in cases))
        return 0

    # Ending by an exception unmounts slowfs; the default action would leave it behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    machine = report.describe_machine()
    print(f"# Benchmarks\n\n{machine}.\n")
    if options.scale != 1:
        print(f"The workloads are scaled by {options.scale:g}, so the targets do not apply.\n")

    finished = []
    for case in cases:
        results = run_case(case, repeat=options.repeat, with_peers=not options.no_peers)
        print(report.case_markdown(case, results), flush=True)
        finished.append((case, results))
    print(report.targets_markdown(finished))

    if options.json:
        summaries = [report.case_json(case, results) for case, results in finished]
        document = {"machine": machine, "scale": options.scale, "cases": summaries}
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    return 1 if any(results.failed for _, results in finished) else 0


if __name__ == "__main__":
    sys.exit(main())
