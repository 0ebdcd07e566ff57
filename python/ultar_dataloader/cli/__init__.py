"""The `ultar-dataloader` command: parse the arguments, run a subcommand and report its failure.

Each family of subcommands is a module with a `register(commands)` function, listed in `_FAMILIES`.
It gives each of its parsers a `run` default, which takes the parsed arguments and returns the exit
status, or raises `CommandError`.
"""

import argparse
import importlib.metadata
import signal
import sys
from collections.abc import Sequence

from ultar_dataloader.cli import index, lsp
from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.errors import UltarError

__all__ = ["main"]

_PROGRAM = "ultar-dataloader"
_FAMILIES = (lsp,)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0 done, 1 failed, 2 wrong usage."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        # argparse cannot pass options that it does not know on to a subcommand.
        if words[:1] == ["index"]:
            index.run(words[1:])
        arguments = _build_parser().parse_args(words)
        status: int = arguments.run(arguments)
    except SystemExit as stop:
        # argparse exits once it has printed the help, the version or a usage error.
        return int(stop.code or 0)
    except (CommandError, UltarError, OSError) as error:
        print(f"{_PROGRAM}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="Tools for datasets of plain tar shards."
    )
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {_version()}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("index", help="index shards; takes the arguments of ultar-index")
    for family in _FAMILIES:
        family.register(commands)
    return parser


def _version() -> str:
    try:
        return importlib.metadata.version("ultar-dataloader")
    except importlib.metadata.PackageNotFoundError:
        # A checkout on PYTHONPATH has no metadata.
        return "(not installed)"
