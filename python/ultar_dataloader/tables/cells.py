"""Copies tables into the user's cache as cells: bare members with an index, read like any shard."""

import bisect
import contextlib
import json
import os
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core import RunOptions, Shards, encode_cells
from ultar_dataloader.errors import TableError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import Location, locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.tables.formats import is_table_name
from ultar_dataloader.tables.pieces import column_of_texts
from ultar_dataloader.tables.reader import read_table
from ultar_dataloader.tables.request import field_name
from ultar_dataloader.util.arguments import Backend
from ultar_dataloader.util.atomic import write_atomically
from ultar_dataloader.util.cache import cache_folder, computed_once
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.shard_names import may_name_shard
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.views.fields import meanings_of

_VERSION = 3
"""Of the copies, and of the way that values become bytes."""

_FOLDER_SUFFIXES = (b"parquet", b"arrow", b"feather", b"csv", b"tsv", b"jsonl")


class TableOptions(NamedTuple):
    """As `Dataset.join` documents them."""

    on: str | None
    fields: tuple[str, ...] | None
    encoding: str | None
    separator: str | None
    skips_blanks: bool = False
    """Whether a blank cell of a CSV file is an absent field, and not an empty one."""
    is_joined: bool = True
    first_row: int | None = None
    """If the table has no key column: the number that becomes the key of its first row."""


class _Copy(NamedTuple):
    """Of one piece of a table. Its name is a hash of its content."""

    name: str
    facts: list[int]
    index_bytes: int
    columns: Sequence[str] = ()
    """Those that were read, even if all their cells are null."""

    @property
    def path(self) -> str:
        return os.path.join(os.fsdecode(cache_folder(b"tables")), f"{self.name}.cells")

    def exists(self) -> bool:
        try:
            sizes = [os.path.getsize(self.path + suffix) for suffix in ("", ".utix")]
        except OSError:
            return False
        return sizes == [self.facts[0], self.index_bytes]


def shard_set_of_frame(frame: Any, options: TableOptions, *, io: Backend) -> ShardSet:
    label = f"<{type(frame).__name__}>"
    return _shard_set_of({label: _convert(frame, label, options)}, options, io)


def shard_set_of_files(inputs: Inputs, options: TableOptions, *, io: Backend) -> ShardSet | None:
    """Return the tables that `inputs` names; None if it names shards."""
    if all(map(may_name_shard, inputs.paths)) or (
        options.on is None and not any(is_table_name(os.fsdecode(x)) for x in inputs.paths)
    ):
        return None
    return shard_set_of_tables(inputs, options, io=io)


def shard_set_of_tables(inputs: Inputs, options: TableOptions, *, io: Backend) -> ShardSet:
    paths = [path for each in inputs.paths for path in _table_paths(each, inputs.storage)]
    copies = {}
    for path in dict.fromkeys(paths):
        copies[os.fsdecode(path)] = own = _copies_of(locate(path, inputs.storage), options)
        if options.first_row is not None:
            options = options._replace(first_row=options.first_row + sum(x.facts[1] for x in own))
    return _shard_set_of(copies, options, io)


def _shard_set_of(copies: dict[str, list[_Copy]], options: TableOptions, io: Backend) -> ShardSet:
    labelled = [(label, copy) for label, pieces in copies.items() for copy in pieces]
    columns = {(options.on or "key").lower(), *(x for _, copy in labelled for x in copy.columns)}
    for text in options.fields or ():
        if labelled and columns.isdisjoint(meanings_of(text)):
            cause = f"it has no column {text!r}"
            raise TableError._about(labelled[0][0], cause, "leave it out of fields=")
    cells = [os.fsencode(copy.path) for _, copy in labelled]
    facts = array("Q", [fact for _, copy in labelled for fact in copy.facts[:3]])
    shards = Shards(cells, [path + b".utix" for path in cells], facts)
    shard_set = ShardSet(shards, fields=None, io=io, labels=[label for label, _ in labelled])
    shard_set.table_digest = sum(copy.facts[3] for _, copy in labelled) % 2**64
    shard_set.key_column = options.on and field_name(options.on)
    return shard_set


def _table_paths(given: bytes, storage: Storage) -> list[bytes]:
    if not (given.endswith(b"/") or os.path.isdir(given)):
        # It is the indexer that knows the patterns. One that matches nothing stays as it is.
        return Inputs([given], None, storage).run(RunOptions()).shards.paths
    try:
        names = sorted(os.fsencode(x) for x in locate(given, storage).names() if x[0] not in "._")
    except OSError as error:
        cause = f"cannot be listed: {error.strerror}"
        raise TableError._about(os.fsdecode(given), cause, "") from None
    kinds = [[x for x in names if x.lower().endswith(b"." + kind)] for kind in _FOLDER_SUFFIXES]
    found = [kind for kind in kinds if kind]
    if len(found) != 1:
        cause = f"the folder holds {'tables of several kinds' if found else 'no table'}"
        raise TableError._about(os.fsdecode(given), cause, "give a file or a pattern")
    return [os.path.join(given, name) for name in found[0]]


def _copies_of(table: Location, options: TableOptions) -> list[_Copy]:
    """One rank converts a file, and notes its copies under the file's place and version."""
    label = str(table)

    def convert() -> bytes:
        with table.fetched() as file:
            copies = _convert(file, label, options)
        if table.stamp() != stamp:
            raise TableError._about(label, "it changed while it was being read", "try again")
        return json.dumps(copies).encode()

    try:
        stamp = table.stamp()
        return computed_once(b"table-notes", (_VERSION, stamp, options), convert, _noted_copies)
    except OSError as error:
        remedy = "" if table.is_remote else "check the path"
        raise TableError._about(label, f"cannot be opened: {error.strerror}", remedy) from None


def _noted_copies(note: bytes) -> list[_Copy]:
    with contextlib.suppress(TypeError):
        copies = [_Copy(*item) for item in json.loads(note)]
        if all(copy.exists() for copy in copies):
            return copies
    raise ValueError("a table's copy was removed from the cache; try again")


def _convert(source: Any, label: str, options: TableOptions) -> list[_Copy]:
    copies, number = [], options.first_row
    for piece in read_table(
        source,
        on=(options.on or "key") if number is None else None,
        on_option="on=" if options.is_joined else "key=",
        fields=None
        if options.fields is None
        else {y for x in options.fields for y in meanings_of(x)},
        label=label,
        encoding=options.encoding,
        separator=options.separator,
        skips_blanks=options.skips_blanks,
    ):
        if (offset := piece.keys.data.find(0)) >= 0:
            key = piece.keys[bisect.bisect_right(piece.keys.offsets, offset) - 1] or b""
            cause = f"the key {quoted(key)} has a zero byte, which no name can hold"
            raise TableError._about(label, cause, "mend or remove that row")
        columns = dict(zip(piece.fields, piece.columns, strict=True))
        keys = piece.keys
        if number is not None:
            keys = column_of_texts(list(map(str, range(number, number := number + len(keys)))))
        cells, index, facts = encode_cells(keys, columns)
        copies.append(_Copy(short_hash(index, cells), facts, len(index), piece.fields))
        if not copies[-1].exists():
            _store([(copies[-1].path, cells), (copies[-1].path + ".utix", index)])
    return copies


def _store(files: Iterable[tuple[str, bytes | bytearray]]) -> None:
    for path, content in files:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise TableError._about(
                path,
                f"a table's copy cannot be written: {error.strerror}",
                "make room, or set XDG_CACHE_HOME to a folder that you can write to",
            ) from None
