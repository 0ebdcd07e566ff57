"""Run the contenders of a case in turns, so that a drift of the machine touches all alike."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence

from benchmarks.harness.model import Case, Contender, MeasurementError, Results, UnavailableError


def progress(message: str) -> None:
    # Standard output carries only the report.
    print(message, file=sys.stderr, flush=True)


def run_cases(
    cases: Sequence[Case], *, repeat: int, takes_part: Callable[[Contender], bool]
) -> Iterator[tuple[Case, Results]]:
    for done_count, case in enumerate(cases, 1):
        start = time.perf_counter()
        yield case, _run_case(case, list(filter(takes_part, case.contenders)), repeat=repeat)
        if case.release and all(later.release != case.release for later in cases[done_count:]):
            case.release()
        progress(
            f"{case.name} took {time.perf_counter() - start:.0f} s ({done_count}/{len(cases)})"
        )


def _run_case(case: Case, waiting: list[Contender], *, repeat: int) -> Results:
    results = Results()
    for turn in range(repeat):
        contenders, waiting = waiting, []
        for contender in contenders:
            progress(f"{case.name}: {contender.name}, run {turn + 1}")
            try:
                figures = contender.measure()
            except UnavailableError as error:
                results.left_out[contender.name] = str(error)
            except Exception as error:
                # A full disk, or a fault of the suite, must not cost the cases that follow.
                is_foreseen = isinstance(error, MeasurementError)
                results.failed[contender.name] = (
                    str(error) if is_foreseen else traceback.format_exc()
                )
                # The runs that happened to pass must not meet a target.
                results.runs.pop(contender.name, None)
            else:
                results.runs.setdefault(contender.name, []).append(figures)
                if not contender.runs_once:
                    waiting.append(contender)
    return results
