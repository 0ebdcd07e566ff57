"""Copies tables into the user's cache as cells: bare members with an index, read like any shard."""

import contextlib
import hashlib
import json
import os
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

from ultar_dataloader import tables
from ultar_dataloader._arguments import Backend, path_list
from ultar_dataloader._atomic import write_atomically
from ultar_dataloader._cache import cache_folder, locked
from ultar_dataloader._core import IndexerRun, Shards, encode_cells
from ultar_dataloader._layer import Layer
from ultar_dataloader.errors import TableError

_VERSION = 1
"""Of the copies, and of the way that values become bytes."""

_FOLDER_SUFFIXES = (b"parquet", b"arrow", b"feather", b"csv", b"tsv", b"jsonl")


class Options(NamedTuple):
    """As `Dataset.join` documents them."""

    on: str | None
    fields: tuple[str, ...] | None
    encoding: str | None
    separator: str | None


class _Copy(NamedTuple):
    """Of one piece of a table. Its name is a hash of its content."""

    name: str
    facts: list[int]
    index_bytes: int

    @property
    def path(self) -> str:
        return os.path.join(os.fsdecode(cache_folder(b"tables")), f"{self.name}.cells")

    def exists(self) -> bool:
        try:
            sizes = [os.path.getsize(self.path + suffix) for suffix in ("", ".utix")]
        except OSError:
            return False
        return sizes == [self.facts[0], self.index_bytes]


def layer_of(given: Any, options: Options, *, io: Backend) -> Layer | None:
    """Return the tables that `given` is or names; None if it names shards."""
    if tables.is_in_memory(given):
        label = f"<{type(given).__name__}>"
        copies = {label: _convert(given, label, options)}
    elif paths := _table_paths(path_list(given), options, io=io):
        copies = {path: _copies_of(path, options) for path in paths}
    else:
        return None
    labelled = [(label, copy) for label, pieces in copies.items() for copy in pieces]
    cells = [os.fsencode(copy.path) for _, copy in labelled]
    facts = array("Q", [fact for _, copy in labelled for fact in copy.facts])
    shards = Shards(cells, [path + b".utix" for path in cells], facts)
    return Layer(shards, fields=None, io=io, labels=[label for label, _ in labelled])


def _table_paths(inputs: list[bytes], options: Options, *, io: str) -> list[str]:
    if all(x.lower().endswith(b".tar") for x in inputs) or (
        options.on is None and not any(tables.is_table_name(os.fsdecode(x)) for x in inputs)
    ):
        return []
    paths = []
    for each in inputs:
        if os.path.isdir(each):
            paths += _tables_in(each)
        else:
            # It is the indexer that knows the patterns. One that matches nothing stays as it is.
            paths += IndexerRun([each], mode="inspect", io=io).shards.paths
    return list(map(os.fsdecode, paths))


def _tables_in(folder: bytes) -> list[bytes]:
    names = sorted(name for name in os.listdir(folder) if not name.startswith((b".", b"_")))
    kinds = [[x for x in names if x.lower().endswith(b"." + kind)] for kind in _FOLDER_SUFFIXES]
    found = [kind for kind in kinds if kind]
    if len(found) != 1:
        raise TableError(
            f"{os.fsdecode(folder)!r}: the folder holds "
            f"{'tables of several kinds' if found else 'no table'}; give a file or a pattern"
        )
    return [os.path.join(folder, name) for name in found[0]]


def _copies_of(path: str, options: Options) -> list[_Copy]:
    """One rank converts a file, and notes its copies under the file's place and times."""
    try:
        file = open(path, "rb")  # noqa: SIM115 - only the opening's errors are to be caught
    except OSError as error:
        raise TableError(f"{path!r}: cannot be opened: {error.strerror}; check the path") from None
    with file:
        stamp = _stamp(file.fileno())
        source = (_VERSION, os.path.abspath(path), stamp, options)
        name = hashlib.sha256(ascii(source).encode()).hexdigest()[:32]
        note = os.path.join(os.fsdecode(cache_folder(b"tables")), f"{name}.json")
        if (copies := _read_note(note)) is not None:
            return copies
        with locked(cache_folder(b"tables")):
            if (copies := _read_note(note)) is not None:
                return copies
            copies = _convert(file, path, options)
            if _stamp(file.fileno()) != stamp:
                raise TableError(f"{path!r}: it changed while it was being read; join again")
            _store([(note, json.dumps(copies).encode())])
            return copies


def _stamp(descriptor: int) -> tuple[int, ...]:
    stat = os.fstat(descriptor)
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _read_note(path: str) -> list[_Copy] | None:
    with contextlib.suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
        copies = [_Copy(*item) for item in json.load(file)]
        if all(copy.exists() for copy in copies):
            return copies
    return None


def _convert(source: Any, label: str, options: Options) -> list[_Copy]:
    copies = []
    seen = {(options.on or "key").lower()}
    for piece in tables.read_table(
        source,
        on=options.on or "key",
        fields=None if options.fields is None else {name.lower() for name in options.fields},
        label=label,
        encoding=options.encoding,
        separator=options.separator,
    ):
        seen.update(piece.fields)
        columns = dict(zip(piece.fields, piece.columns, strict=True))
        cells, index, facts = encode_cells(piece.keys, columns)
        hasher = hashlib.sha256(index)
        hasher.update(cells)
        copies.append(_Copy(hasher.hexdigest()[:32], facts, len(index)))
        if not copies[-1].exists():
            _store([(copies[-1].path, cells), (copies[-1].path + ".utix", index)])
    for name in options.fields or ():
        if copies and not {name.lower(), name.lower().removeprefix(".")} & seen:
            raise TableError(f"{label!r}: it has no column {name!r}; leave it out of fields=")
    return copies


def _store(files: Iterable[tuple[str, bytes | bytearray]]) -> None:
    for path, content in files:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise TableError(
                f"{path!r}: a table's copy cannot be written: {error.strerror}; make room, or "
                "set XDG_CACHE_HOME to a folder that you can write to"
            ) from None
