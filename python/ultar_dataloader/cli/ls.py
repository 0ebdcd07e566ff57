"""The `ls` subcommand: a line for each row, from the indexes."""

import argparse
import contextlib
import json
import operator
import sys
from collections.abc import Callable, Iterator, Sequence

from ultar_dataloader._core import Listing
from ultar_dataloader.cli._command import Commands
from ultar_dataloader.cli._data import add_data_arguments, add_version_argument, open_dataset
from ultar_dataloader.cli._messages import with_plain_messages, write
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import printable, text_of
from ultar_dataloader.views.members import keys_and_members, shard_of
from ultar_dataloader.views.view import View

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
    add_version_argument(parser)
    parser.add_argument("-n", "--limit", type=_limit, metavar="N", help="stop after N rows")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    parser.set_defaults(run=_run)


def _limit(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of rows")
    return int(text)


@with_plain_messages
def _run(arguments: argparse.Namespace) -> int:
    view = open_dataset(arguments)._view
    end = view.row_count if arguments.limit is None else min(view.row_count, arguments.limit)
    if not view.is_plain:
        _list_edited(view, end, as_json=arguments.json)
        return 0
    shard_set = view.base
    lister = shard_set.lister()
    lines_of = _json_lines if arguments.json else _text_lines
    with _progress(end) as advance:
        for i in range(len(shard_set.shards.paths)):
            rows = shard_set.shard_rows(i)
            if rows.start >= end:
                break
            # Otherwise the rows that a shard once had would be listed as if it still did.
            lister.check_shards(range(i, i + 1))
            for start in range(rows.start, min(rows.stop, end), _CHUNK_ROWS):
                chunk = range(start, min(start + _CHUNK_ROWS, rows.stop, end))
                for listing in lister.listings(chunk, keys=True, members=True):
                    write("".join(lines_of(listing, chunk, shard_set.label(i))))
                advance(len(chunk))
    return 0


def _list_edited(view: View, end: int, *, as_json: bool) -> None:
    """With deletions or overlays, a row's members may come from several indexes."""
    lister, checked = view.base.lister(), None
    lines = []
    with _progress(end) as advance:
        for row, key, members in keys_and_members(view, range(end)):
            if (i := shard_of(view, row)) != checked:
                lister.check_shards(range(i, i + 1))
                checked = i
            shard = view.base.label(i)
            if as_json:
                fields = {text_of(field): size for field, size in members}
                line = json.dumps(
                    {"row": row, "key": text_of(key), "fields": fields, "shard": shard}
                )
            else:
                sizes = " ".join(f"{printable(field)}:{size}" for field, size in members)
                line = f"{printable(key)}\t{sizes}\t{printable(shard)}"
            lines.append(f"{line}\n")
            if len(lines) == _CHUNK_ROWS or row == end - 1:
                write("".join(lines))
                advance(len(lines))
                lines.clear()


def _progress(row_count: int) -> contextlib.AbstractContextManager[Callable[[int], object]]:
    """A bar would garble the lines on a terminal, and a pipe may well lead to one."""
    is_file = sys.stdout.seekable() and not sys.stdout.isatty()
    return progress("listing", row_count, is_quiet=not is_file)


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


def _members(listing: Listing, labels: list[str]) -> Iterator[Sequence[str]]:
    """For each row, its members' sizes, each after the label of its field."""
    fields = map(labels.__getitem__, listing.member_fields)
    return listing.by_row(list(map(operator.add, fields, map(str, listing.member_sizes))))
