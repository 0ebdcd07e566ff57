"""The `ls` subcommand: a line for each row, from the indexes."""

import argparse
import itertools
import json
import operator
import sys
from collections.abc import Callable, Iterable, Sequence

from ultar_dataloader._core import Lister
from ultar_dataloader.cli._arguments import add_data_command, open_dataset, whole_number
from ultar_dataloader.cli._command import Commands, write
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import printable, text_of
from ultar_dataloader.views.members import keys_and_members
from ultar_dataloader.views.view import View

_CHUNK_ROWS = 4096
"""Few enough that `| head` has its lines at once, and that their text stays in the CPU's cache."""


def register(commands: Commands) -> None:
    parser = add_data_command(
        commands,
        "ls",
        _run,
        help="list the rows of a dataset",
        description="Print a line for each row: its key, its fields with their sizes in bytes, and "
        "its shard, separated by tabs.",
    )
    parser.add_argument(
        "-n", "--limit", type=whole_number(0), metavar="N", help="stop after N rows"
    )
    parser.add_argument("--json", action="store_true", help="print one object a line")


def _run(arguments: argparse.Namespace) -> int:
    view = open_dataset(arguments)._view
    end = view.row_count if arguments.limit is None else min(view.row_count, arguments.limit)
    starts = view.base.row_starts if view.is_plain else view.shard_starts().tolist()
    listers = [part.shard_set.lister() for part in view.parts]
    lines_of = _json_lines if arguments.json else _text_lines
    # A bar would garble the lines on a terminal, and a pipe may well lead to one.
    is_file = sys.stdout.seekable() and not sys.stdout.isatty()
    with progress("listing", end, is_quiet=not is_file) as advance:
        for i, (start, stop) in enumerate(itertools.pairwise(starts)):
            if start >= end:
                break
            # Otherwise the rows that a shard once had would be listed as if it still did.
            listers[view.base_index].check_shards(range(i, i + 1))
            for first in range(start, min(stop, end), _CHUNK_ROWS):
                rows = range(first, min(first + _CHUNK_ROWS, stop, end))
                write("".join(lines_of(view, listers, rows, view.base.label(i))))
                advance(len(rows))
    return 0


def _text_lines(view: View, listers: list[Lister], rows: range, shard: str) -> list[str]:
    shard = printable(shard)
    listed = _listed(view, listers, rows, lambda field: f"{printable(field)}:")
    return [f"{printable(key)}\t{' '.join(sizes)}\t{shard}\n" for key, sizes in listed]


def _json_lines(view: View, listers: list[Lister], rows: range, shard: str) -> list[str]:
    # Building a dict for each row and encoding it takes several times as long.
    quote = json.encoder.encode_basestring_ascii
    shard = quote(shard)
    listed = _listed(view, listers, rows, lambda field: f"{quote(text_of(field))}: ")
    return [
        f'{{"row": {row}, "key": {quote(text_of(key))}, "fields": {{{", ".join(sizes)}}}, '
        f'"shard": {shard}}}\n'
        for row, (key, sizes) in zip(rows, listed, strict=True)
    ]


def _listed(
    view: View, listers: list[Lister], rows: range, label_of: Callable[[bytes], str]
) -> Iterable[tuple[bytes, Sequence[str]]]:
    """Each row's key, and its members' sizes, each after the label of its field."""
    if not view.is_plain:
        # With deletions or overlays, a row's members may come from several indexes.
        merged = keys_and_members(view, rows, listers)
        return [(key, [f"{label_of(x)}{size}" for x, size in own]) for _, key, own in merged]
    (listing,) = listers[0].listings(rows, keys=True, members=True)
    labels = map([*map(label_of, listing.fields)].__getitem__, listing.member_fields)
    sizes = list(map(operator.add, labels, map(str, listing.member_sizes)))
    return zip(listing.keys, listing.by_row(sizes), strict=True)
