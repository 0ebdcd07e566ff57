"""The `ultar-dataloader` command: parse the arguments, run a subcommand and report its failure.

Each family of subcommands is a module with a `register(commands)` function, listed in `_FAMILIES`.
It gives each of its parsers a `run` default, which takes the parsed arguments and returns the exit
status, or raises `CommandError`. For wrong usage it calls `arguments.refuse`.
"""

import argparse
import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from ultar_dataloader._version import __version__
from ultar_dataloader.cli import (
    cat,
    commit,
    export,
    extract,
    index,
    info,
    log,
    ls,
    lsp,
    pack,
    purge,
    store,
    verify,
    view,
)
from ultar_dataloader.cli._command import CommandError, warn
from ultar_dataloader.errors import UltarError, UltarWarning
from ultar_dataloader.util.atomic import NO_ROOM
from ultar_dataloader.util.wording import printable

__all__ = ["main"]

_PROGRAM = "ultar-dataloader"
_FAMILIES = (info, ls, cat, extract, verify, view, pack, store, lsp, export, commit, purge, log)

_CLOSED_PIPE = 128 + signal.SIGPIPE
"""What a shell shows for any program whose reader has left early, as `head` does."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0 done, 1 failed, 2 wrong usage."""
    return _flush(_run(list(sys.argv[1:] if argv is None else argv)))


def _flush(status: int) -> int:
    """Drop what cannot be written, of which Python would otherwise complain as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError as error:
            status = status or (_CLOSED_PIPE if isinstance(error, BrokenPipeError) else 1)
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
    return status


def _run(words: list[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UltarWarning)
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return _dispatch(words)
    except SystemExit as stop:
        # argparse exits once it has printed the help, the version or a usage error.
        return int(stop.code or 0)
    except BrokenPipeError:
        return _CLOSED_PIPE
    except (UltarError, OSError, ValueError, MemoryError) as error:
        message = printable(str(error) or repr(error), keep="\n")
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            message += "; make room, and run the command again"
        with contextlib.suppress(BrokenPipeError):
            print(f"{_PROGRAM}: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _dispatch(words: list[str]) -> int:
    if sys.stdout is None:
        raise CommandError("standard output is closed; redirect it to /dev/null instead")
    # argparse cannot pass options that it does not know on to a subcommand.
    if words[:1] == ["index"]:
        return index.run(words[1:])
    arguments = _build_parser().parse_args(words)
    status: int = arguments.run(arguments)
    sys.stdout.flush()
    return status


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="Tools for datasets of plain tar shards."
    )
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("index", help="index shards; takes the arguments of ultar-index, and URLs")
    for family in _FAMILIES:
        family.register(commands)
    for command in commands.choices.values():
        command.set_defaults(refuse=command.error)
    return parser
