"""Run the benchmarks, print their figures and targets, and write them into the docs."""

import argparse
import re
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import suite
from benchmarks.harness import machine, record
from benchmarks.harness.model import Case, Contender
from benchmarks.harness.processes import REPOSITORY
from benchmarks.harness.record import Record, RecordError, Setup
from benchmarks.harness.runner import run_cases
from benchmarks.harness.workspace import Workspace
from benchmarks.report import pages
from benchmarks.report import terminal as report

PROGRAM = "python -m benchmarks"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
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
    add("--no-peers", action="store_true", help="keep only Ultar and the baselines")
    add("--slow-peers", action="store_true", help="add the slow peers that no target needs")
    add("--scale", type=float, default=1, help="shrink the workloads, to try the harness out")
    add("--io", choices=["uring", "threads"], help="the back end of ultar-index and of streams")
    add("--resume", action="store_true", help="skip the cases whose stored results are complete")

    add = parser.add_mutually_exclusive_group().add_argument
    for flag, words in {
        "--write": f"store each case in {pages.RESULTS}, then write the tables and plots",
        "--render": "write the tables and plots from the stored results, and measure nothing",
        "--show": "print all stored figures and the targets' verdicts, and measure nothing",
    }.items():
        words += "; under ROOT instead of the repository, if given"
        add(flag, type=Path, nargs="?", const=REPOSITORY, metavar="ROOT", help=words)
    add("--json", type=Path, metavar="FILE", help="store each case here, and write no docs")
    add("--list", action="store_true", help="print the names of the cases and stop")
    return parser


def _unusual_flags(options: argparse.Namespace) -> list[str]:
    """Those under which figures are not the ones that the docs describe."""
    return [
        *([f"--scale {options.scale:g}"] if options.scale != 1 else []),
        *([f"--io {options.io}"] if options.io else []),
        *(["--no-peers"] if options.no_peers else []),
    ]


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.repeat < 1 or not 0 < options.scale <= 1:
        parser.error("--repeat must be at least 1, and --scale above 0 and at most 1")
    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    if options.resume and not (options.write or options.json):
        parser.error("--resume needs --write or --json")
    if (flags := _unusual_flags(options)) and _results_path(options) == REPOSITORY / pages.RESULTS:
        parser.error(
            f"the repository's docs take no figures from a run with {' '.join(flags)}; "
            "name another folder after --write"
        )


def _results_path(options: argparse.Namespace) -> Path | None:
    path: Path | None = options.write / pages.RESULTS if options.write else options.json
    return path.resolve() if path else None


def _stored(options: argparse.Namespace) -> Record:
    path = _results_path(options)
    stored = record.load(path) if path and path.exists() else Record(options.scale)
    if stored.scale != options.scale:
        raise RecordError(
            f"{path} is from --scale {stored.scale:g}, not {options.scale:g}; "
            "remove it, or store these results elsewhere"
        )
    return stored


def _setup(options: argparse.Namespace) -> Setup:
    words = [PROGRAM, "--data DIR", f"--repeat {options.repeat}", *_unusual_flags(options)]
    words += ["--slow-peers", "--write"] if options.slow_peers else ["--write"]
    return Setup(machine=machine.describe(), versions=machine.versions(), command=" ".join(words))


def _measure(cases: list[Case], options: argparse.Namespace) -> int:
    def takes_part(contender: Contender) -> bool:
        if contender.is_peer and options.no_peers:
            return False
        return options.slow_peers or not contender.is_optional

    stored, path = _stored(options), _results_path(options)
    if options.write:
        # A page without its markers should show now, and not after half an hour.
        pages.rendered(stored, options.write)
    if options.resume:
        cases = [case for case in cases if not stored.is_complete_for(case.name)]
    # Ending by an exception unmounts slowfs; the default action would leave it behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    setup = _setup(options)
    print(f"# Benchmarks\n\n{setup.machine}.\n{setup.versions}.\n")
    if options.scale != 1:
        print(f"The workloads are scaled by {options.scale:g}, so the targets do not apply.\n")

    finished = []
    try:
        for case, results in run_cases(cases, repeat=options.repeat, takes_part=takes_part):
            finished.append((case, results))
            if path:
                stored.put(case.name, results, setup)
                record.save(stored, path)
            print(report.case_markdown(case, results), flush=True)
    finally:
        if options.write and path and path.exists():
            # From the file, whose rounded figures a later --render will see.
            pages.write(record.load(path), options.write)
    print(report.targets_markdown(finished))
    return 1 if any(results.failed for _, results in finished) else 0


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    _check(parser, options)
    scratch = options.scratch or options.data / "scratch"
    workspace = Workspace(data=options.data, scratch=scratch, scale=options.scale)
    cases = [
        case
        for case in suite.cases(workspace, io=options.io)
        if re.search(options.only, case.name)
        and (
            options.list or options.show or not case.runs_only_by_name or case.name in options.only
        )
    ]
    if not cases:
        parser.error(f"no case matches {options.only!r}; --list names them")
    try:
        if options.list:
            print("\n".join(case.name for case in cases))
        elif options.render:
            pages.write(record.load(options.render / pages.RESULTS), options.render)
        elif options.show:
            stored = record.load(options.show / pages.RESULTS)
            found = pages.with_cases(stored)
            chosen = [each for each in found if re.search(options.only, each[0].name)]
            print(report.stored_markdown(stored, chosen))
        else:
            return _measure(cases, options)
    except RecordError as error:
        parser.exit(2, f"{PROGRAM}: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
