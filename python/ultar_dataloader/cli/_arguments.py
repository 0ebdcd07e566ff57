"""The arguments that several subcommands take, and the dataset that they name."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any

from ultar_dataloader.cli._command import Commands
from ultar_dataloader.dataset import Dataset
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.settings import RemoteArguments
from ultar_dataloader.storage.storage import Storage


def add_data_command(
    commands: Commands,
    name: str,
    run: Callable[[argparse.Namespace], int],
    *,
    folder_help: str | None = None,
    **texts: Any,
) -> argparse.ArgumentParser:
    """Add a subcommand whose first argument is DATA.

    That is any dataset, at any `--version`; or with `folder_help`, a folder with all its versions.
    """
    parser = commands.add_parser(name, **texts)
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("data", metavar="DATA", help=folder_help or "a shard, a folder or a pattern; or its URL")
    add("--index-dir", metavar="DIR", help="where the indexes are, if not beside the shards")
    add_remote_arguments(parser)
    if not folder_help:
        meaning = "the version with that number or tag, in place of the folder as it stands"
        add("--version", metavar="N", type=version_name, help=meaning)
    return parser


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            bounds = f"from {least}" + (f" to {most}" if most < math.inf else "")
            raise argparse.ArgumentTypeError(f"{text!r} is not a number {bounds}")
        return int(text)

    return number


version_number = whole_number(1, 10**8 - 1)


def version_name(text: str) -> int | str:
    """A number, or else a tag."""
    return text if re.match("[A-Za-z0-9]", text) and not text.isdecimal() else version_number(text)


def add_remote_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for URLs")
    group.add_argument(
        "--storage-option",
        metavar="NAME=VALUE",
        type=_option,
        action="append",
        default=[],
        help="one of storage_options, such as endpoint=URL; keep credentials in the environment",
    )
    group.add_argument(
        "--max-requests-per-second",
        metavar="N",
        type=float,
        help="for each host, and for all processes of this machine together",
    )


def remote_arguments(arguments: argparse.Namespace) -> RemoteArguments:
    return {
        "storage_options": dict(arguments.storage_option),
        "max_requests_per_second": arguments.max_requests_per_second,
    }


def inputs_of(arguments: argparse.Namespace) -> Inputs:
    storage = Storage(**remote_arguments(arguments))
    return Inputs.of(arguments.data, arguments.index_dir, storage, name="--index-dir")


def open_dataset(arguments: argparse.Namespace, **options: Any) -> Dataset:
    options |= remote_arguments(arguments)
    options.setdefault("version", getattr(arguments, "version", None))
    return Dataset(arguments.data, index_dir=arguments.index_dir, **options)


def _option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("give it as NAME=VALUE")
    return name, value
