"""The `verify` subcommand: read everything, and report what does not match."""

import argparse
import itertools
import json
from collections import deque
from collections.abc import Callable

from ultar_dataloader._core import Finder
from ultar_dataloader._layer import Layer
from ultar_dataloader._markers import versioned_folders
from ultar_dataloader._progress import progress
from ultar_dataloader._rack import Rack
from ultar_dataloader._table import Table
from ultar_dataloader._wording import abridged, counted, printable
from ultar_dataloader.cli._command import Commands
from ultar_dataloader.cli._data import add_data_arguments, add_version_argument, origin_of
from ultar_dataloader.cli._messages import with_plain_messages, write
from ultar_dataloader.cli._survey import SHARD_ERRORS, Survey
from ultar_dataloader.stream.stream import Stream

_STEP_ROWS = 64
_STEP_BUCKETS = 1024
"""The work between two updates of the progress, which is also when Ctrl-C is noticed."""


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "verify",
        help="check shards, indexes and the key index",
        description="Read every row and compare its headers with the index, and check all of "
        "each index and of the key index. Nothing is changed. Changed bytes inside a payload are "
        "found if the shard was indexed with --checksums; and with --version, which compares "
        "every file with its recorded hash.",
    )
    add_data_arguments(parser)
    add_version_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.set_defaults(run=_run)


@with_plain_messages
def _run(arguments: argparse.Namespace) -> int:
    survey = Survey(origin_of(arguments), arguments.version)
    try:
        summaries = {shard.path: shard.summary for shard in survey.read_indexes()}
        survey.check_manifest()
        _read_rows(survey)
        keys = survey.key_index(_read_buckets)
    finally:
        # What hours of reading have found is worth having after a Ctrl-C, too.
        if not arguments.json:
            write("".join(f"{printable(problem['error'])}\n" for problem in survey.problems))

    faults = _version_faults(survey, arguments.version)
    is_sound = not survey.problems and not faults and keys["state"] not in ("outdated", "damaged")
    row_count = survey.sound().row_count
    known = {path: summary for path, summary in summaries.items() if summary is not None}
    remarks = [f"{path!r}: {x}" for path in known for x in known[path].get("warnings", ())]
    remarks = survey.warnings + remarks
    checked_count = sum(bool(summary.get("checksums")) for summary in known.values())
    if arguments.json:
        report: dict[str, object] = {
            "ok": is_sound,
            "shards": survey.shard_count,
            "rows": row_count,
            "shards_with_checksums": checked_count,
            "warnings": remarks,
        }
        report |= {"version_problems": faults} if faults else {}
        write(json.dumps(report | {"problems": survey.problems, "key_index": keys}) + "\n")
    else:
        lines = [f"key index {keys['state']}" + (f": {keys['error']}" if keys["error"] else "")]
        lines = [*abridged([f"warning: {x}" for x in remarks]), *faults, *lines]
        if unchecked_count := len(known) - checked_count:
            shards = counted(unchecked_count, "shard")
            lines.append(f"payloads not checked in {shards}; `ultar-index --checksums` adds that")
        if older_count := len(summaries) - len(known):
            lines.append(f"older format, without checksums: {counted(older_count, 'shard')}")
        good = counted(survey.shard_count - len(survey.problems), "good shard")
        verdict = "ok" if is_sound else "failed"
        bad = f"{len(survey.problems):,} bad"
        bad += f" by their indexes; {counted(len(faults), 'version problem')}" if faults else ""
        lines.append(f"{verdict}: {good} with {counted(row_count, 'row')}, {bad}")
        write("".join(f"{printable(line)}\n" for line in lines))
    return 0 if is_sound else 1


def _version_faults(survey: Survey, number: int | None) -> list[str]:
    origin = survey.origin
    tops = origin.inputs if number else versioned_folders(origin, survey.sound().shards.paths)
    if not tops:
        return []
    from ultar_dataloader.versions.checking import problems_of
    from ultar_dataloader.versions.folder import Folder

    return [fault for top in tops for fault in problems_of(Folder(origin, top), number)]


def _read_rows(survey: Survey) -> None:
    layer = survey.sound()
    rack = Rack([Table.of(layer)])
    start = 0
    with progress("reading shards", layer.row_count) as advance:
        while start < layer.row_count:
            with Stream(rack, {"rank": 0, "world_size": 1, "start": start}) as stream:
                start = _read_to_failure(stream, start, layer, survey, advance)


def _read_to_failure(
    stream: Stream, start: int, layer: Layer, survey: Survey, advance: Callable[[int], object]
) -> int:
    """Return the row at which to go on: the first after the shard that has failed."""
    samples = iter(stream)
    for i in range(layer.shard_of(start), len(layer.shards.paths)):
        rows = layer.shard_rows(i)
        for row in rows[::_STEP_ROWS]:
            count = min(_STEP_ROWS, rows.stop - row)
            try:
                deque(itertools.islice(samples, count), maxlen=0)
            except SHARD_ERRORS as error:
                survey.reject(layer.shards.paths[i], error)
                advance(rows.stop - row)
                return rows.stop
            advance(count)
    return layer.row_count


def _read_buckets(finder: Finder) -> None:
    buckets = range(finder.cover.bucket_count)
    with progress("reading the key index", len(buckets), "buckets") as advance:
        for start in buckets[::_STEP_BUCKETS]:
            step = buckets[start : start + _STEP_BUCKETS]
            finder.verify(step)
            advance(len(step))
