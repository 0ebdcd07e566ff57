"""The `ultar-dataloader` command: parse the arguments, run a subcommand and report its failure.

Each family of subcommands is a module with a `register(commands)` function, listed in `_FAMILIES`.
It gives each of its parsers a `run` default, which takes the parsed arguments and returns the exit
status, or raises `CommandError`.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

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
from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.errors import UltarError
from ultar_dataloader.util.atomic import NO_ROOM

__all__ = ["main"]

_PROGRAM = "ultar-dataloader"
_FAMILIES = (info, ls, cat, extract, verify, view, pack, store, lsp, export, commit, purge, log)

_CLOSED_PIPE = 128 + signal.SIGPIPE
"""What a shell shows for any program whose reader has left early, as `head` does."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0 done, 1 failed, 2 wrong usage."""
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:
        status = _CLOSED_PIPE
    return _flush(status)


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
        # argparse cannot pass options that it does not know on to a subcommand.
        if words[:1] == ["index"]:
            return index.run(words[1:])
        arguments = _build_parser().parse_args(words)
        status: int = arguments.run(arguments)
        print(end="", flush=True)
    except SystemExit as stop:
        # argparse exits once it has printed the help, the version or a usage error.
        return int(stop.code or 0)
    except BrokenPipeError:
        raise
    except (CommandError, UltarError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno in NO_ROOM
        remedy = "; make room, and run the command again" if is_full else ""
        print(f"{_PROGRAM}: {error}{remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="Tools for datasets of plain tar shards."
    )
    parser.add_argument(
        "--version", action=_PrintVersion, nargs=0, help="show the version and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("index", help="index shards; takes the arguments of ultar-index, and URLs")
    for family in _FAMILIES:
        family.register(commands)
    return parser


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(_PROGRAM, _version())
        parser.exit()


def _version() -> str:
    import importlib.metadata  # It would add a fifth to the start-up of every command.

    try:
        return importlib.metadata.version("ultar-dataloader")
    except importlib.metadata.PackageNotFoundError:
        # A checkout on PYTHONPATH has no metadata.
        return "(not installed)"
