"""The sources of `tokenize`: each is one table, or some rows of a dataset, and gives documents."""

import contextlib
import fnmatch
import glob
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ultar_dataloader._core import expand_braces
from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.location import Location, Stat, locate
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import local_path
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.tables.formats import SUFFIXES
from ultar_dataloader.util.arguments import Paths, path_list
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.walk import walk
from ultar_dataloader.util.wording import listed
from ultar_dataloader.views.runs import Runs
from ultar_dataloader.views.view import View
from ultar_dataloader.writing.derive.units import alone, paths_of, portable
from ultar_dataloader.writing.pack import findings
from ultar_dataloader.writing.tokenize.documents import Documents, table_documents

Advance = Callable[[int], object]

_REQUEST_BYTES = 4 << 20
_SELECTED_ROW_COUNT = 2**16
"""Makes one source, where a dataset's rows are not in the order of its shards."""

_SAMPLE_COUNT = 256
_SUFFIX = re.compile(f"(?i)({'|'.join(map(re.escape, SUFFIXES))})$")
_WILDCARD = re.compile(rb"[*?{]")


class TableSource(NamedTuple):
    name: str
    """Its shards' names start with it."""
    stamp: str
    """While it stays the same, so do the documents."""
    size: int
    location: Location

    @property
    def label(self) -> str:
        return repr(str(self.location))

    def portable(self) -> "TableSource":
        return self

    def read(self, column: str, key: str | None, advance: Advance) -> Iterator[Documents]:
        start, offset = self.name.encode(errors="backslashreplace"), 0
        with _reading(self.location), self.location.open() as raw:
            is_remote = self.location.is_remote
            file = io.BufferedReader(raw, _REQUEST_BYTES) if is_remote else raw  # type: ignore[type-var]
            count = 0
            for piece in table_documents(file, str(self.location), column=column, key=key):
                numbers = range(count, count := count + len(piece.texts))
                if key is None:
                    piece = piece._replace(keys=[b"%b/%d" % (start, i) for i in numbers])
                yield piece
                advance(step := max(0, file.tell() - offset))
                offset += step
            if _stamp_of(self.location.stat()) != self.stamp:
                raise OSError(0, "it changed while it was read")


class RowSource(NamedTuple):
    name: str
    stamp: str
    size: int
    view: View
    start: int
    """The first of its rows in the view."""
    first_number: int
    """The same, in the user's dataset."""

    @property
    def label(self) -> str:
        return f"the dataset's rows from {self.first_number}"

    def portable(self) -> "RowSource":
        view = alone(self.view, np.arange(self.start, self.start + self.size))
        return self._replace(view=portable(view), start=0)

    def read(self, column: str, key: str | None, advance: Advance) -> Iterator[Documents]:
        number = self.first_number
        with stream_of_rows(self.view, range(self.start, self.start + self.size)) as stream:
            rows = iter(stream)
            while samples := list(itertools.islice(rows, _SAMPLE_COUNT)):
                texts = [x.get(column, x.get(column.lower())) for x in samples]
                if None in texts:
                    sample = samples[texts.index(None)]
                    raise PackError(
                        f"{sample['__url__']!r}: {sample['__key__']!r} has no field {column!r}, "
                        f"but {listed(x for x in sample if not x.startswith('__'))}; name the "
                        "field with column=, or leave out such rows with having()"
                    )
                keys = [x["__key__"].encode(errors="surrogateescape") for x in samples]
                numbers = range(number, number := number + len(samples))
                yield Documents(keys, texts, numbers, "the dataset's row")
                advance(len(samples))


Source = TableSource | RowSource


def of_view(view: View) -> Sequence[Source]:
    """Their names keep the order of the rows."""
    facts: list[object] = [view.identity, view.payload_identities]
    for shard_set, _ in view.parts:
        facts += [sorted(shard_set.fields or ()), shard_set.renames]
        # An identity does not cover all of a payload. The shards of a store never change.
        if (inputs := shard_set.inputs) and not shard_set.packs:
            paths = paths_of(shard_set, inputs.storage)
            facts += [locate(path, inputs.storage).stat(pinned=True) for path in paths]
    stamp = short_hash(ascii(facts).encode())
    if isinstance(view.base_rows, Runs | None):
        starts = view.shard_starts().tolist()
    else:
        starts = [*range(0, view.row_count, _SELECTED_ROW_COUNT), view.row_count]
    return [
        RowSource(f"{i:07d}", stamp, stop - start, view, start, start)
        for i, (start, stop) in enumerate(itertools.pairwise(starts))
        if start < stop
    ]


def of_paths(paths: Paths, storage: Storage, *, out: Location) -> Sequence[Source]:
    """Each is named by its path below the folder that all the given ones share."""
    folders, files = [], []
    for given in path_list(paths):
        location = locate(storage.admit(local_path(given)), storage)
        with _reading(location):
            folder, found = _files_of(location, out)
        folders.append(folder.absolute().path.rstrip(b"/").split(b"/"))
        files += found
    depth = len(os.path.commonprefix(folders))  # noqa: RUF071 (These are lists of names.)
    sources: dict[str, TableSource] = {}
    for location, stat in files:
        parts = os.fsdecode(location.absolute().path).split("/")[depth:]
        # Readers pass over hidden names.
        name = "/".join(re.sub(r"^\.", "_", x) for x in parts if x)
        source = TableSource(_SUFFIX.sub("", name), _stamp_of(stat), stat.size, location)
        if (other := sources.setdefault(source.name, source)) is not source:
            raise PackError(
                f"{other.label} and {source.label} would both become {source.name!r}; give each "
                "file once, or rename one"
            )
    return [sources[name] for name in sorted(sources)]


def _files_of(given: Location, out: Location) -> tuple[Location, list[tuple[Location, Stat]]]:
    """The folder that a file, a folder or a pattern starts from, and the files that it means."""
    wildcard = _WILDCARD.search(given.path)
    if wildcard and (given.is_remote or not given.exists()):
        matches = [x for each in expand_braces(given.path) for x in _matches(given.at(each))]
        return given.at(os.path.dirname(given.path[: wildcard.start()])), matches
    is_file = bool(_SUFFIX.search(str(given))) if given.is_remote else not os.path.isdir(given.path)
    if is_file:
        return given.at(os.path.dirname(given.path)), [(given, given.stat())]
    files = {
        name: stat
        for name, stat in _files_below(given).items()
        if not re.search(r"(^|/)\.|(^|/)_SUCCESS$", name)
        and not findings.is_description(os.fsencode(name))
        and not (given / name).absolute().path.startswith(out.path)
    }
    tables = findings.record_tables(map(os.fsencode, files))
    if others := sorted(files.keys() - map(os.fsdecode, tables)):
        raise PackError(
            f"{str(given)!r} has files that may be no records: {listed(others)}; give a pattern, "
            f"such as {str(given / '*.jsonl')!r}"
        )
    if not files:
        raise PackError(f"{str(given)!r} has no JSON Lines or Parquet files; check the path")
    return given, [(given / name, stat) for name, stat in files.items()]


def _files_below(folder: Location) -> dict[str, Stat]:
    """Links to folders are followed, as among shards."""
    if folder.is_remote:
        return folder.files()
    files = {}
    for entry in walk(folder.path, skips=lambda x: x.name.startswith((b".", b"lost+found"))):
        if isinstance(entry.status, OSError):
            with _reading(folder.at(entry.path)):
                raise entry.status
        if (stat := folder.at(entry.path).stat()).size >= 0:
            files[os.fsdecode(entry.name)] = stat
    return files


def _matches(pattern: Location) -> list[tuple[Location, Stat]]:
    if not (wildcard := _WILDCARD.search(pattern.path)):
        return [(pattern, pattern.stat())]
    # A bracket stands for itself, as in the patterns of shards.
    if pattern.is_remote:
        top = pattern.at(os.path.dirname(pattern.path[: wildcard.start()])) / ""
        wanted = os.fsdecode(pattern.path[len(top.path) :]).replace("[", "[[]").split("/")
        found = [
            (top / name, stat)
            for name, stat in top.files().items()
            if len(parts := name.split("/")) == len(wanted)
            and all(map(fnmatch.fnmatchcase, parts, wanted))
            and not parts[-1].startswith(".")
        ]
    else:
        paths = glob.glob(pattern.path.replace(b"[", b"[[]"), recursive=True)
        found = [(x, x.stat()) for x in map(pattern.at, paths)]
    if not found:
        raise PackError(f"no file matches {str(pattern)!r}; check the pattern")
    return found


def _stamp_of(stat: Stat) -> str:
    return f"{stat.size} {stat.tag or stat.mtime_ns}"


@contextlib.contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PackError(f"cannot read {str(location)!r}: {error.strerror}; mend that") from error
