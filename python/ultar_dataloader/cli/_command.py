"""What every subcommand shares: its failures, and its lines for people."""

import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ultar_dataloader.errors import UltarError
from ultar_dataloader.util.wording import abridged, printable

# Quoted, because argparse's class is generic only to the type checker.
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


class CommandError(UltarError):
    """A failure that the user can mend. It is printed without a traceback, with exit status 1."""


@contextlib.contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """A scheduler's time limit then leaves no temporary file either."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def say(*lines: str) -> None:
    """Write lines to standard output, with whatever could steer a terminal escaped."""
    write("".join(f"{printable(line)}\n" for line in lines))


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
