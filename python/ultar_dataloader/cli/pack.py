"""The `pack` subcommand: files, archives or a version as indexed shards."""

import argparse
import functools
import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ultar_dataloader.cli._arguments import add_remote_arguments, remote_arguments, version_name
from ultar_dataloader.cli._command import (
    CommandError,
    Commands,
    exiting_on_sigterm,
    say,
    tell_examples,
)
from ultar_dataloader.dataset import Dataset
from ultar_dataloader.storage.location import Location, locate_given
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import byte_count
from ultar_dataloader.util.wording import counted, listed, text_of
from ultar_dataloader.writing.pack.findings import DELETED, Findings
from ultar_dataloader.writing.series import Series

if TYPE_CHECKING:
    from ultar_dataloader.writing.pack.output import Summary

_FILE_OPTIONS = {
    "label_from_folder": "give each sample a cls: the number of its folder in OUT/classes.json",
    "by_archive": "put each archive's files into a folder that is named after it",
    "keep_archives": "pack the archives in a folder as files, without unpacking them",
    "dots_in_keys": "only the last dot starts the field; the others become _",
}
_RECORD_OPTIONS = ["key_column", "columns", "encoding", "separator"]


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "pack",
        help="turn files, archives, records or a version into indexed shards",
        description="Write the samples of SRC that OUT lacks into new shards. The status is 0 only "
        "if OUT then holds what SRC does. Files whose names agree up to the first dot are one "
        "sample.",
    )
    add = parser.add_argument
    add("source", metavar="SRC", help="a folder of files, archives or tables, or one of those")
    add("out", metavar="OUT", help="a folder, which is created if need be; or its URL")
    add("--shard-size", metavar="SIZE", type=_size, default="1GB", help="at most (default: 1GB)")
    for name, meaning in _FILE_OPTIONS.items():
        add(_option(name), action="store_true", help=meaning)
    add("--append", action="store_true", help="OUT may have samples that SRC lacks")
    add("--exclude", metavar="NAME", action="append", help="leave out such files, as in '*.log'")
    add("--records", action="store_true", help="a sample of each record of JSONL, Parquet or CSV")
    add("--key-column", metavar="NAME", help="with --records: the column that has the keys")
    add("--columns", metavar="A,B", type=_columns, help="with --records: the only ones to pack")
    add("--encoding", metavar="NAME", type=_encoding, help="with --records: of text, if not UTF-8")
    add("--separator", metavar="CHAR", help="with --records: between the cells of CSV files")
    add("--zip-encoding", metavar="NAME", type=_encoding, help="of names in old zips, such as gbk")
    add(
        "--version",
        metavar="N",
        type=version_name,
        help="SRC is a dataset or store: write that version",
    )
    add("--json", action="store_true", help="print the counts, and every name that is reported")
    add_remote_arguments(parser)
    parser.set_defaults(run=_run)


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _size(text: str) -> int:
    try:
        size = byte_count("it", text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not size:
        raise argparse.ArgumentTypeError("it must be above 0")
    return size


def _columns(text: str) -> frozenset[str]:
    from ultar_dataloader.tables.request import field_name

    if "" in (names := frozenset(map(field_name, text.split(",")))):
        raise argparse.ArgumentTypeError("give names with commas between them, as in text,url")
    return names


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is no encoding; try cp1252") from None
    return name


def _run(arguments: argparse.Namespace) -> int:
    found = Findings(arguments.exclude or ())
    try:
        with exiting_on_sigterm():
            summary = _pack(arguments, found)
    finally:
        _report(found)
    if arguments.json:
        say(json.dumps(_document(summary, found)))
    else:
        say(*_sentences(summary))
    is_empty = not summary.sample_count + summary.earlier_sample_count
    if arguments.version is None and is_empty and DELETED not in found.names:
        wanted = "record to pack" if arguments.records else "file to pack, such as 0001.jpg"
        raise CommandError(f"{arguments.source!r} has no {wanted}")
    return 1 if found.has_failures else 0


def _pack(arguments: argparse.Namespace, found: Findings) -> "Summary":
    # These import every decompressor.
    from ultar_dataloader.writing.pack.from_files import pack_files
    from ultar_dataloader.writing.pack.from_records import RecordOptions, pack_records
    from ultar_dataloader.writing.pack.from_version import key_rule_of, pack_version
    from ultar_dataloader.writing.pack.output import open_output
    from ultar_dataloader.writing.pack.samples import FileOptions

    _check_options(arguments)
    source, storage = arguments.source, Storage(**remote_arguments(arguments))
    _check_folders(locate_given(source, storage), locate_given(arguments.out, storage), arguments)
    series_of = functools.partial(Series, arguments.out, arguments.shard_size, storage)
    if arguments.version is not None:
        dataset = Dataset(source, version=arguments.version, **remote_arguments(arguments))
        assert dataset.version
        with open_output(series_of(key_rule=key_rule_of(dataset._view))) as output:
            return pack_version(dataset._view, dataset.version, output)
    with open_output(series_of(), appends=arguments.append) as output:
        if arguments.records:
            given = {name: getattr(arguments, name) for name in [*_RECORD_OPTIONS, "dots_in_keys"]}
            return pack_records(source, output, options=RecordOptions(**given), found=found)
        options = FileOptions(**{name: getattr(arguments, name) for name in _FILE_OPTIONS})
        return pack_files(
            source, output, options=options, zip_encoding=arguments.zip_encoding, found=found
        )


def _check_options(arguments: argparse.Namespace) -> None:
    for_files = [*_FILE_OPTIONS, "zip_encoding"]
    if arguments.records:
        for_files.remove("dots_in_keys")
        _refuse_any(arguments, [*for_files, "version"], "does not go with --records")
    else:
        _refuse_any(arguments, _RECORD_OPTIONS, "needs --records")
    if arguments.version is not None:
        _refuse_any(
            arguments,
            [*for_files, "append", "exclude"],
            "is for files, and does not go with --version",
        )


def _check_folders(source: Location, out: Location, arguments: argparse.Namespace) -> None:
    source_path, out_path = ((x.absolute(follow_links=True) / "").path for x in (source, out))
    if arguments.version is not None:
        if out_path.startswith(source_path):
            raise CommandError(f"{str(out)!r} would become part of SRC; choose a folder outside it")
    elif source.is_remote:
        raise CommandError("SRC is a URL, which only --version can read; download the files first")
    elif not (os.path.isdir(arguments.source) or os.path.isfile(arguments.source)):
        raise CommandError(f"{str(source)!r} is no folder or archive; check the path")
    elif source_path.startswith(out_path):
        raise CommandError(f"SRC would be part of the dataset {str(out)!r}; choose another OUT")


def _refuse_any(arguments: argparse.Namespace, names: list[str], reason: str) -> None:
    for name in names:
        if getattr(arguments, name):
            arguments.refuse(f"{_option(name)} {reason}")


def _report(found: Findings) -> None:
    for cause, names in found.names.items():
        kind = "error" if cause.is_failure else "warning"
        tell_examples(f"{kind}: {len(names):,} {cause.text}", list(map(text_of, names)), len(names))


def _sentences(summary: "Summary") -> Iterator[str]:
    samples, earlier_count = counted(summary.sample_count, "sample"), summary.earlier_sample_count
    after = f", after {earlier_count:,} from before" if earlier_count else ""
    yield f"packed {samples} into {counted(summary.shard_count, 'new shard')}{after}"
    if summary.classes:
        yield f"classes: {listed((f'{i} {x}' for i, x in enumerate(summary.classes)), quote=str)}"


def _document(summary: "Summary", found: Findings) -> dict[str, object]:
    return {
        "samples": summary.sample_count,
        "shards": summary.shard_count,
        "earlier_samples": summary.earlier_sample_count,
        "findings": [
            {"cause": cause.text, "failure": cause.is_failure, "names": list(map(text_of, names))}
            for cause, names in found.names.items()
        ],
    }
