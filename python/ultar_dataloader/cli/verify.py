"""The `verify` subcommand: read everything, and report what does not match."""

import argparse
import json

from ultar_dataloader._core import Finder
from ultar_dataloader.cli._arguments import add_data_command, inputs_of
from ultar_dataloader.cli._command import Commands, say
from ultar_dataloader.cli._survey import SHARD_ERRORS, Survey, key_index_state
from ultar_dataloader.shards.containers import is_tar
from ultar_dataloader.shards.markers import versioned_folders
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import abridged, counted
from ultar_dataloader.views.view import View

_STEP_BUCKETS = 1024
"""The work between two updates of the progress, which is also when Ctrl-C is noticed."""


def register(commands: Commands) -> None:
    parser = add_data_command(
        commands,
        "verify",
        _run,
        help="check shards, indexes and the key index",
        description="Read every row and compare its headers with the index, and check all of "
        "each index and of the key index. Nothing is changed. Changed bytes inside a payload are "
        "found if the shard was indexed with --checksums; and with --version, which compares "
        "every file with its recorded hash. In a store, every chunk of a version is hashed.",
    )
    parser.add_argument("--json", action="store_true", help="print one object")


def _run(arguments: argparse.Namespace) -> int:
    survey = Survey(inputs_of(arguments), arguments.version)
    try:
        summaries = {shard.path: shard.summary for shard in survey.read_indexes()}
        survey.check_manifest()
        _read_rows(survey)
        keys = key_index_state(survey, _read_buckets)
    finally:
        # What hours of reading have found is worth having after a Ctrl-C, too.
        if not arguments.json:
            say(*(problem["error"] for problem in survey.problems))

    faults = _version_faults(survey, arguments.version)
    is_sound = not survey.problems and not faults and keys["state"] not in ("outdated", "damaged")
    row_count = survey.sound().row_count
    known = {path: summary for path, summary in summaries.items() if summary is not None}
    remarks = [f"{path!r}: {x}" for path in known for x in known[path].get("warnings", ())]
    remarks = survey.warnings + remarks
    checked_count = sum(
        bool(survey.is_store or summary.get("checksums")) for summary in known.values()
    )
    if arguments.json:
        report: dict[str, object] = {
            "ok": is_sound,
            "shards": survey.shard_count,
            "rows": row_count,
            "shards_with_checksums": checked_count,
            "warnings": remarks,
        }
        report |= {"version_problems": faults} if faults else {}
        say(json.dumps(report | {"problems": survey.problems, "key_index": keys}))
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
        say(*lines)
    return 0 if is_sound else 1


def _version_faults(survey: Survey, number: int | str | None) -> list[str]:
    inputs = survey.inputs
    if survey.is_store:
        from ultar_dataloader.store import stored_version
        from ultar_dataloader.store.objects import Store

        return list(stored_version.problems_of(Store(inputs.paths[0], inputs.storage), number))
    tops = inputs.paths if number else versioned_folders(inputs, survey.sound().shards.paths)
    if not tops:
        return []
    from ultar_dataloader.versions.folder import Folder
    from ultar_dataloader.versions.shards import problems_of

    return [fault for top in tops for fault in problems_of(Folder(inputs, top), number)]


def _read_rows(survey: Survey) -> None:
    """One stream serves all shards, until one fails. The next then starts after that shard."""
    shard_set, row = survey.sound(), 0
    summaries = map(shard_set.lister().summary, range(len(shard_set.shards.paths)))
    if survey.is_store and not all(map(is_tar, summaries)):
        return  # Their chunks are hashed with the version's other files.
    with progress("reading shards", shard_set.row_count) as advance:
        while rows := range(row, shard_set.row_count):
            try:
                with stream_of_rows(View.of(shard_set), rows) as stream:
                    for _ in stream:
                        row += 1
                        advance(1)
            except SHARD_ERRORS as error:
                i = shard_set.shard_of(row)
                survey.reject(shard_set.shards.paths[i], error)
                advance(shard_set.shard_rows(i).stop - row)
                row = shard_set.shard_rows(i).stop


def _read_buckets(finder: Finder) -> None:
    buckets = range(finder.cover.bucket_count)
    with progress("reading the key index", len(buckets), "buckets") as advance:
        for start in buckets[::_STEP_BUCKETS]:
            step = buckets[start : start + _STEP_BUCKETS]
            finder.verify(step)
            advance(len(step))
