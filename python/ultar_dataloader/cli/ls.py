"""The `ls` subcommand: a line for each row, from the indexes."""

import argparse
import contextlib
import json
import operator
import sys
from collections.abc import Callable, Iterator

from ultar_dataloader._core import Listing
from ultar_dataloader.cli._command import Commands
from ultar_dataloader.cli._data import add_data_arguments, open_dataset
from ultar_dataloader.cli._messages import with_plain_messages, write
from ultar_dataloader.cli._output import printable, progress
from ultar_dataloader.cli._rows import by_row, layer_of, text_of

_CHUNK_ROWS = 4096
"""Few enough that `| head` has its lines at once, and that their text stays in the CPU's cache."""


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "ls",
        help="list the rows of a dataset",
        description="Print a line for each row: its key, its fields with their sizes in bytes, and "
        "its shard, separated by tabs.",
    )
    add_data_arguments(parser)
    parser.add_argument("-n", "--limit", type=_limit, metavar="N", help="stop after N rows")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    parser.set_defaults(run=_run)


def _limit(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of rows")
    return int(text)


@with_plain_messages
def _run(arguments: argparse.Namespace) -> int:
    layer = layer_of(open_dataset(arguments))
    lister = layer.lister()
    end = layer.row_count if arguments.limit is None else min(layer.row_count, arguments.limit)
    lines_of = _json_lines if arguments.json else _text_lines
    with _progress(end) as advance:
        for i in range(len(layer.shards.paths)):
            rows = layer.shard_rows(i)
            if rows.start >= end:
                break
            # Otherwise the rows that a shard once had would be listed as if it still did.
            lister.check_shards(range(i, i + 1))
            for start in range(rows.start, min(rows.stop, end), _CHUNK_ROWS):
                chunk = range(start, min(start + _CHUNK_ROWS, rows.stop, end))
                for listing in lister.listings(chunk, keys=True, members=True):
                    write("".join(lines_of(listing, chunk, layer.label(i))))
                advance(len(chunk))
    return 0


def _progress(row_count: int) -> contextlib.AbstractContextManager[Callable[[int], object]]:
    """A bar would garble the lines on a terminal, and a pipe may well lead to one."""
    if sys.stdout.seekable() and not sys.stdout.isatty():
        return progress("listing", row_count)
    return contextlib.nullcontext(lambda count: None)


def _text_lines(listing: Listing, rows: range, shard: str) -> list[str]:
    shard = printable(shard)
    members = _members(listing, [f"{printable(field)}:" for field in listing.fields])
    pairs = zip(map(printable, listing.keys), map(" ".join, members), strict=True)
    return [f"{key}\t{fields}\t{shard}\n" for key, fields in pairs]


def _json_lines(listing: Listing, rows: range, shard: str) -> list[str]:
    # Building a dict for each row and encoding it takes several times as long.
    quote = json.encoder.encode_basestring_ascii
    shard = quote(shard)
    members = _members(listing, [f"{quote(text_of(field))}: " for field in listing.fields])
    keys = map(quote, map(text_of, listing.keys))
    return [
        f'{{"row": {row}, "key": {key}, "fields": {{{fields}}}, "shard": {shard}}}\n'
        for row, key, fields in zip(rows, keys, map(", ".join, members), strict=True)
    ]


def _members(listing: Listing, labels: list[str]) -> Iterator[list[str]]:
    """For each row, its members' sizes, each after the label of its field."""
    fields = map(labels.__getitem__, listing.member_fields)
    return by_row(listing, list(map(operator.add, fields, map(str, listing.member_sizes))))
