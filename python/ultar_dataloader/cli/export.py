"""The `export` subcommand, which writes other tools' index files from ours."""

import argparse
import importlib
import math
import os
from typing import TYPE_CHECKING

from ultar_dataloader.cli._arguments import add_data_command, inputs_of, open_dataset
from ultar_dataloader.cli._command import CommandError, Commands, say, warn
from ultar_dataloader.shards.markers import is_store, versioned_folders
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import counted, printable

if TYPE_CHECKING:
    from ultar_dataloader.export.shard import ExportedShard

_TOOLS = {"energon": "Energon", "dali": "DALI", "wids": "wids"}


def register(commands: Commands) -> None:
    parser = add_data_command(
        commands,
        "export",
        _run,
        help="write the index files of Energon, DALI or wids",
        description="Write another tool's index files beside the shards, from Ultar's indexes. If "
        "the tool would read any row otherwise than Ultar does, nothing is written.",
    )
    parser.add_argument("--to", required=True, choices=_TOOLS, help="the tool")
    energon = parser.add_argument_group("for Energon")
    energon.add_argument(
        "--split",
        type=_ratios,
        metavar="TRAIN,VAL,TEST",
        help="deal the shards out in these ratios, such as 8,1,1, in place of any earlier split "
        "(default: keep split.yaml, or else put all in train)",
    )
    energon.add_argument(
        "--sqlite",
        action="store_true",
        help="add index.sqlite, for lookups by key, joins and mounts; training does not need it",
    )
    energon.add_argument(
        "--overwrite", action="store_true", help="write dataset.yaml and split.yaml anew"
    )


def _ratios(text: str) -> list[float]:
    try:
        ratios = [float(word) for word in text.split(",")]
    except ValueError:
        ratios = []
    if not (0 < sum(ratios) < math.inf and len(ratios) <= 3 and min(ratios) >= 0):
        raise argparse.ArgumentTypeError(f"give up to three shares, such as 8,1,1, not {text!r}")
    return ratios


def _plain_shard_set(arguments: argparse.Namespace) -> ShardSet:
    dataset = open_dataset(arguments)
    shard_set = dataset._view.base
    assert shard_set.inputs
    is_edited = not dataset._view.is_plain or (dataset.version and is_store(shard_set.inputs))
    if not is_edited and arguments.version:
        # The files would lie beside the shards, where those are read as the latest version's.
        is_edited = not open_dataset(arguments, version=None)._view.is_plain
    if is_edited:
        raise CommandError(
            f"{os.fsdecode(shard_set.inputs.paths[0])!r}: other tools read plain shards, and would "
            "miss deletions and overlays; write such shards with `ultar-dataloader pack DATA OUT "
            f"--version {dataset.version or 'N'}`, and export those"
        )
    return shard_set


def _heed_later_edits(arguments: argparse.Namespace, shards: "list[ExportedShard]") -> None:
    """A deletion that was made during the export may have missed its files."""
    from ultar_dataloader.versions import exports
    from ultar_dataloader.versions.folder import Folder

    inputs, paths = inputs_of(arguments), [shard.path for shard in shards]
    exports.note_links(paths)
    for top in (tops := versioned_folders(inputs, paths)):
        exports.clear(Folder(inputs, top))
    if tops:
        _plain_shard_set(arguments)


def _run(arguments: argparse.Namespace) -> int:
    # Every other subcommand would pay for this at start-up.
    from ultar_dataloader.export.current_shards import current_shards

    options = {
        "ratios": arguments.split,
        "sqlite": arguments.sqlite,
        "overwrite": arguments.overwrite,
    }
    if arguments.to != "energon":
        if any(options.values()):
            arguments.refuse("--split, --sqlite and --overwrite go with --to energon")
        options = {}
    tool = importlib.import_module(f"ultar_dataloader.export.{arguments.to}")

    destination, all_shards = current_shards(lambda: _plain_shard_set(arguments))
    shards = [shard for shard in all_shards if shard.row_count]
    try:
        with destination:
            tool.export(shards, destination, **options)
            for shard in (shard for shard in all_shards if not shard.row_count):
                destination.warnings.append(f"left out {printable(shard.path)}, which has no rows")
                if hasattr(tool, "index_name"):
                    destination.outdate(tool.index_name(shard))
    finally:
        for removal in destination.removals:
            warn(removal)
    _heed_later_edits(arguments, all_shards)

    rows = counted(sum(shard.row_count for shard in shards), "row")
    outcome = f"exported {rows} in {counted(len(shards), 'shard')} for {_TOOLS[arguments.to]}"
    say(outcome, *destination.notes)
    for warning in destination.warnings:
        warn(warning)
    return 0
