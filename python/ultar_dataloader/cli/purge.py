"""The `purge` subcommand, which erases deleted samples for good."""

import argparse
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ultar_dataloader.cli._arguments import add_data_command, inputs_of
from ultar_dataloader.cli._command import CommandError, Commands, exiting_on_sigterm, say
from ultar_dataloader.shards.markers import is_store
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import abridged, counted, listed, size_text

if TYPE_CHECKING:
    from ultar_dataloader.versions.folder import Folder
    from ultar_dataloader.versions.purge import PurgeJob


def register(commands: Commands) -> None:
    parser = add_data_command(
        commands,
        "purge",
        _run,
        folder_help="the dataset's folder, or its URL",
        help="erase the bytes of deleted samples for good",
        description="Write the shards that have deleted samples anew without them, and erase them "
        "from indexes, overlays and this user's caches. No version can bring them back.",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument(
        "--cache-dir",
        metavar="DIR",
        type=os.fsencode,
        action="append",
        default=[],
        help="a cache_dir of another user or machine, to be emptied; your own are known",
    )
    parser.add_argument(
        "--derived",
        metavar="DIR",
        type=os.fsencode,
        action="append",
        default=[],
        help="a folder of derive that another user or machine has written; your own are known",
    )


def _run(arguments: argparse.Namespace) -> int:
    from ultar_dataloader.versions import claim, leftovers, purge
    from ultar_dataloader.versions.folder import Folder
    from ultar_dataloader.writing.derive import erasure

    folder = Folder(inputs_of(arguments))
    if is_store(folder.inputs):
        raise CommandError(
            f"{folder.label!r} is a store; purge the dataset's folder, push it, and run gc here"
        )
    job = purge.PurgeJob(folder)
    derived = [*erasure.registered(folder), *map(erasure.checked, arguments.derived)]
    say(*_actions(job, "would" if arguments.dry_run else "will", derived))
    if job.keys:
        say("it cannot reach:", *(f"  {line}" for line in _copies(folder, job)))
    if arguments.dry_run:
        return 0
    with exiting_on_sigterm(), claim.exclusively(folder):
        job = purge.PurgeJob(Folder(folder.inputs))
        with progress("purging", None, "B") as advance:
            version = job.run(advance)
        if keys := Folder(folder.inputs).history.purged_keys():
            leftovers.erase_caches(folder, keys, arguments.cache_dir)
            for out in derived:
                erasure.erase(Folder(folder.inputs), out)
    if version:
        say(f"version {version.number}  {version.id}  {version.message}")
    return 0


def _actions(job: "PurgeJob", verb: str, derived: list[bytes]) -> Iterator[str]:
    if not job.keys:
        yield "no deleted sample is left to purge"
        return
    yield f"purge {verb} erase {counted(len(job.keys), 'sample')}: {listed(sorted(job.keys))}"
    files = job.version.files
    yield from abridged(
        [
            f"  rewrite {name!r} ({size_text(files[name].size)}) without {counted(len(x), 'row')}"
            for name, x in job.rows.items()
        ]
    )
    if job.overlays:
        yield f"  rewrite {counted(len(job.overlays), 'overlay')}"
    if derived:
        yield f"  rewrite their side shards in {listed(map(os.fsdecode, derived))}"
    yield "  remove their old indexes, and this user's cached members and tables that have them"


def _copies(folder: "Folder", job: "PurgeJob") -> Iterator[str]:
    from ultar_dataloader.versions import exports, snapshot
    from ultar_dataloader.versions.record import files_of

    if folder.root.is_remote:
        yield "earlier versions of the objects, if the bucket keeps any"
    present = snapshot.list_files(folder).keys()
    parts = [x for name in job.rows for x in files_of(name) if x in present]
    paths = [] if folder.root.is_remote else [os.fsdecode(folder.path(name)) for name in parts]
    if targets := [os.path.realpath(x) for x in paths if os.path.islink(x)]:
        yield f"the files that shards are symbolic links to: {listed(targets)}"
    if linked := [x for x in paths if os.stat(x).st_nlink > 1]:
        yield f"other hard links to {listed(linked)}"
    others = sorted(present - {x for name in job.version.shard_names for x in files_of(name)})
    if rest := [name for name in others if not exports.is_export(name)]:
        yield f"files in the folder that are no committed shards: {listed(rest)}"
    yield "a store, until you push to it and run gc; a pulled copy, until you pull again"
    yield "what pack and extract have written, the sources of overlays and joins, and backups"
    yield "what derive has written for other users or on other machines, unless given as --derived"
    yield "the caches of other users and machines, but for those given as --cache-dir"
