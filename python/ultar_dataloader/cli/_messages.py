"""Lines for people: output, and warnings and failures without tracebacks."""

import argparse
import functools
import sys
import warnings
from collections.abc import Callable, Sequence

from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.errors import UltarError, UltarWarning
from ultar_dataloader.util.wording import abridged, printable

Run = Callable[[argparse.Namespace], int]


def with_plain_messages(run: Run) -> Run:
    """Make a subcommand show warnings as lines, and fail with a message on wrong input."""

    @functools.wraps(run)
    def wrapped(arguments: argparse.Namespace) -> int:
        if sys.stdout is None:
            raise CommandError("standard output is closed; redirect it to /dev/null instead")
        with warnings.catch_warnings():
            warnings.simplefilter("always", UltarWarning)
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            try:
                return run(arguments)
            except (CommandError, UltarError, ValueError, MemoryError) as error:
                raise CommandError(printable(str(error) or repr(error), keep="\n")) from error

    return wrapped


def tell_examples(heading: str, names: Sequence[str], count: int) -> None:
    lines = [f"  {printable(name)}" for name in abridged(names, count=count)]
    print(heading, *lines, sep="\n", file=sys.stderr)


def warn(message: str) -> None:
    for line in message.split("\n"):
        print(f"warning: {printable(line)}", file=sys.stderr)


def write(text: str) -> None:
    """Write to standard output, whose encoding may lack some letters of a name."""
    write_bytes(text.encode(sys.stdout.encoding, "backslashreplace"))


def write_bytes(data: bytes) -> None:
    rest = memoryview(data)
    # With PYTHONUNBUFFERED, a write may be short.
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()
