"""The `info` subcommand: what a dataset holds, and the state of its indexes."""

import argparse
import functools
import itertools
import json
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ultar_dataloader._core import Listing, fields_by_query
from ultar_dataloader.cli._arguments import add_data_command, inputs_of
from ultar_dataloader.cli._command import CommandError, Commands, say
from ultar_dataloader.cli._survey import Survey, key_index_state
from ultar_dataloader.shards.markers import versioned_folders
from ultar_dataloader.store.dataset_opening import open_view
from ultar_dataloader.util.wording import abridged, counted, printable, size_text, text_of
from ultar_dataloader.views.members import keys_and_members

_FIELDS_SHOWN_MAX = 50
"""Names such as `frame.0001.jpg` can give each row a field of its own."""

_STATES = ("current", "missing", "stale", "damaged", "unreadable")


class _Sizes(NamedTuple):
    rows: int
    bytes: int
    bytes_min: int
    bytes_max: int


class _FieldSizes(dict[str, _Sizes]):
    """By the name that a field has in a sample."""

    def add(self, field: bytes, more: _Sizes) -> None:
        name = text_of(field).lower()
        if own := self.get(name):
            extremes = min(own.bytes_min, more.bytes_min), max(own.bytes_max, more.bytes_max)
            more = _Sizes(own.rows + more.rows, own.bytes + more.bytes, *extremes)
        self[name] = more

    def commonest_first(self) -> dict[str, dict[str, int]]:
        pairs = sorted(self.items(), key=lambda pair: (-pair[1].rows, pair[0]))
        return {name: sizes._asdict() for name, sizes in pairs}


def register(commands: Commands) -> None:
    parser = add_data_command(
        commands,
        "info",
        _run,
        help="describe a dataset and the state of its indexes",
        description="Describe a dataset from its indexes. No payload is read and nothing is "
        "changed. Shards without a current index are named, and left out of the counts.",
    )
    parser.add_argument("--json", action="store_true", help="print one object, with full lists")


def _run(arguments: argparse.Namespace) -> int:
    survey = Survey(inputs_of(arguments), arguments.version)
    facts = _gather(survey)
    facts |= _edited(survey, arguments.version)
    if facts["problems"] and facts["indexes"]["unreadable"] == facts["shards"]:
        raise CommandError("\n".join(abridged([x["error"] for x in facts["problems"]])))
    say(*([json.dumps(facts)] if arguments.json else _describe(facts)))
    return 0


def _gather(survey: Survey) -> dict[str, Any]:
    fields = _FieldSizes()
    queries: Counter[str] = Counter()
    skipped: Counter[str] = Counter()
    remarks: dict[str, list[dict[str, str]]] = {"warnings": [], "notices": []}
    older_count = 0
    for shard in survey.read_indexes(_field_sizes):
        for field, sizes in itertools.chain.from_iterable(shard.digests):
            fields.add(field, sizes)
        older_count += shard.summary is None
        summary = shard.summary or {}
        queries.update(fields_by_query(summary.get("meta_rules", ())).keys())
        skipped.update(summary.get("skipped", {}))
        for kind, found in remarks.items():
            found += [{"shard": shard.path, "text": text} for text in summary.get(kind, ())]

    sound = survey.sound()
    states = Counter(problem["state"] for problem in survey.problems)
    states["current"] = len(sound.shards.paths)
    return {
        "rows": sound.row_count,
        "shards": survey.shard_count,
        "bytes": sound.shard_bytes,
        "fields": fields.commonest_first(),
        "metadata": dict(queries),
        **remarks,
        "skipped": dict(skipped),
        "indexes": {state: states[state] for state in _STATES} | {"older_format": older_count},
        "problems": survey.problems,
        "key_index": key_index_state(survey),
    }


def _edited(survey: Survey, number: int | str | None) -> dict[str, Any]:
    """The facts that a version adds, or that its deletions and overlays change."""
    shard_set = survey.sound()
    is_version = number or survey.is_store
    tops = {} if is_version else versioned_folders(survey.inputs, shard_set.shards.paths)
    if not (is_version or tops):
        return {}
    from ultar_dataloader.versions import version_view

    if survey.is_store:
        from ultar_dataloader.store.stored_version import open_version

        opened = open_version(survey.inputs, number, fields=None, io="auto")
        view = version_view.with_own_edits(opened)
    elif is_version:
        view = open_view(survey.inputs, number, fields=None, io="auto", build=False)
    else:
        view = version_view.with_latest_edits(shard_set, tops)
    overlaid = zip(*(part.chunks() for part in view.parts[: view.base_index]), strict=True)
    facts: dict[str, Any] = {
        "rows": view.row_count,
        "version": view.base.version,
        "deleted": view.base.row_count - view.row_count,
        "overlaid": sum(
            int(functools.reduce(operator.or_, (x >= 0 for x in rows)).sum()) for rows in overlaid
        ),
    }
    if not view.is_plain:
        fields = _FieldSizes()
        for _, _, members in keys_and_members(view, range(view.row_count)):
            for field, size in members:
                fields.add(field, _Sizes(1, size, size, size))
        facts["fields"] = fields.commonest_first()
    return facts


def _field_sizes(listing: Listing) -> list[tuple[bytes, _Sizes]]:
    import numpy as np

    places = np.frombuffer(listing.member_fields, np.int64)
    sizes = np.frombuffer(listing.member_sizes, np.uint64)
    least = np.full(len(listing.fields), 2**64 - 1, np.uint64)
    most = np.zeros(len(listing.fields), np.uint64)
    np.minimum.at(least, places, sizes)
    np.maximum.at(most, places, sizes)
    columns = map(_Sizes, listing.field_counts, listing.field_bytes, least.tolist(), most.tolist())
    return [pair for pair in zip(listing.fields, columns, strict=True) if pair[1].rows]


def _describe(facts: dict[str, Any]) -> Iterator[str]:
    indexes, keys = facts["indexes"], facts["key_index"]
    current_count = indexes["current"]
    scope = f" in the {counted(current_count, 'shard')} with a current index"
    scope = scope if current_count < facts["shards"] else ""
    yield f"rows       {facts['rows']:,}{scope}"
    if "version" in facts:
        edits = f"{counted(facts['deleted'], 'row')} deleted, {facts['overlaid']:,} overlaid"
        yield f"version    {facts['version'] or 'uncommitted'}; {edits}"
    yield f"shards     {facts['shards']:,}"
    yield f"size       {size_text(facts['bytes'])}{scope}"

    states = ", ".join(f"{indexes[state]:,} {state}" for state in _STATES if indexes[state])
    older_count = indexes["older_format"]
    yield f"indexes    {states}" + (f"; {older_count:,} in an older format" if older_count else "")
    if keys["state"] == "current":
        segments = counted(keys["segments"], "segment")
        yield f"key index  current, {segments}, {size_text(keys['bytes'])}"
    else:
        yield f"key index  {keys['state']}: {keys['error']}"
    if queries := facts["metadata"]:
        yield "metadata   " + ", ".join(
            query if count == current_count else f"{query} (in {counted(count, 'shard')})"
            for query, count in queries.items()
        )
    if skipped := facts["skipped"]:
        yield "skipped    " + ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())

    if facts["fields"]:
        yield from ["", *_field_table(facts["fields"])]
    sections = {"problems": [problem["error"] for problem in facts["problems"]]}
    for kind in ("warnings", "notices"):
        sections[kind] = [f"{remark['shard']!r}: {remark['text']}" for remark in facts[kind]]
    for title, lines in sections.items():
        if lines:
            yield from ["", title, *(f"  {line}" for line in abridged(lines))]


def _field_table(fields: dict[str, dict[str, int]]) -> Iterator[str]:
    table = [["field", "rows", "total", "least", "mean", "most"]]
    for name, each in list(fields.items())[:_FIELDS_SHOWN_MAX]:
        mean = round(each["bytes"] / each["rows"])
        sizes = map(size_text, [each["bytes"], each["bytes_min"], mean, each["bytes_max"]])
        table.append([printable(name), f"{each['rows']:,}", *sizes])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *numbers in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
    if len(fields) > _FIELDS_SHOWN_MAX:
        yield f"and {len(fields) - _FIELDS_SHOWN_MAX:,} more, which --json lists"
