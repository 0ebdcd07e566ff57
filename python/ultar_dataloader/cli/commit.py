"""The subcommands that make versions: `commit`, `delete` and `revert`."""

import argparse
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from ultar_dataloader.cli._arguments import add_data_command, inputs_of, version_name
from ultar_dataloader.cli._command import CommandError, Commands, say
from ultar_dataloader.cli._key_list import add_key_arguments, given_keys, tidy
from ultar_dataloader.cli.log import summary_of
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.store.dataset_opening import history_of
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import counted, text_of

if TYPE_CHECKING:
    from ultar_dataloader.versions.draft import Draft

_DATA = "the dataset's folder, or its URL"


class _NothingToDeleteError(Exception):
    """Ends a commit, since a version that changes nothing would only clutter the log."""


def register(commands: Commands) -> None:
    commit = add_data_command(
        commands,
        "commit",
        _commit,
        folder_help=_DATA,
        help="record a folder as a version, or overlay corrections",
        description="Record the folder's files as a new version. Only new or changed files are "
        "hashed, and none is copied. With --overlay, the new version is the latest one with fields "
        "replaced or added by key.",
    )
    delete = add_data_command(
        commands,
        "delete",
        _delete,
        folder_help=_DATA,
        help="make a version without some samples",
        usage="%(prog)s [options] DATA [KEY ...]",
        description="Make a version without the samples that have these keys. No shard is touched, "
        "so their bytes stay on disk until a `purge`.",
    )
    revert = add_data_command(
        commands,
        "revert",
        _revert,
        folder_help=_DATA,
        help="make a version with an earlier one's deletions and overlays",
        description="Make a version with the latest one's files, and the deletions and overlays "
        "of version N. No shard is touched.",
    )
    for parser in (commit, delete, revert):
        parser.add_argument("-m", "--message", help="what has changed, for the log")
    commit.add_argument(
        "--overlay", metavar="FILE", action="append", help="a tar, or a table with a key column"
    )
    in_doubt = "go on without the edits whose rows are in doubt, since shards have changed"
    commit.add_argument(
        "--force",
        action="store_true",
        help=f"{in_doubt}; with --overlay, add a field whose name is close to another's",
    )
    revert.add_argument("--force", action="store_true", help=in_doubt)
    commit.add_argument("--on", metavar="COLUMN", help="a table's key column (default: key)")
    add_key_arguments(delete, help="as `ls` shows it; a tab and a shard's name may follow")
    delete.add_argument(
        "--missing-ok", action="store_true", help="only count the keys that no row has"
    )
    for parser in (commit, delete):
        parser.add_argument("--shard", metavar="S", help="the shard in which to find the keys")
    revert.add_argument("number", metavar="N", type=version_name, help="a version's number or tag")


def _commit(arguments: argparse.Namespace) -> int:
    from ultar_dataloader.versions.overlays import read_overlay

    inputs, paths = inputs_of(arguments), arguments.overlay
    if not paths:
        if arguments.on or arguments.shard:
            arguments.refuse("--on and --shard go with --overlay")
        return _make(inputs, arguments.message, None, force=arguments.force)
    with contextlib.ExitStack() as stack:
        sources = [Inputs.of(path, None, inputs.storage) for path in paths]
        overlays = [stack.enter_context(read_overlay(x, on=arguments.on)) for x in sources]

        def change(draft: "Draft") -> str:
            for overlay in overlays:
                draft.overlay(overlay, shard=arguments.shard)
            return f"overlay {counted(sum(len(x.keys) for x in overlays), 'sample')}"

        return _make(inputs, arguments.message, change, force=arguments.force)


def _delete(arguments: argparse.Namespace) -> int:
    if not (arguments.keys or arguments.keys_from):
        arguments.refuse("give keys, or --keys-from FILE")
    given = given_keys(arguments)
    if not given:
        raise CommandError("there are no keys to delete, so no version is made")
    lines = list(dict.fromkeys(map(text_of, given)))
    deleted_count = 0

    def change(draft: "Draft") -> str:
        nonlocal deleted_count
        deleted_count = sum(
            draft.delete(keys, shard=shard, tidy=_tidied, missing_ok=arguments.missing_ok)
            for shard, keys in _by_shard(lines, draft.shard_names, arguments.shard).items()
        )
        if not deleted_count:
            raise _NothingToDeleteError
        return f"delete {counted(deleted_count, 'sample')}"

    with contextlib.suppress(_NothingToDeleteError):
        _make(inputs_of(arguments), arguments.message, change)
    if arguments.missing_ok:
        others = counted(len(lines) - deleted_count, "key")
        say(f"deleted {counted(deleted_count, 'sample')}; {others} not here, or deleted before")
    return 0


def _by_shard(lines: list[str], names: set[str], shard: str | None) -> dict[str | None, list[str]]:
    """A key may have a tab itself, so only the name of a shard counts after one."""
    keys: dict[str | None, list[str]] = {}
    for line in lines:
        key, _, name = line.rpartition("\t")
        is_placed = key and name in names and shard is None
        keys.setdefault(name if is_placed else shard, []).append(key if is_placed else line)
    return keys


def _tidied(key: str) -> str:
    return text_of(tidy(key.encode(errors="surrogateescape")))


def _revert(arguments: argparse.Namespace) -> int:
    inputs = inputs_of(arguments)
    version = history_of(inputs).version(arguments.number)
    message = arguments.message or f"revert to version {version.number}"
    return _make(inputs, message, lambda draft: draft.take_edits(version), force=arguments.force)


def _make(
    inputs: Inputs,
    message: str | None,
    change: "Callable[[Draft], str | None] | None",
    *,
    force: bool = False,
) -> int:
    from ultar_dataloader.versions.draft import commit
    from ultar_dataloader.versions.folder import Folder

    folder = Folder(inputs)
    with progress("hashing", None, "B") as advance:
        version = commit(folder, message or "", change, advance=advance, force=force)
    parent = folder.history.version(version.number - 1) if version.parent else None
    say(f"version {version.number}  {version.id}  {summary_of(parent, version)}")
    return 0
