"""The `push`, `pull` and `gc` subcommands."""

import argparse
import os
from typing import TYPE_CHECKING

from ultar_dataloader.cli._arguments import (
    add_remote_arguments,
    remote_arguments,
    version_name,
    version_number,
)
from ultar_dataloader.cli._command import CommandError, Commands, say, warn
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import abridged, counted, listed, size_text

if TYPE_CHECKING:
    from ultar_dataloader.store.objects import Store


def register(commands: Commands) -> None:
    push = commands.add_parser(
        "push",
        help="upload the versions that a store lacks",
        description="Upload the versions that a store lacks, and of those only the new chunks.",
    )
    push.add_argument(
        "data", metavar="DATA", type=_place, help="a folder with versions, or its URL"
    )
    push.add_argument("store", metavar="STORE", type=_place, help="a folder or a writable URL")
    push.set_defaults(run=_push)

    pull = commands.add_parser(
        "pull",
        help="restore a version from a store",
        description="Make a folder hold a version, fetching only the chunks that it lacks.",
    )
    pull.add_argument("store", metavar="STORE", type=_place, help="a store's folder or URL")
    pull.add_argument("folder", metavar="DIR", type=_place, help="a folder, or a bucket's URL")
    pull.add_argument(
        "--version", type=version_name, metavar="N", help="a number or tag (default: the latest)"
    )
    pull.add_argument(
        "--force", action="store_true", help="also overwrite and remove bytes that the store lacks"
    )
    pull.set_defaults(run=_pull)

    gc = commands.add_parser(
        "gc",
        help="free what only a store's older versions need",
        description="Free the data that only older versions need. Their records stay in the log.",
    )
    gc.add_argument("store", metavar="STORE", type=_place, help="a store's folder or writable URL")
    gc.add_argument(
        "--keep",
        type=version_number,
        metavar="N",
        required=True,
        help="keep the latest N, and all with a tag",
    )
    gc.add_argument("--dry-run", action="store_true", help="only say what would be freed")
    gc.add_argument(
        "--break-leases",
        action="store_true",
        help="take every other push and gc for dead; only if you know that they are",
    )
    gc.set_defaults(run=_gc)
    for parser in (push, pull, gc):
        add_remote_arguments(parser)


def _place(text: str) -> bytes:
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return os.fsencode(text)


def _store_of(arguments: argparse.Namespace) -> "Store":
    from ultar_dataloader.store.objects import Store

    storage = Storage(**remote_arguments(arguments))
    root = storage.admit(arguments.store)
    if b"://" in root and not storage.has_urls:
        scheme = os.fsdecode(root.partition(b"://")[0])
        raise CommandError(f"{scheme}:// is not supported; give a folder, or an s3, gs or az URL")
    return Store(root, storage)


def _push(arguments: argparse.Namespace) -> int:
    from ultar_dataloader.store.push import push

    store = _store_of(arguments)
    with progress("pushing", None, "B") as advance:
        result = push(store.storage.admit(arguments.data), store, warn=warn, advance=advance)
    failure = result.lost.pop(result.folder_latest, None)
    for line in abridged([f"version {n} is not in the store: {x}" for n, x in result.lost.items()]):
        warn(line)
    if result.numbers:
        costs = f"read {size_text(result.read_bytes)}, sent {size_text(result.sent_bytes)}"
        say(f"pushed {_versions(result.numbers)}: {costs}")
    elif not failure:
        say(f"nothing to push: the store is at version {result.store_latest}")
    if failure:
        raise CommandError(
            f"version {result.folder_latest} is not in the store: {failure}; put those bytes "
            "back, or commit the folder as it stands, and push again"
        )
    return _status_of(result.tag_conflicts)


def _pull(arguments: argparse.Namespace) -> int:
    from ultar_dataloader.store.pull import pull

    store = _store_of(arguments)
    folder = store.storage.admit(arguments.folder)
    with progress("pulling", None, "B") as advance:
        result = pull(store, folder, arguments.version, force=arguments.force, advance=advance)
    if result.kept:
        warn(
            f"version {result.number} does not have {listed(result.kept)}, but the store lacks "
            "those bytes, so they stay; --force removes them"
        )
    if result.strays:
        warn(f"shards that belong to no version stay in the folder: {listed(result.strays)}")
    say(
        f"pulled version {result.number}: wrote {counted(len(result.written), 'file')}, "
        f"removed {len(result.removed):,}, fetched {size_text(result.fetched_bytes)}"
    )
    return _status_of(result.tag_conflicts)


def _status_of(tag_conflicts: list[str]) -> int:
    """Whoever opened such a tag would get another version than was meant."""
    if tag_conflicts:
        raise CommandError("\n".join(tag_conflicts))
    return 0


def _gc(arguments: argparse.Namespace) -> int:
    from ultar_dataloader.store.gc import collect

    store, is_dry = _store_of(arguments), arguments.dry_run
    result = collect(store, arguments.keep, dry_run=is_dry, breaks=arguments.break_leases)
    if result.tainted:
        warn(f"not kept, for older shards with purged samples: {_versions(result.tainted)}")
    say(
        f"{'would free' if is_dry else 'freed'} {_versions(result.freed)} and "
        f"{size_text(result.freed_bytes)}, keeping {_versions(result.kept)}: "
        f"{counted(result.removed_pack_count, 'pack')} unused, "
        f"{result.repacked_count:,} partly used"
    )
    return 0


def _versions(numbers: list[int]) -> str:
    if len(numbers) < 2:
        return f"version {numbers[0]}" if numbers else "no version"
    if numbers[-1] - numbers[0] == len(numbers) - 1 > 1:
        return f"versions {numbers[0]} to {numbers[-1]}"
    return f"versions {', '.join(map(str, numbers))}"
