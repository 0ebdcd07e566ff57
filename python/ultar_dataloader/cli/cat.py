"""The `cat` subcommand: the bytes of one field of one row."""

import argparse
import os
import re
import sys

from ultar_dataloader.cli._arguments import add_data_command, open_dataset
from ultar_dataloader.cli._command import CommandError, Commands, write_bytes
from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import AmbiguousKeyError
from ultar_dataloader.keys.lookup import typed_shard
from ultar_dataloader.util.wording import counted, listed, text_of
from ultar_dataloader.views.members import keys_and_fields, meanings
from ultar_dataloader.views.reader import RowReader

_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\udc80-\udcff]|\r(?!\n)")
"""Control characters other than tabs and line ends, and bytes that are not UTF-8."""


def register(commands: Commands) -> None:
    parser = add_data_command(
        commands,
        "cat",
        _run,
        help="print one field of the row with a key",
        description="Write one field of one row to standard output. The row is found through the "
        "key index, which `ultar-index --keys` builds.",
    )
    parser.add_argument("key", metavar="KEY", help="the row's key, as `ls` shows it")
    parser.add_argument("field", metavar="FIELD", help="such as jpg, .jpg or JPG")
    parser.add_argument(
        "--shard",
        metavar="S",
        help="the shard to look in: its path, the end of its path, or its number from 0",
    )


def _run(arguments: argparse.Namespace) -> int:
    key, field = (text_of(os.fsencode(word)) for word in (arguments.key, arguments.field))
    dataset = open_dataset(arguments)
    row = _find(dataset, key, arguments.shard)
    (sample,) = RowReader([dataset._view.narrowed((field, field.removeprefix(".")))]).take([row])
    # `__key__` and `__url__` are text, and no fields.
    payloads = [sample[name] for name in meanings(field) if isinstance(sample.get(name), bytes)]
    if not payloads:
        [(_, _, fields)] = keys_and_fields(dataset._view, range(row, row + 1))
        own = listed(map(text_of, fields))
        raise CommandError(f"the row {key!r} has no field {field!r}; it has {own}")
    write_bytes(_for_terminal(payloads[0]) if sys.stdout.isatty() else payloads[0])
    return 0


def _find(dataset: Dataset, key: str, shard: str | None) -> int:
    try:
        return dataset.index_of(key, shard=None if shard is None else typed_shard(shard))
    except AmbiguousKeyError as error:
        shards = dict.fromkeys(error.shards)
        remedy = "choose one with --shard"
        if len(shards) == 1:
            remedy = "`extract --numbered` writes them all"
        raise CommandError(
            f"{len(error.shards)} rows have the key {key!r}, in {listed(shards)}; {remedy}"
        ) from None
    except KeyError as error:
        place = "" if shard is None else f" in the shard {shard!r}"
        notes = getattr(error, "__notes__", [])
        raise CommandError(" ".join([f"no row{place} has the key {key!r}.", *notes])) from None
    except (IndexError, ValueError):
        if shard is None:
            raise
        shard_count = counted(len(dataset.shards), "shard")
        raise CommandError(
            f"--shard {shard!r} does not name exactly one of {shard_count}; "
            "give a path as `ls` shows it"
        ) from None


def _for_terminal(payload: bytes) -> bytes:
    if _NOT_TEXT.search(text_of(payload)):
        raise CommandError(
            f"the field's {counted(len(payload), 'byte')} are not plain text, and could upset this "
            "terminal; redirect them to a file or a pipe"
        )
    # The prompt would otherwise follow on the same line.
    return payload if payload[-1:] in (b"", b"\n") else payload + b"\n"
