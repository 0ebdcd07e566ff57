"""The `extract` subcommand: rows as KEY.FIELD files in a folder."""

import argparse
import os
from collections import Counter, defaultdict
from collections.abc import Sequence

from ultar_dataloader.cli._arguments import add_data_command, open_dataset
from ultar_dataloader.cli._command import (
    CommandError,
    Commands,
    exiting_on_sigterm,
    say,
    tell_examples,
)
from ultar_dataloader.cli._extraction import Extraction, find_rows
from ultar_dataloader.cli._key_list import add_key_arguments, given_keys
from ultar_dataloader.cli._target import RefusedError, Target
from ultar_dataloader.dataset import Dataset
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.atomic import NO_ROOM
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import LISTED_MAX, counted, text_of


class _Omissions:
    """What was asked for and not written, by cause."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, cause: str, name: str) -> None:
        self.counts[cause] += 1
        if self.counts[cause] <= LISTED_MAX:
            self._examples[cause].append(name)

    def report(self) -> None:
        for cause, count in self.counts.items():
            tell_examples(f"{count:,} not extracted: {cause}", self._examples[cause], count)


def register(commands: Commands) -> None:
    parser = add_data_command(
        commands,
        "extract",
        _run,
        help="write rows as files into a folder",
        usage="%(prog)s [options] DATA TARGET [KEY ...]",
        description="Write a file KEY.FIELD for each field of all rows, or of those with the given "
        "keys, and never outside TARGET. Rows that cannot be written are reported.",
    )
    parser.add_argument("target", metavar="TARGET", help="a local folder; it is created if need be")
    add_key_arguments(parser, help="only the rows with these keys; needs the key index")
    parser.add_argument(
        "--fields", metavar="A,B", type=_fields, action="extend", help="only these fields"
    )
    parser.add_argument("--by-shard", action="store_true", help="make a folder for each shard")
    parser.add_argument(
        "--numbered", action="store_true", help="name files by the row's number, not its key"
    )
    existing = parser.add_mutually_exclusive_group()
    for option, choice, meaning in [
        ("--overwrite", "overwrite", "replace files that were there before"),
        ("--skip-existing", "skip", "keep files that were there before, as to resume"),
    ]:
        existing.add_argument(
            option, dest="existing", action="store_const", const=choice, help=meaning
        )
    parser.set_defaults(existing="refuse")


def _fields(text: str) -> list[str]:
    names = [name.strip() for name in text_of(os.fsencode(text)).split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("name at least one field")
    return names


def _run(arguments: argparse.Namespace) -> int:
    if is_url(os.fsencode(arguments.target)):
        raise CommandError("TARGET must be a local folder; `pack --version` writes to a URL")
    keys = given_keys(arguments)
    dataset = open_dataset(arguments, fields=arguments.fields)
    view = dataset._view
    omissions = _Omissions()
    rows: Sequence[int] = range(view.row_count)
    # An empty list asks for no rows, not for all.
    if keys or arguments.keys_from:
        rows, absent = find_rows(dataset._lookup, keys)
        dataset = dataset.select(rows)
        for key in absent:
            omissions.add("no row has the key; `ls` lists the keys", repr(text_of(key)))
    extraction = Extraction(view, rows, by_shard=arguments.by_shard, numbered=arguments.numbered)
    extraction.check(arguments.fields or ())

    try:
        with exiting_on_sigterm(), Target(arguments.target, arguments.existing) as target:
            _write_rows(dataset, extraction, target, omissions)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        remedy = "; make room, and add --skip-existing to go on" if error.errno in NO_ROOM else ""
        raise CommandError(f"cannot write into {arguments.target!r}: {cause}{remedy}") from None
    finally:
        omissions.report()
    kept = f", and kept {target.kept_count:,} from before" if target.kept_count else ""
    say(f"wrote {counted(target.written_count, 'file')}{kept}")
    return 1 if omissions.counts else 0


def _write_rows(
    dataset: Dataset, extraction: Extraction, target: Target, omissions: _Omissions
) -> None:
    with (
        dataset.stream(rank=0, world_size=1) as samples,
        progress("extracting", len(dataset)) as advance,
    ):
        for named, sample in zip(extraction, samples, strict=True):
            advance(1)
            fields = [(field, sample[text_of(field).lower()]) for field in named.fields]
            try:
                if fields:
                    target.write(named.stem, fields)
            except RefusedError as refusal:
                omissions.add(str(refusal), extraction.describe(named))
