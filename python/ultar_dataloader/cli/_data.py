"""The arguments that name a dataset, for every subcommand that takes one."""

import argparse
from typing import Any

from ultar_dataloader.dataset import Dataset


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a shard, a folder or a pattern")
    parser.add_argument(
        "--index-dir", metavar="DIR", help="where the indexes are, if not beside the shards"
    )


def open_dataset(arguments: argparse.Namespace, **options: Any) -> Dataset:
    return Dataset(arguments.data, index_dir=arguments.index_dir, **options)
