"""The `index` subcommand: `ultar-index` under another name, and the same for URLs."""

import argparse
import os
import shutil
import sys
import sysconfig
import time
from collections.abc import Sequence
from typing import NoReturn

from ultar_dataloader._core import parse_command
from ultar_dataloader.cli._arguments import add_remote_arguments, remote_arguments
from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.shards.index import run_indexer
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.progress import by_totals, progress
from ultar_dataloader.util.wording import printable

_BINARY = "ultar-index"


def run(words: Sequence[str]) -> int:
    """The static binary has no client for object storage, so URLs are indexed in this process."""
    own = ("--files-from", "--storage-option", "--max-requests-per-second")
    if not any("://" in word or word.startswith(own) for word in words):
        _run_binary(words)
    parser = argparse.ArgumentParser("ultar-dataloader index", add_help=False, allow_abbrev=False)
    add_remote_arguments(parser)
    arguments, others = parser.parse_known_args(words)
    try:
        arguments.command = parse_command(map(os.fsencode, others)) or _run_binary(others)
    except ValueError as error:
        parser.error(f"{printable(str(error))}; see `{_BINARY} --help`")
    return _index(arguments)


def _run_binary(words: Sequence[str]) -> NoReturn:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), *os.get_exec_path()]
    binary = shutil.which(_BINARY, path=os.pathsep.join(filter(None, folders)))
    if binary is None:
        raise CommandError(f"{_BINARY} is not on PATH; install the ultar-dataloader wheel again")
    os.execv(binary, [_BINARY, *words])


def _index(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    paths, options, output = arguments.command
    storage = Storage(**remote_arguments(arguments))
    with progress("indexing", None, "shards", is_quiet=output["quiet"]) as advance:
        inputs = Inputs.of(paths, options.out_dir, storage, name="--out-dir")
        indexed = run_indexer(inputs, options._replace(out_dir=None), on_wait=by_totals(advance))
    return 0 if indexed.print(time.monotonic() - started, **output) else 1
