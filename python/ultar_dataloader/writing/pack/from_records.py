"""`pack --records`: a sample of each record of some tables."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ultar_dataloader.errors import PackError, SampleError
from ultar_dataloader.tables import TablePiece, read_table
from ultar_dataloader.tables.request import field_name
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import listed, quoted, text_of
from ultar_dataloader.views.columns import Column
from ultar_dataloader.writing import names
from ultar_dataloader.writing.members import members_of
from ultar_dataloader.writing.pack import findings
from ultar_dataloader.writing.pack.findings import Findings
from ultar_dataloader.writing.pack.input_files import InputFile, file_of, files_below
from ultar_dataloader.writing.pack.ledger import Settings
from ultar_dataloader.writing.pack.output import Output, Summary
from ultar_dataloader.writing.pack.record_keys import KnownKey, RecordKeys, digest_of, record_keys
from ultar_dataloader.writing.tar import NewMember

_Cells = dict[str, str | bytes | None]


class _Record(NamedTuple):
    place: str
    key: bytes
    members: list[NewMember]


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    key_column: str | None
    dots_in_keys: bool
    encoding: str | None
    separator: str | None
    columns: frozenset[str] | None
    """As fields are named. None stands for all."""


def pack_records(
    source: str, output: Output, *, options: RecordOptions, found: Findings
) -> Summary:
    ledger = output.ledger
    settings: Settings = {"records": True, "key_column": options.key_column}
    settings["dots_in_keys"] = options.dots_in_keys
    if options.columns:
        settings["columns"] = ",".join(sorted(options.columns))
    ledger.check(settings)
    files = _tables(os.fsencode(source), output.work_folder, found)
    settled_count = ledger.settled_shard_count(files)
    new = [file for file in files if not (settled_count and ledger.vouches_for(file))]
    count, has_others = 0, False
    is_compared = len(output.shards.paths) > settled_count
    with record_keys(output.spool.name) as keys:
        if new or is_compared:
            _recall(keys, output, settled_count, found, has_own_keys=not options.key_column)
        if is_compared:
            with progress("comparing", None) as advance:
                new = [
                    x for x in new if _compare(_records(x, options), keys, output, found, advance)
                ]
            for key in keys.unclaimed():
                if has_others := output.appends:
                    break
                found.add(findings.VANISHED, key)
            if found.has_differences:
                return output.summary(0)
        for file in new:
            _require_columns(file, options)
        ledger.begin(settings)
        with progress("packing", None) as advance:
            for record in (record for file in new for record in _records(file, options)):
                advance(1)
                if is_compared and (known := keys.find(record.key)) and known.digest:
                    continue
                # Keys of our own making cannot repeat.
                if options.key_column and not is_compared:
                    _claim(keys, record)
                if output.is_deleted(record.key):
                    found.add(findings.DELETED, record.place.encode(errors="backslashreplace"))
                else:
                    output.series.add(record.key, record.members)
                    count += 1
    shards = output.series.finish()
    is_clean = not (found.has_failures or has_others)
    ledger.save(shards if is_clean and all(map(ledger.vouch_for, files)) else None)
    return output.summary(count)


def _tables(source: bytes, out: str, found: Findings) -> list[InputFile]:
    if not os.path.isdir(source):
        return [file_of(os.path.basename(source), source, os.stat(source))]
    files = sorted(files_below(source, out=out, found=found, unreadable=[]))
    chosen = findings.record_tables(x.name for x in files)
    tables = [x for x in files if x.name in chosen]
    for file in sorted(set(files).difference(tables)):
        found.add_stray(findings.NO_RECORDS, file.name, file.label)
    return tables


def _recall(
    keys: RecordKeys, output: Output, settled_count: int, found: Findings, *, has_own_keys: bool
) -> None:
    """The rows after the settled shards are of a killed run, or of files that may have changed."""
    with progress("comparing", len(output.shards.paths), "shards") as advance:
        for i, path in enumerate(output.shards.paths):
            if i >= settled_count:
                for number, key, payloads in output.rows(i):
                    fields = ((x, b"".join(payload.pieces())) for x, payload in payloads.items())
                    if (
                        keys.add(key, KnownKey(None, digest_of(fields), number))
                        and not output.appends
                    ):
                        found.add(findings.VANISHED, key)
            elif not has_own_keys:
                for row in output.rows(i):
                    keys.add(row.key, KnownKey(quoted(path)))
            advance(1)


def _compare(
    records: Iterable[_Record],
    keys: RecordKeys,
    output: Output,
    found: Findings,
    advance: Callable[[int], object],
) -> bool:
    """Report those that differ from their rows, and return whether some have none."""
    has_new = False
    for record in records:
        advance(1)
        if not (known := _claim(keys, record)):
            has_new = True
            continue
        assert known.number is not None
        cells = {name[len(record.key) + 1 :]: b"".join(x) for name, _, x in record.members}
        if known.digest == digest_of(cells.items()):
            continue
        corrected = output.as_corrected(known.number)
        packed = corrected and output.as_packed(known.number)
        is_held = all(x in (packed.get(name), corrected.get(name)) for name, x in cells.items())
        if not (is_held and packed.keys() <= cells.keys()):
            found.add(findings.CHANGED, record.place.encode(errors="backslashreplace"))
    return has_new


def _claim(keys: RecordKeys, record: _Record) -> KnownKey | None:
    """Return the packed row with its key, if there is one."""
    earlier = keys.add(record.key, KnownKey(record.place))
    if earlier and earlier.place:
        raise PackError(
            f"{record.place}: the key {quoted(record.key)} is repeated from {earlier.place}; "
            "remove one, or pack into a new folder without --key-column"
        )
    return earlier


def _records(file: InputFile, options: RecordOptions) -> Iterator[_Record]:
    """Without a key column, the key is the file's name and a number."""
    label, start, count = quoted(file.path), text_of(file.name), 0
    column = options.key_column and field_name(options.key_column)
    for piece in _pieces(file, options):
        rows = zip(*map(_cells, [piece.keys, *piece.columns]), strict=True)
        for i, (cell, *cells) in enumerate(rows):
            record: _Cells = dict(zip(piece.fields, cells, strict=True))
            if column is None:
                record["__key__"] = f"{start}/{count:09d}"
            else:
                key = text_of(cell or b"")
                if not options.columns or column in options.columns:
                    record[column] = cell
                record["__key__"] = key.replace(".", "_") if options.dots_in_keys else key
            count += 1
            place = f"line {piece.lines[i]}" if piece.lines else f"row {count}"
            yield _checked(record, f"{label}: {place}")


def _require_columns(file: InputFile, options: RecordOptions) -> None:
    """A misspelt name must not pass for a column that some records lack."""
    lacking, has_rows = set(options.columns or ()) - {field_name(options.key_column or "")}, False
    for piece in _pieces(file, options) if lacking else ():
        has_rows |= len(piece.keys) > 0
        if not (lacking := lacking.difference(piece.fields)):
            return
    if has_rows:
        raise PackError(
            f"{quoted(file.path)} has no column {listed(sorted(lacking))}; check --columns"
        )


def _pieces(file: InputFile, options: RecordOptions) -> Iterator[TablePiece]:
    try:
        with open(file.path, "rb") as source:
            yield from read_table(
                source,
                on=options.key_column,
                on_option="--key-column",
                fields=options.columns,
                label=os.fsdecode(file.path),
                encoding=options.encoding,
                separator=options.separator,
            )
            if os.fstat(source.fileno()).st_mtime_ns != file.stamp[0]:
                raise OSError(0, "it changed while it was read")
    except OSError as error:
        raise PackError(f"cannot read {quoted(file.path)}: {error.strerror}; mend that") from error


def _cells(column: Column) -> Iterator[bytes | None]:
    data, offsets = bytes(column.data), column.offsets
    bounds = zip(offsets, offsets[1:], column.present, strict=False)
    return (data[start:end] if is_present else None for start, end, is_present in bounds)


def _checked(cells: _Cells, place: str) -> _Record:
    try:
        key, members = members_of(cells, is_copy=True)
    except SampleError as error:
        has_dot = "." in str(cells["__key__"]).rpartition("/")[2]
        advice = ". --dots-in-keys writes each dot as _" if has_dot else ""
        raise PackError(f"{place}: {error}{advice}") from None
    if names.leads_outside(key):
        raise PackError(f"{place}: tar refuses the key {quoted(key)}; take the '..' out of it")
    return _Record(place, key, members)
