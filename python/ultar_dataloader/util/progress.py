"""Shows the progress of long work on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(
    what: str, total: int | None, unit: str = "rows", *, is_quiet: bool = False
) -> Iterator[Callable[[int], object]]:
    """Give a function that counts work as done. A bar shows on a terminal, if that takes long."""
    if is_quiet or not sys.stderr.isatty():
        yield lambda count: None
        return
    from tqdm import tqdm

    unit = unit if unit == "B" else f" {unit}"
    with tqdm(desc=what, total=total, unit=unit, unit_scale=True, leave=False, delay=0.5) as bar:
        yield bar.update


def by_totals(advance: Callable[[int], object]) -> Callable[[int, int], None]:
    """The same function, for work that tells how much is finished so far, and of how much."""
    shown_count = 0

    def show(finished_count: int, _total: int) -> None:
        nonlocal shown_count
        advance(finished_count - shown_count)
        shown_count = finished_count

    return show
