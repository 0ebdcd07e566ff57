"""Copies tables into the user's cache as cells: bare members with an index, read like any shard."""

import contextlib
import json
import os
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

from ultar_dataloader import tables
from ultar_dataloader._arguments import Backend
from ultar_dataloader._atomic import write_atomically
from ultar_dataloader._cache import cache_folder, locked
from ultar_dataloader._core import Shards, encode_cells
from ultar_dataloader._hashing import short_hash
from ultar_dataloader._layer import Layer
from ultar_dataloader._origin import Origin
from ultar_dataloader.errors import TableError
from ultar_dataloader.remote.files import Files
from ultar_dataloader.remote.storage import Storage
from ultar_dataloader.remote.urls import is_url

_VERSION = 2
"""Of the copies, and of the way that values become bytes."""

_FOLDER_SUFFIXES = (b"parquet", b"arrow", b"feather", b"csv", b"tsv", b"jsonl")


class Options(NamedTuple):
    """As `Dataset.join` documents them."""

    on: str | None
    fields: tuple[str, ...] | None
    encoding: str | None
    separator: str | None
    skips_blanks: bool = False
    """Whether a blank cell of a CSV file is an absent field, and not an empty one."""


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


def layer_of_frame(frame: Any, options: Options, *, io: Backend) -> Layer:
    label = f"<{type(frame).__name__}>"
    return _layer_of({label: _convert(frame, label, options)}, io)


def layer_of_files(origin: Origin, options: Options, *, io: Backend) -> Layer | None:
    """Return the tables that `origin` names; None if it names shards."""
    if all(x.lower().endswith(b".tar") for x in origin.inputs) or (
        options.on is None and not any(tables.is_table_name(os.fsdecode(x)) for x in origin.inputs)
    ):
        return None
    paths = [path for each in origin.inputs for path in _table_paths(each, origin.storage)]
    return _layer_of(
        {os.fsdecode(x): _copies_of(x, Files(origin.storage), options) for x in paths}, io
    )


def _layer_of(copies: dict[str, list[_Copy]], io: Backend) -> Layer:
    labelled = [(label, copy) for label, pieces in copies.items() for copy in pieces]
    cells = [os.fsencode(copy.path) for _, copy in labelled]
    facts = array("Q", [fact for _, copy in labelled for fact in copy.facts[:3]])
    shards = Shards(cells, [path + b".utix" for path in cells], facts)
    layer = Layer(shards, fields=None, io=io, labels=[label for label, _ in labelled])
    layer.table_digest = sum(copy.facts[3] for _, copy in labelled) % 2**64
    return layer


def _table_paths(given: bytes, storage: Storage) -> list[bytes]:
    if not (given.endswith(b"/") or os.path.isdir(given)):
        # It is the indexer that knows the patterns. One that matches nothing stays as it is.
        return Origin([given], None, storage).run(mode="inspect", io="auto").shards.paths
    try:
        names = sorted(x for x in Files(storage).names(given) if not x.startswith((b".", b"_")))
    except OSError as error:
        raise TableError(f"{os.fsdecode(given)!r}: cannot be listed: {error.strerror}") from None
    kinds = [[x for x in names if x.lower().endswith(b"." + kind)] for kind in _FOLDER_SUFFIXES]
    found = [kind for kind in kinds if kind]
    if len(found) != 1:
        raise TableError(
            f"{os.fsdecode(given)!r}: the folder holds "
            f"{'tables of several kinds' if found else 'no table'}; give a file or a pattern"
        )
    return [os.path.join(given, name) for name in found[0]]


def _copies_of(path: bytes, files: Files, options: Options) -> list[_Copy]:
    """One rank converts a file, and notes its copies under the file's place and version."""
    label = os.fsdecode(path)
    try:
        stamp = files.stamp(path)
        name = short_hash(ascii((_VERSION, stamp, options)).encode())
        note = os.path.join(os.fsdecode(cache_folder(b"tables")), f"{name}.json")
        if (copies := _read_note(note)) is not None:
            return copies
        with locked(cache_folder(b"tables")):
            if (copies := _read_note(note)) is not None:
                return copies
            with files.open(path) as file:
                copies = _convert(file, label, options)
            if files.stamp(path) != stamp:
                raise TableError(f"{label!r}: it changed while it was being read; join again")
            _store([(note, json.dumps(copies).encode())])
            return copies
    except OSError as error:
        remedy = "" if is_url(path) else "; check the path"
        raise TableError(f"{label!r}: cannot be opened: {error.strerror}{remedy}") from None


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
        skips_blanks=options.skips_blanks,
    ):
        seen.update(piece.fields)
        columns = dict(zip(piece.fields, piece.columns, strict=True))
        cells, index, facts = encode_cells(piece.keys, columns)
        copies.append(_Copy(short_hash(index, cells), facts, len(index)))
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
