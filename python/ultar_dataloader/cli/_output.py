"""What subcommands show on a terminal: names that cannot steer it, and progress."""

import contextlib
import sys
from collections.abc import Callable, Iterator


def printable(text: str | bytes) -> str:
    """Return a name with its control characters, and any bytes that are not UTF-8, escaped."""
    try:
        raw = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    except UnicodeEncodeError:
        # JSON can hold a surrogate that stands for no byte.
        return ascii(text)[1:-1]
    decoded = raw.decode(errors="backslashreplace")
    if decoded.isprintable():
        return decoded
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in decoded)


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
