"""The `index` subcommand: `ultar-index` under another name, and the same for URLs."""

import argparse
import json
import os
import shutil
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

from ultar_dataloader._origin import Origin
from ultar_dataloader._progress import progress
from ultar_dataloader._reports import Report
from ultar_dataloader._wording import printable
from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.cli._data import add_remote_arguments, remote_arguments
from ultar_dataloader.cli._key_list import read_key_list
from ultar_dataloader.cli._messages import warn, with_plain_messages, write
from ultar_dataloader.indexing import parse_part, run_indexer
from ultar_dataloader.remote.storage import Storage

_BINARY = "ultar-index"
_DEFAULT_SHAPE = {"group": "key", "meta_rules": (), "salvage": False, "checksums": False}


def run(words: Sequence[str]) -> int:
    """The static binary has no client for object storage, so URLs are indexed in this process."""
    own = ("--files-from", "--storage-option", "--max-requests-per-second")
    if not any("://" in word or word.startswith(own) for word in words):
        _run_binary(words)
    parser = _build_parser()
    arguments = parser.parse_intermixed_args(words)
    if not (arguments.paths or arguments.file or arguments.files_from):
        parser.error("no shard, folder or pattern is given")
    return _index(arguments)


def _run_binary(words: Sequence[str]) -> NoReturn:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), *os.get_exec_path()]
    binary = shutil.which(_BINARY, path=os.pathsep.join(filter(None, folders)))
    if binary is None:
        raise CommandError(f"{_BINARY} is not on PATH; install the ultar-dataloader wheel again")
    os.execv(binary, [_BINARY, *words])


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ultar-dataloader index", description=f"`{_BINARY} --help` describes the options."
    )
    parser.add_argument("paths", metavar="PATH", nargs="*")
    for flags in (["-f", "--file"], ["--files-from"]):
        parser.add_argument(*flags, metavar="FILE", action="append", default=[])
    parser.add_argument("--meta-rule", metavar="RULE", action="append", dest="meta_rules")
    for flag in ("--salvage", "--checksums"):
        parser.add_argument(flag, action="store_true", default=None)
    for flags in (["--force"], ["--reset"], ["--keys"], ["--json"], ["-q", "--quiet"]):
        parser.add_argument(*flags, action="store_true")
    parser.add_argument("--out-dir", metavar="DIR")
    parser.add_argument("--part", metavar="I/N", type=parse_part)
    parser.add_argument("--fmt", choices=["msgpack", "rows", "jsonl"], default="msgpack")
    parser.add_argument("--group", choices=["key", "adjacent"])
    parser.add_argument("--io", choices=["auto", "uring", "threads"], default="auto")
    parser.add_argument("--queue-depth", metavar="N", type=int, default=64)
    add_remote_arguments(parser)
    return parser


@with_plain_messages
def _index(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    listed = [path for name in arguments.files_from for path in read_key_list(name)]
    paths = [*arguments.paths, *arguments.file, *listed]
    storage = Storage(**remote_arguments(arguments))
    shown = 0

    def show(finished: int, _total: int) -> None:
        nonlocal shown
        advance(finished - shown)
        shown = finished

    with progress("indexing", None, "shards", is_quiet=arguments.quiet) as advance:
        indexed = run_indexer(
            Origin.of(paths, arguments.out_dir, storage, name="--out-dir"),
            on_wait=show,
            mode="force" if arguments.force else "update",
            **_shape(arguments),
            queue_depth=min(max(arguments.queue_depth, 0), 2**31),
            **{x: getattr(arguments, x) for x in ("fmt", "keys", "part", "io")},
        )
    for warning in indexed.warnings:
        warn(warning)
    counts: Counter[str] = Counter()
    for i in range(len(indexed.outcomes)):
        report: Report = indexed.report(i)
        counts.update({report["status"]: 1, "rows": report["rows"]})
        _print(report, as_json=arguments.json)
    if indexed.keys_failure:
        print(f"error: {indexed.keys_failure}", file=sys.stderr)
    if not (arguments.json or arguments.quiet):
        shards = ", ".join(f"{counts[x]} {x}" for x in ("indexed", "current", "failed"))
        write(f"{shards}: {counts['rows']} rows in {time.monotonic() - started:.2f} s\n")
    return 1 if counts["failed"] or indexed.keys_failure else 0


def _shape(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that an index keeps unless they are given."""
    given = {name: getattr(arguments, name) for name in _DEFAULT_SHAPE}
    return {x: given[x] or _DEFAULT_SHAPE[x] for x in given} if arguments.reset else given


def _print(report: Report, *, as_json: bool) -> None:
    if as_json:
        write(json.dumps(report, separators=(",", ":")) + "\n")
    if report["error"]:
        print(f"error: {printable(report['error'])}", file=sys.stderr)
    for warning in report["warnings"]:
        warn(f"{printable(report['path'])}: {warning}")
