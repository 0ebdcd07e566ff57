"""The subcommands for the history of a folder or a store: `log` and `diff`; and `tag`."""

import argparse
import json
import os
from typing import TYPE_CHECKING

from ultar_dataloader.cli._arguments import add_data_command, inputs_of, version_name
from ultar_dataloader.cli._command import CommandError, Commands, say, write
from ultar_dataloader.store.dataset_opening import history_of
from ultar_dataloader.util.wording import counted, printable

if TYPE_CHECKING:
    from ultar_dataloader.versions.history import Version

_DATA = "the dataset's folder or a store; or its URL"


def register(commands: Commands) -> None:
    log = add_data_command(
        commands,
        "log",
        _log,
        folder_help=_DATA,
        help="list the versions of a folder or a store",
        description="Print a line for each version, newest first: its number, content id, time, "
        "changes, message and tags, separated by tabs.",
    )
    log.add_argument("--json", action="store_true", help="print one object a line")

    diff = add_data_command(
        commands,
        "diff",
        _diff,
        folder_help=_DATA,
        help="list the keys and files that differ between two versions",
        description="List the files and keys that are added, removed or changed from version A to "
        "version B, and say what cannot be known.",
    )
    diff.add_argument("old", metavar="A", type=version_name, help="the version to compare from")
    diff.add_argument("new", metavar="B", type=version_name, help="the version to compare to")
    diff.add_argument("--json", action="store_true", help="print one object")

    tag = add_data_command(
        commands,
        "tag",
        _tag,
        folder_help=_DATA,
        help="give a version a name",
        description="Give a version a name, which then serves wherever its number does.",
    )
    tag.add_argument("name", metavar="NAME", help="such as paper-2027")
    tag.add_argument("--version", metavar="N", type=version_name, help="(default: the latest)")
    tag.add_argument("--remove", action="store_true", help="take the name away")


def summary_of(parent: "Version | None", version: "Version") -> str:
    from ultar_dataloader.store.difference import file_changes

    changes = file_changes(parent, version)._asdict()
    parts = [f"{counted(len(names), 'file')} {what}" for what, names in changes.items() if names]
    if version.edits != (parent.edits if parent else ()):
        parts.append("deletions or overlays changed")
    return ", ".join(parts) or "nothing changed"


def _log(arguments: argparse.Namespace) -> int:
    inputs = inputs_of(arguments)
    lines, parent = [], None
    history = history_of(inputs)
    tags = list(history.tags.items())
    for version in history.versions():
        names = [name for name, tag in tags if (tag.number, tag.id) == (version.number, version.id)]
        about = {x: getattr(version, x) for x in ("number", "id", "parent", "time", "message")}
        words = [str(version.number), version.id, version.time, summary_of(parent, version)]
        line = "\t".join(map(printable, [*words, version.message, *(f"tag: {x}" for x in names)]))
        lines.append(json.dumps(about | {"tags": names}) if arguments.json else line)
        parent = version
    if not lines:
        label = os.fsdecode(inputs.paths[0])
        raise CommandError(f"{label!r} has no versions; make one with `ultar-dataloader commit`")
    write("".join(f"{line}\n" for line in reversed(lines)))
    return 0


def _tag(arguments: argparse.Namespace) -> int:
    from ultar_dataloader.versions.tags import Tag

    history, name = history_of(inputs_of(arguments)), arguments.name
    if arguments.remove:
        number = history.tags[name].number
        history.tags.remove(name)
        say(f"version {number} is no longer {name}")
        return 0
    version = history.version(arguments.version or max(1, history.latest))
    if (tag := history.tags.add(name, Tag(version.number, version.id))).number != version.number:
        raise CommandError(
            f"{name!r} is version {tag.number} already; choose another name, or --remove it first"
        )
    say(f"version {version.number} is {name}")
    return 0


def _diff(arguments: argparse.Namespace) -> int:
    from ultar_dataloader.store.difference import compare

    inputs = inputs_of(arguments)
    history = history_of(inputs)
    old, new = history.version(arguments.old), history.version(arguments.new)
    files, keys, unknown = compare(inputs, old, new)
    if arguments.json:
        report = {"files": files._asdict(), "keys": keys._asdict(), "unknown": unknown}
        say(json.dumps({"from": old.number, "to": new.number} | report))
        return 0
    lines = [
        f"{what}\t{kind}\t{printable(name)}\n"
        for kind, changes in [("file", files), ("key", keys)]
        for what, names in changes._asdict().items()
        for name in names
    ]
    write("".join(lines + [f"unknown\t{printable(note)}\n" for note in unknown]))
    return 0
