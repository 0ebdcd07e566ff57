"""Run the contenders of a case in turns, so that a drift of the machine touches all alike."""

import sys

from .model import Case, MeasurementError, Results, UnavailableError


def progress(message: str) -> None:
    # Standard output carries only the report.
    print(message, file=sys.stderr, flush=True)


def run_case(case: Case, *, repeat: int, with_peers: bool) -> Results:
    results = Results()
    waiting = [contender for contender in case.contenders if with_peers or not contender.is_peer]
    for turn in range(repeat):
        contenders, waiting = waiting, []
        for contender in contenders:
            progress(f"{case.name}: {contender.name}, run {turn + 1}")
            try:
                figures = contender.measure()
            except UnavailableError as error:
                results.left_out[contender.name] = str(error)
            except MeasurementError as error:
                results.failed[contender.name] = str(error)
                # The runs that happened to pass must not meet a target.
                results.runs.pop(contender.name, None)
            else:
                results.runs.setdefault(contender.name, []).append(figures)
                if not contender.runs_once:
                    waiting.append(contender)
    return results
