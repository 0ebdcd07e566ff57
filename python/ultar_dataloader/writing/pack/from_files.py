"""One run of `pack`: compare a source with a folder's shards, and write what those lack."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.util.atomic import held
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.views.view import View
from ultar_dataloader.writing import names
from ultar_dataloader.writing.members import NewMember, members_of
from ultar_dataloader.writing.pack import findings
from ultar_dataloader.writing.pack.archives import Unpacker
from ultar_dataloader.writing.pack.findings import Findings
from ultar_dataloader.writing.pack.input_files import InputFile, ReadAhead, UnreadableError
from ultar_dataloader.writing.pack.labels import Labels
from ultar_dataloader.writing.pack.ledger import Ledger, exclusive
from ultar_dataloader.writing.pack.packed_rows import packed_rows
from ultar_dataloader.writing.pack.samples import FileOptions, Samples, are_equal, gather
from ultar_dataloader.writing.series import Series, shards_in

_AHEAD_COUNT = 128


class Summary(NamedTuple):
    sample_count: int
    shard_count: int
    earlier_sample_count: int
    classes: list[str]


def pack_files(
    source: str,
    out: str,
    *,
    shard_size: int,
    options: FileOptions,
    zip_encoding: str | None,
    found: Findings,
) -> Summary:
    check_source(source, out)
    with opened(out, shard_size) as (series, shards, ledger), contextlib.ExitStack() as stack:
        settings = dataclasses.asdict(options)
        check_settings(ledger, settings, out)
        # /tmp is often small, or memory.
        spool = stack.enter_context(held(Path(series.folder)))
        os.unlink(spool.name)
        unpacker = Unpacker(spool, folder=out, zip_encoding=zip_encoding, found=found)
        try:
            samples, spoiled = gather(
                os.fsencode(source), out=out, options=options, unpacker=unpacker, found=found
            )
        except UnreadableError as error:
            raise PackError(f"cannot read {quoted(error.args[0])}; mend that") from error
        if shards:
            with progress("comparing", row_count_of(shards)) as advance:
                _take_out_packed(samples, spoiled, shards, ledger, options, found, advance)
        keys = sorted(samples.keys() - spoiled)

        labels = None
        if options.label_from_folder:
            labels = Labels(series.folder, keys, has_shards=shards is not None)
            labels.save()
        ledger.begin(settings)
        count = 0
        with progress("packing", len(keys)) as advance:
            for key in _read_ahead(keys, samples):
                if _add(series, key, samples[key], labels, found):
                    count += 1
                    for file in samples[key].values():
                        ledger.vouch_for(file)
                advance(1)
        series.finish()
        ledger.save(shards_in(series.folder))
    return Summary(count, len(series.paths), row_count_of(shards), labels.classes if labels else [])


def pack_version(view: View, *, source: str, version: int, out: str, shard_size: int) -> Summary:
    """Write a dataset's rows in their order. The folder's rows are those of a killed run."""
    if is_within(out, source):
        raise PackError(f"{out!r} would become part of {source!r}; choose a folder outside it")
    key_rule = view.base.key_rule(0)
    with opened(out, shard_size, key_rule) as (series, shards, ledger):
        settings = {"version": version, "identity": view.identity}
        done_count = row_count_of(shards)
        if shards and (ledger.settings != settings or not _is_unbroken(shards)):
            raise PackError(
                f"{out!r} has shards that are not the start of version {version}; choose a new "
                "folder"
            )
        ledger.begin(settings)
        count = view.row_count - done_count
        if count > 0:
            stream = stream_of_rows(view, range(done_count, view.row_count))
            with stream as rest, progress("packing", count) as advance:
                for sample in rest:
                    series.add(*members_of(sample, key_rule))
                    advance(1)
        series.finish()
    return Summary(max(count, 0), len(series.paths), done_count, [])


@contextlib.contextmanager
def opened(
    out: str, shard_size: int, key_rule: str = "first-dot"
) -> Iterator[tuple[Series, Shards | None, Ledger]]:
    series = Series(out, shard_size, key_rule=key_rule)
    with exclusive(series.folder):
        shards = shards_in(series.folder, key_rule)
        try:
            yield series, shards, Ledger(series.folder, shards)
        finally:
            series.discard()


def row_count_of(shards: Shards | None) -> int:
    return sum(shards.facts[1::3]) if shards else 0


def _is_unbroken(shards: Shards) -> bool:
    return all(path.endswith(b"/shard-%06d.tar" % i) for i, path in enumerate(shards.paths))


def is_within(path: str, folder: str) -> bool:
    return (os.path.realpath(path) + "/").startswith(os.path.realpath(folder).rstrip("/") + "/")


def check_source(source: str, out: str) -> None:
    if is_url(os.fsencode(source)):
        raise PackError("SRC is a URL, which only --version can read; download the files first")
    if not (os.path.isdir(source) or os.path.isfile(source)):
        raise PackError(f"{source!r} is no folder or archive; check the path")
    if is_within(source, out):
        raise PackError(f"{source!r} would be part of the dataset {out!r}; choose another OUT")


def check_settings(ledger: Ledger, settings: dict[str, Any], out: str) -> None:
    earlier = ledger.settings or settings
    if "version" in earlier:
        return
    given = earlier | settings
    if different := [x for x in given if (earlier.get(x) or None) != (settings.get(x) or None)]:
        options = " and ".join(
            f"{'with' if earlier.get(name) else 'without'} --{name.replace('_', '-')}"
            + (f" {earlier[name]!r}" if isinstance(earlier.get(name), str) else "")
            for name in different
        )
        raise PackError(f"{out!r} was packed {options}; do the same now, or choose a new folder")


def _take_out_packed(
    samples: Samples,
    spoiled: set[bytes],
    shards: Shards,
    ledger: Ledger,
    options: FileOptions,
    found: Findings,
    advance: Callable[[int], object],
) -> None:
    """Leave only new samples, and report how the others differ from their rows."""
    for key, payloads in packed_rows(shards):
        advance(1)
        for field, file in samples.pop(key, {}).items():
            payload = payloads.pop(names.folded(field), None)
            try:
                if payload is None:
                    found.add(findings.LATE, file.label)
                elif payload.size == file.size and (
                    ledger.vouches_for(file) or are_equal(file.pieces(), payload.pieces())
                ):
                    ledger.vouch_for(file)
                else:
                    found.add(findings.CHANGED, file.label)
            except UnreadableError as error:
                found.add(findings.UNREADABLE, error.args[0])
        for field in payloads:
            if key not in spoiled and not (options.label_from_folder and field == b"cls"):
                found.add(findings.VANISHED, key + b"." + field)


def _read_ahead(keys: list[bytes], samples: Samples) -> Iterator[bytes]:
    ahead = ReadAhead()
    for start in range(0, len(keys), _AHEAD_COUNT):
        following = keys[start + _AHEAD_COUNT : start + 2 * _AHEAD_COUNT]
        ahead.announce(file for key in following for file in samples[key].values())
        yield from keys[start : start + _AHEAD_COUNT]


def _add(
    series: Series,
    key: bytes,
    files: dict[bytes, InputFile],
    labels: Labels | None,
    found: Findings,
) -> bool:
    members: list[NewMember] = [
        (key + b"." + field, file.size, file.pieces()) for field, file in sorted(files.items())
    ]
    if labels:
        label = labels.label_of(key)
        if label is None or b"cls" in map(bytes.lower, files):
            for file in files.values():
                found.add(findings.OWN_LABEL if label else findings.NO_CLASS, file.label)
            return False
        if labels.is_nested(key):
            found.add(findings.NESTED, key)
        members.append((key + b".cls", len(label), (label,)))
    try:
        series.add(key, members)
    except UnreadableError as error:
        found.add(findings.UNREADABLE, error.args[0])
        return False
    return True
