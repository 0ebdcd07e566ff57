"""`SideFolder`: the side shards of `derive`, and the note beside each that says what it holds.

A note is removed before its shard is replaced, and written last. So one that is there is true.
"""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader._core import RunOptions, Shape, Shard
from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.storage.files import Files
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.atomic import scratch_folder
from ultar_dataloader.util.walk import walk
from ultar_dataloader.views.view import Numbers
from ultar_dataloader.writing.members import NewMember
from ultar_dataloader.writing.tar import BLOCK_BYTES, END_MARKER, PADDINGS, header

_NOTES = b".ultar-derived/"
_FORMAT = 1
_WRITE_BYTES = 1 << 20
_SYNC_CHUNKS = 16


class Note(NamedTuple):
    source: list[int]
    """The row count and the two digests of the source shard."""
    others: str
    """A hash of what joins and overlays gave to its rows."""
    computed: list[int]
    """The rows that the function has seen, as the start and stop of each run."""
    written: list[int]
    """Those for which it gave fields, which are the side shard's rows."""
    facts: list[int]
    """The side shard's size, row count and digests."""


def bounds_of(rows: Numbers) -> list[int]:
    """Those of the runs in ascending numbers."""
    starts, lasts = rows[np.diff(rows, prepend=-2) != 1], rows[np.diff(rows, append=-1) != 1]
    return list(np.stack([starts, lasts + 1], axis=1).ravel().tolist())


def rows_in(bounds: list[int]) -> Numbers:
    starts, stops = np.array(bounds, np.int64).reshape(-1, 2).T
    counts = stops - starts
    rows: Numbers = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
    return rows


class SideFolder:
    """It can be pickled. Failures are `OSError`s."""

    def __init__(self, path: bytes, storage: Storage) -> None:
        self.path = os.path.join(path if is_url(path) else os.path.abspath(path), b"")
        self.storage = storage
        self._files = Files(storage)

    def claim(self) -> dict[bytes, int]:
        """Make sure that no shard in it is someone else's. Return the size of each file."""
        sizes = self.sizes()
        if not any(name.startswith(_NOTES) for name in sizes):
            if any(name.endswith(b".tar") for name in sizes) and not self._files.exists(self._mark):
                raise PackError(
                    f"{os.fsdecode(self.path)!r} has shards that `derive` has not written; choose "
                    "a new folder"
                )
            with contextlib.suppress(FileExistsError):
                self._files.create(self._mark, b"")
        return sizes

    def sizes(self) -> dict[bytes, int]:
        if is_url(self.path):
            objects = self._files.objects_below(self.path)
            return {os.fsencode(name): version.size for name, version in objects.items()}
        os.makedirs(self.path, exist_ok=True)
        entries = walk(self.path, skips=lambda _: False, follows_links=False)
        return {x.name: x.status.st_size for x in entries if not isinstance(x.status, OSError)}

    def note(self, name: bytes, sizes: dict[bytes, int]) -> Note | None:
        """None if it or its shard is missing or damaged, so that the work is done again."""
        if _note_name(name) not in sizes:
            return None
        try:
            given = json.loads(self._files.read(self.path + _note_name(name)))
            if given.pop("format") > _FORMAT:
                raise PackError(f"{os.fsdecode(self.path)!r} is of a newer format; upgrade Ultar")
            note = Note(**given)
            is_whole = len(rows_in(note.written)) == note.facts[1] and len(note.facts) == 4
            is_there = sizes.get(name) == note.facts[0] and name + b".utix" in sizes
            return note if is_whole and (is_there or not note.written) else None
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def shard(self, name: bytes, note: Note) -> Shard:
        return Shard(self.path + name, self.path + name + b".utix", *note.facts)

    def write(self, name: bytes, samples: Iterable[list[NewMember]], key_rule: str) -> list[int]:
        """Replace a side shard, and return its facts. Then `put_note` must follow."""
        if not is_url(self.path):
            return self._write_local(name, self.path + name, samples, key_rule)
        with scratch_folder() as folder:
            path = os.fsencode(folder / "shard.tar")
            facts = self._write_local(name, path, samples, key_rule)
            for suffix in (b"", b".utix"):
                target = self._files.replacing(self.path + name + suffix)
                with open(path + suffix, "rb") as file, target as copy:
                    shutil.copyfileobj(file, copy, _WRITE_BYTES)
        return facts

    def put_note(self, name: bytes, note: Note) -> None:
        if not note.written:
            for suffix in (b".utix", b""):
                self._files.remove(self.path + name + suffix)
        content: dict[str, Any] = {"format": _FORMAT, **note._asdict()}
        with self._files.replacing(self.path + _note_name(name)) as file:
            file.write(json.dumps(content, separators=(",", ":")).encode() + b"\n")

    @property
    def _mark(self) -> bytes:
        return self.path + _NOTES + b"mark"

    def _write_local(
        self, name: bytes, path: bytes, samples: Iterable[list[NewMember]], key_rule: str
    ) -> list[int]:
        with self._files.replacing(path) as file, ThreadPoolExecutor(1) as pool:
            # The disk works meanwhile, or the function would wait for all of it at the end.
            syncing = pool.submit(os.fdatasync, file)
            for count, chunk in enumerate(_chunks(samples), 1):
                file.write(chunk)
                if count % _SYNC_CHUNKS == 0 and syncing.done():
                    syncing.result()
                    syncing = pool.submit(os.fdatasync, file)
            syncing.result()
            self._files.remove(self.path + _note_name(name))
        options = RunOptions("force", shape=Shape("msgpack", "adjacent", (), False, True, key_rule))
        run = Inputs([path], None, Storage()).run(options, [path])
        refuse(run.failures())
        return list(run.shards.at(0)[2:])


def _chunks(samples: Iterable[list[NewMember]]) -> Iterator[bytes]:
    pieces: list[bytes] = []
    payload_bytes = 0
    for name, size, payload in itertools.chain.from_iterable(samples):
        pieces += (header(name, size), *payload, PADDINGS[size % BLOCK_BYTES])
        payload_bytes += BLOCK_BYTES + size
        if payload_bytes >= _WRITE_BYTES:
            yield b"".join(pieces)
            pieces, payload_bytes = [], 0
    yield b"".join([*pieces, END_MARKER])


def _note_name(name: bytes) -> bytes:
    return _NOTES + name + b".json"
