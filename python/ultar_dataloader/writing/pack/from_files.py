"""`pack` of files and archives: compare them with the shards, and write what those lack."""

import dataclasses
import os
from collections.abc import Iterator

from ultar_dataloader.errors import PackError
from ultar_dataloader.keys.spellings import composed
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.writing import names
from ultar_dataloader.writing.pack import findings
from ultar_dataloader.writing.pack.archives import Unpacker
from ultar_dataloader.writing.pack.findings import Findings
from ultar_dataloader.writing.pack.input_files import InputFile, ReadAhead, UnreadableError
from ultar_dataloader.writing.pack.labels import Labels
from ultar_dataloader.writing.pack.output import Output, PackedRow, Summary
from ultar_dataloader.writing.pack.samples import FileOptions, Samples, are_equal, gather
from ultar_dataloader.writing.series import Series
from ultar_dataloader.writing.tar import NewMember

_AHEAD_COUNT = 128


def pack_files(
    source: str, output: Output, *, options: FileOptions, zip_encoding: str | None, found: Findings
) -> Summary:
    ledger, settings = output.ledger, dataclasses.asdict(options)
    ledger.check(settings)
    unpacker = Unpacker(output.spool, zip_encoding=zip_encoding, found=found)
    try:
        samples, spoiled = gather(
            os.fsencode(source),
            out=output.work_folder,
            options=options,
            unpacker=unpacker,
            found=found,
        )
    except UnreadableError as error:
        raise PackError(f"cannot read {quoted(error.args[0])}; mend that") from error
    _take_out_packed(samples, spoiled, output, options, found)
    if found.has_differences:
        return output.summary(0)
    keys = sorted(samples.keys() - spoiled)

    labels = None
    if options.label_from_folder:
        labels = Labels(output.folder, keys, has_shards=bool(output.shards.paths))
    ledger.begin(settings)
    count = 0
    with progress("packing", len(keys)) as advance:
        for key in _read_ahead(keys, samples):
            if _add(output.series, key, samples[key], labels, found):
                count += 1
                for file in samples[key].values():
                    ledger.vouch_for(file)
            advance(1)
    ledger.save(output.series.finish())
    return output.summary(count, labels.classes if labels else ())


def _take_out_packed(
    samples: Samples, spoiled: set[bytes], output: Output, options: FileOptions, found: Findings
) -> None:
    """Leave only new samples, and report how the others differ from their rows."""
    # A copy may have its names in another normal form.
    spelled = {composed(key): key for key in samples if not key.isascii()}
    with progress("comparing", output.row_count) as advance:
        for shard_index in range(len(output.shards.paths)):
            for row in output.rows(shard_index):
                advance(1)
                key = row.key if row.key in samples else spelled.get(composed(row.key), row.key)
                for field, file in samples.pop(key, {}).items():
                    _compare(file, names.folded(field), row, output, found)
                for field in () if output.appends or key in spoiled else row.payloads:
                    if not (options.label_from_folder and field == b"cls"):
                        found.add(findings.VANISHED, key + b"." + field)
    for key in list(filter(output.is_deleted, samples)):
        del samples[key]
        found.add(findings.DELETED, key)


def _compare(
    file: InputFile, field: bytes, row: PackedRow, output: Output, found: Findings
) -> None:
    """It takes the field out of the row."""
    payload, ledger = row.payloads.pop(field, None), output.ledger
    try:
        if (
            payload
            and payload.size == file.size
            and (ledger.vouches_for(file) or are_equal(file.pieces(), payload.pieces()))
        ):
            ledger.vouch_for(file)
            return
        corrected = output.as_corrected(row.number).get(field)
        if corrected is None or not are_equal([corrected], file.pieces()):
            is_new = payload is None and corrected is None
            found.add(findings.LATE if is_new else findings.CHANGED, file.label)
    except UnreadableError as error:
        found.add(findings.UNREADABLE, error.args[0])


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
                cause = findings.OWN_LABEL if label else findings.NO_CLASS
                found.add_stray(cause, file.name, file.label)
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
