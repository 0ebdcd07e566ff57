"""The arguments that name a dataset, for every subcommand that takes one."""

import argparse
import re
from typing import Any

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.settings import RemoteArguments
from ultar_dataloader.storage.storage import Storage


def add_data_arguments(
    parser: argparse.ArgumentParser, *, help: str = "a shard, a folder or a pattern; or its URL"
) -> None:
    parser.add_argument("data", metavar="DATA", help=help)
    parser.add_argument(
        "--index-dir", metavar="DIR", help="where the indexes are, if not beside the shards"
    )
    add_remote_arguments(parser)


def add_version_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--version",
        metavar="N",
        type=version_name,
        help="the version with that number or tag, in place of the folder as it stands",
    )


def version_name(text: str) -> int | str:
    """A number, or else a tag."""
    return text if re.match("[A-Za-z0-9]", text) and not text.isdecimal() else version_number(text)


def version_number(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**8:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1, as versions have")
    return int(text)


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
