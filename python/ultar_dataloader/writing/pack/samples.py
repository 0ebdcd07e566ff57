"""Finds the files of a source, and gathers them by key."""

import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ultar_dataloader.errors import PackError
from ultar_dataloader.keys.spellings import composed
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.writing import names
from ultar_dataloader.writing.pack import archives, findings
from ultar_dataloader.writing.pack.archives import Unpacker
from ultar_dataloader.writing.pack.edited_shards import EditedShards
from ultar_dataloader.writing.pack.findings import Cause, Findings
from ultar_dataloader.writing.pack.input_files import InputFile, file_of, files_below

Samples = dict[bytes, dict[bytes, InputFile]]
"""Files by key, and then by field as it is spelled."""

_RECORDS = re.compile(rb"(?i)(^|\.)(jsonl|ndjson|parquet|arrow|json(?=\.\w+$))(\.(gz|zst))?$")
_FOREIGN_ARCHIVES = {b"7z", b"rar", b"tar.lz4", b"tar.lz", b"tar.lzma", b"tar.Z"}


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The options that decide what a file is in the shards, so that all runs must agree on them."""

    label_from_folder: bool = False
    by_archive: bool = False
    keep_archives: bool = False
    dots_in_keys: bool = False


def gather(
    source: bytes,
    *,
    out: str,
    options: FileOptions,
    unpacker: Unpacker,
    found: Findings,
) -> tuple[Samples, set[bytes]]:
    """Return the samples, and the keys of those among them that must not be packed."""
    samples: Samples = {}
    unreadable: list[bytes] = []
    for file in _files(source, out, options, unpacker, found, unreadable):
        name = _respelled(file.name, options)
        if fault := names.fault_of(name):
            found.add(Cause(f"not packed: {fault}; rename it", is_failure=True), file.label)
            continue
        key, field = names.split(name)
        if not field:
            found.add_stray(findings.NO_FIELD, name, file.label)
            continue
        if b"." in field:
            found.add(findings.DOTS, file.label)
        if (first := samples.setdefault(key, {}).setdefault(field, file)) is not file:
            _require_twins(first, file)
            found.add(findings.TWIN, file.label)

    _unite_spellings(samples)
    # Packing the rest of a sample now would shut its missing member out for good.
    spoiled = {names.split(_respelled(name, options))[0] for name in unreadable}
    for key, fields in samples.items():
        # Beside a recording or a video, such a file is one sample's annotation.
        if _FOREIGN_ARCHIVES.issuperset(fields) and not options.keep_archives:
            spoiled.add(key)
            for file in fields.values():
                found.add(findings.NOT_UNPACKED, file.label)
        if all(_RECORDS.search(field) for field in fields):
            for file in fields.values():
                found.add(findings.RECORDS, file.label)
        if len(fields) > 1 and len(set(map(names.folded, fields))) < len(fields):
            spoiled.add(key)
            for file in fields.values():
                found.add(findings.CASE_CLASH, file.label)
    return samples, spoiled


def are_equal(first: Iterable[bytes], second: Iterable[bytes]) -> bool:
    """Compare two contents, wherever their pieces are cut."""
    rest, others = b"", iter(second)
    for piece in first:
        while len(rest) < len(piece) and (more := next(others, b"")):
            rest += more
        if not rest.startswith(piece):
            return False
        rest = rest[len(piece) :]
    return not rest and not next(others, b"")


def _files(
    source: bytes,
    out: str,
    options: FileOptions,
    unpacker: Unpacker,
    found: Findings,
    unreadable: list[bytes],
) -> Iterator[InputFile]:
    status = os.stat(source)
    is_folder = stat.S_ISDIR(status.st_mode)
    files = [file_of(os.path.basename(source), source, status)]
    if is_folder:
        files = list(files_below(source, out=out, found=found, unreadable=unreadable))
    edited, unpack = EditedShards(file.path for file in files), unpacker.unpack
    for file in files:
        suffix = archives.SUFFIX.search(file.name)
        if is_folder and (options.keep_archives or not suffix):
            if suffix and file.path in edited:
                found.add(findings.VERSIONED, file.path)
            else:
                yield file
            continue
        own_folder = file.name[: suffix.start() if suffix else None] + b"/"
        prefix = own_folder if options.by_archive else file.name[: file.name.rfind(b"/") + 1]
        members = unpacker.unpack(
            file, prefix, edited.members(file.path) if file.path in edited else None
        )
        yield from members if options.keep_archives else _with_inner_tars_opened(members, unpack)


def _with_inner_tars_opened(
    members: list[InputFile], unpack: Callable[[InputFile, bytes], list[InputFile]]
) -> Iterator[InputFile]:
    """Each becomes a folder. One that shares its key with another file is a sample's field."""
    counts = Counter(names.split(member.name)[0] for member in members)
    for member in members:
        suffix = archives.SUFFIX.search(member.name)
        if suffix and suffix[1].lower() != b"zip" and counts[names.split(member.name)[0]] == 1:
            yield from unpack(member, member.name[: suffix.start()] + b"/")
        else:
            yield member


def _respelled(name: bytes, options: FileOptions) -> bytes:
    if not options.dots_in_keys:
        return name
    folder, slash, base = name.rpartition(b"/")
    return folder + slash + base.replace(b".", b"_", max(0, base.count(b".") - 1))


def _unite_spellings(samples: Samples) -> None:
    """A picture from macOS and its caption from elsewhere have their key in two normal forms."""
    firsts: dict[bytes, bytes] = {}
    for key in sorted(key for key in samples if not key.isascii()):
        first = firsts.setdefault(composed(key), key)
        if samples[first].keys().isdisjoint(samples[key]):
            samples[first] |= samples.pop(key)


def _require_twins(first: InputFile, second: InputFile) -> None:
    if first.size != second.size or not are_equal(first.pieces(), second.pieces()):
        way_out = "rename one"
        if first.path != second.path and max(first.spool, second.spool) >= 0:
            way_out = "--by-archive gives each archive's files a folder of their own"
        raise PackError(
            f"{quoted(first.label)} and {quoted(second.label)} differ, but would have "
            f"one name; nothing was packed: {way_out}"
        )
