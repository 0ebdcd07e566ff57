"""What every family of subcommands shares."""

import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TypeAlias

# Quoted, because argparse's class is generic only to the type checker.
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


class CommandError(Exception):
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
