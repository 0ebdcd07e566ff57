"""`SideFolder`: the side shards of `derive`. None is ever changed, so readers and writers can meet.

Those of one source shard are a *family*, and are numbered: `a.tar`, `a+2.tar` and so on. Of several
writers, only one can create a number. The lowest that has a row's result holds.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import msgspec

from ultar_dataloader._core import USABLE, IndexShape, RunOptions, Shard, Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.storage.location import Location, locate_given
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import Backend, PathLike
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.writing.derive.fingerprint import Fingerprint
from ultar_dataloader.writing.derive.note import Note, count_in, note_in, upgraded
from ultar_dataloader.writing.new_index import NewIndex

OWN = ".ultar-derived/"
_NAME = re.compile(r"(?s)(.*?)(?:\+([1-9][0-9]{0,17}))?\.tar")

_SMALL_BYTES = 1 << 20
"""Smaller side shards are indexed later, all together, since each run of the indexer has a cost."""


class SideShard(NamedTuple):
    family: str
    number: int
    note: Note | None
    """None if it is damaged."""

    @property
    def name(self) -> str:
        return f"{self.family}.tar" if self.number == 1 else f"{self.family}+{self.number}.tar"


class _Adoption(msgspec.Struct):
    """What the notes of version 1 lack is taken from the first call that finds them."""

    function: Fingerprint
    reading: str


def family_of(name: str) -> str:
    match = _NAME.fullmatch(name)
    assert match
    return match[1]


class SideFolder:
    """It can be pickled."""

    def __init__(self, out: PathLike, storage: Storage) -> None:
        self.location = locate_given(out, storage).absolute() / ""
        self.storage = storage
        self._adoption = _Adoption(Fingerprint(""), "")

    def claim(self, function: Fingerprint, reading: str) -> dict[str, int]:
        """Make sure that no shard in it is someone else's. Return the size of each file."""
        sizes, mark = self.sizes(), self.location / OWN / "mark"
        if not any(name.startswith(OWN) for name in sizes):
            with self._explaining(), contextlib.suppress(FileExistsError):
                if any(name.endswith(".tar") for name in sizes) and not mark.exists():
                    raise PackError(
                        f"{str(self.location)!r} has shards that `derive` has not written; choose "
                        "a new folder"
                    )
                mark.create(b"")
        self._adoption = _Adoption(function, reading)
        if any(name.startswith(OWN) and name.endswith(".tar.json") for name in sizes):
            # One that cannot be written can still be read.
            with contextlib.suppress(OSError):
                if f"{OWN}adopted" not in sizes:
                    self._adopted.create(msgspec.json.encode(self._adoption))
        return sizes

    def sizes(self) -> dict[str, int]:
        with self._explaining():
            return {name: found.size for name, found in self.location.files().items()}

    def families(
        self, sizes: dict[str, int], wanted: Iterable[str] | None = None
    ) -> dict[str, list[SideShard]]:
        """Each with its side shards, in their order."""
        firsts = {x[len(OWN) : -5] for x in sizes if x.startswith(OWN) and x[-9:] == ".tar.json"}
        if firsts:
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                self._adoption = msgspec.json.decode(self._adopted.read(), type=_Adoption)
        matches = filter(None, map(_NAME.fullmatch, firsts.union(sizes)))
        own = None if wanted is None else set(wanted)
        found = sorted(
            SideShard(x[1], int(x[2] or 1), None) for x in matches if own is None or x[1] in own
        )

        def note_of(shard: SideShard) -> Note | None:
            with self._explaining(), contextlib.suppress(FileNotFoundError):
                if shard.name not in firsts:
                    return note_in(self.location / shard.name, sizes[shard.name])
                terms = msgspec.structs.astuple(self._adoption)
                return upgraded(self._first_note(shard), sizes.get(shard.name), *terms)
            return None

        families = defaultdict(list)
        with Threads(16) as pool:
            notes = (pool.map if len(found) > 1024 or self.location.is_remote else map)(
                note_of, found
            )
            for shard, note in zip(found, notes, strict=True):
                families[shard.family].append(shard._replace(note=note))
        return families

    def draft(self, family: str) -> contextlib.AbstractContextManager[BinaryIO]:
        return (self.location / f"{family.rpartition('/')[0]}").draft()

    def publish(self, draft: BinaryIO, shard: SideShard) -> None:
        """Give it the shard's number, or a later one, unless another writer has the same rows."""
        note = shard.note
        assert note
        is_small = draft.tell() < _SMALL_BYTES
        index = None if is_small else NewIndex(draft, group="adjacent", key_rule=note.key_rule)
        while True:
            location = self.location / shard.name
            try:
                location.create(draft)
            except FileExistsError:
                with contextlib.suppress(FileNotFoundError):
                    if _is_same_work(note, note_in(location, location.stat().size)):
                        return
                shard = shard._replace(number=shard.number + 1)
            else:
                return index.publish(location, self.storage) if index else None

    def remove(self, shard: SideShard) -> None:
        if not shard.note or shard.note.format == 1:
            self._first_note(shard).remove()
        for suffix in (".utix", ""):
            (self.location / (shard.name + suffix)).remove()

    def shard_set(self, shards: Sequence[SideShard], io: Backend) -> ShardSet:
        """It builds the indexes that are missing. Each of the shards must have rows."""
        inputs = Inputs([self.location.path], None, self.storage.narrowed([]))
        notes = {(self.location / x.name).path: x.note for x in shards if x.note}
        found: dict[bytes, Shard] = {}
        if notes:
            run = inputs.run(RunOptions(ignores_manifest=True), list(notes))
            shapes = {
                path: IndexShape("msgpack", "adjacent", (), False, True, notes[path].key_rule)
                for path, outcome in zip(run.shards.paths, run.outcomes, strict=True)
                if outcome not in USABLE
            }
            runs = inputs.reindex(shapes, RunOptions())
            refuse([failure for each in runs for failure in each.failures()])
            found = {shard.path: shard for each in (run, *runs) for shard in each.usable()}
        for path, note in notes.items():
            if found[path].row_count != count_in(note.written):
                raise PackError(
                    f"{str(self.location.at(path))!r} has other rows than its note says; remove "
                    "it, and it is computed again"
                )
        shard_set = ShardSet(Shards.of(found[x] for x in notes), fields=None, io=io, inputs=inputs)
        shard_set.is_derived = True
        return shard_set

    @property
    def _adopted(self) -> Location:
        return self.location / OWN / "adopted"

    def _first_note(self, shard: SideShard) -> Location:
        return self.location / f"{OWN}{shard.name}.json"

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PackError(
                f"cannot use {str(self.location)!r}: {error.strerror}; choose another folder"
            ) from error


def _is_same_work(own: Note, other: Note | None) -> bool:
    def terms(x: Note) -> tuple[object, ...]:
        source = x.source
        return x.function.tag, source.facts, source.reading, source.checksums, x.computed, x.inputs

    return other is not None and terms(own) == terms(other)
