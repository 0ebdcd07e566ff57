"""`Series`: numbered shards in a folder, each of which appears whole and is indexed at once."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ultar_dataloader._core import IndexShape, RunOptions, Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.shards.survey import open_shards
from ultar_dataloader.storage.location import Location, Stat, locate_given
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.arguments import PathLike, byte_count
from ultar_dataloader.util.atomic import NO_ROOM
from ultar_dataloader.util.shard_names import is_archive
from ultar_dataloader.util.temporaries import sweep
from ultar_dataloader.writing.new_index import NewIndex
from ultar_dataloader.writing.tar import NewMember, TarWriter

PATTERN = "shard-%06d.tar"


class Series:
    """It numbers on from the folder's last shard.

    A name that another writer has taken meanwhile is an error. With `is_shared` it is passed over,
    and so is a shard whose bytes an earlier one has.
    """

    def __init__(
        self,
        folder: PathLike,
        shard_size: int | str,
        storage: Storage,
        *,
        pattern: str = PATTERN,
        key_rule: str = "first-dot",
        is_shared: bool = False,
    ) -> None:
        self._shard_bytes_max = byte_count("shard_size", shard_size)
        if not self._shard_bytes_max:
            raise ValueError("shard_size must be above 0")
        if not os.fspath(folder):
            raise ValueError("the folder for the shards has an empty name; give a path or a URL")
        self.folder = locate_given(folder, storage).absolute()
        self.storage = storage
        self.paths: list[str] = []
        self.keys: set[bytes] = set()
        """Those of the unfinished shard."""
        self.doomed: dict[str, Stat] = {}
        """By path, the shards that are to go before the first new one appears."""
        self._pattern, self.key_rule, self._is_shared = pattern, key_rule, is_shared
        self._name = _names_of(pattern)
        self._draft = contextlib.ExitStack()
        self._tar: TarWriter | None = None
        # A folder that takes no draft is refused before any work is done.
        with self._explaining(), self.folder.draft() as draft:
            sweep(Path(draft.name).parent)
            found = list(filter(None, map(self._name.fullmatch, self.folder.names())))
        self.earlier = sorted(match[0] for match in found)
        """The names of the shards of this series that the folder had."""
        self._number = max((int(match[1]) + 1 for match in found), default=0)

    def start_over(self) -> None:
        """Take the place of the earlier shards. They stay until a new one is ready."""
        with self._explaining():
            self.doomed = {str(x): x.stat() for x in map(self.folder.__truediv__, self.earlier)}
        self._number = 0

    def add(self, key: bytes, members: Sequence[NewMember]) -> None:
        """Write a sample. If its pieces raise, the shard is left as it was."""
        try:
            # Two samples with one key would merge into one row.
            if not self._tar or key in self.keys or not self._tar.add(members):
                self.finish_shard()
                draft = self._draft.enter_context(self.folder.draft())
                self._tar = TarWriter(draft, bytes_max=self._shard_bytes_max)
                self._tar.add(members)
        except OSError as error:
            self.discard()
            raise self._failure(error) from error
        self.keys.add(key)

    def finish_shard(self) -> None:
        try:
            if self._tar and self.keys:
                with self._explaining():
                    self._tar.finish()
                    index = NewIndex(self._tar.file, group="key", key_rule=self.key_rule)
                    if self._is_shared and (twin := self._twin_of(self._tar.file, index)):
                        self.paths.append(str(twin))
                        return
                    self._remove_doomed()
                    self.paths.append(str(shard := self._publish(self._tar.file)))
                    index.publish(shard, self.storage)
        finally:
            self.discard()

    def finish(self) -> Shards:
        """Return all the folder's shards; or none for a pattern, whose folder may hold any tars."""
        self.finish_shard()
        with self._explaining():
            self._remove_doomed()
        return self.open_folder() if self._pattern == PATTERN else Shards.of([])

    def discard(self) -> None:
        """Remove the draft, with whatever has not become a shard."""
        self._tar = None
        self.keys = set()
        with contextlib.suppress(OSError):
            self._draft.close()

    def open_folder(self) -> Shards:
        """Open its shards. That builds missing indexes, and the manifest."""
        inputs = Inputs([(self.folder / "").path], None, self.storage)
        self._index_bare_shards(inputs)
        if not any(map(is_archive, inputs.run(RunOptions()).shards.paths)):
            return Shards.of([])
        return open_shards(inputs, io="auto")

    def _index_bare_shards(self, inputs: Inputs) -> None:
        """A writer may have been killed between a shard and its index."""
        with self._explaining():
            names = set(self.folder.names())
        if bare := [x for x in names if self._name.fullmatch(x) and f"{x}.utix" not in names]:
            options = RunOptions("update", shape=IndexShape(checksums=True, key_rule=self.key_rule))
            refuse(inputs.run(options, [(self.folder / name).path for name in bare]).failures())

    @functools.cached_property
    def _earlier_by_facts(self) -> dict[tuple[int, ...], list[bytes]]:
        by_facts: dict[tuple[int, ...], list[bytes]] = {}
        if paths := [(self.folder / name).path for name in self.earlier]:
            self._index_bare_shards(inputs := Inputs(paths, None, self.storage))
            shards = inputs.run(RunOptions(), paths).shards
            for shard in map(shards.at, range(len(shards.paths))):
                by_facts.setdefault(shard[2:], []).append(shard.path)
        return by_facts

    def _twin_of(self, draft: BinaryIO, index: NewIndex) -> Location | None:
        for shard in map(self.folder.at, self._earlier_by_facts.get(tuple(index.facts), ())):
            with shard.fetched() as file, open(draft.name, "rb") as new:
                blocks = iter(functools.partial(new.read, 1 << 20), b"")
                if all(block == file.read(len(block)) for block in blocks):
                    return shard
        return None

    def _remove_doomed(self) -> None:
        """The first goes last, so that a run which is killed here leaves the start of the old."""
        while self.doomed:
            path, stat = self.doomed.popitem()
            shard = self.folder.at(os.fsencode(path))
            # Another shard under that name is a rival's.
            if shard.exists() and shard.stat() == stat:
                shard.at(shard.path + b".utix").remove()
                shard.remove()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn the block's `OSError` into an error about the folder."""
        try:
            yield
        except OSError as error:
            raise self._failure(error) from error

    def _publish(self, draft: BinaryIO) -> Location:
        while True:
            shard = self.folder / (self._pattern % self._number)
            self._number += 1
            with contextlib.suppress(FileExistsError):
                shard.create(draft)
                return shard
            if not self._is_shared:
                raise PackError(
                    f"another writer has just made {str(shard)!r}; run again after it, or give "
                    "each ShardWriter append=True or a pattern of its own"
                )

    def _failure(self, error: OSError) -> PackError:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        remedy = "make room" if error.errno in NO_ROOM else "mend that"
        return PackError(
            f"cannot write shards into {str(self.folder)!r}: {cause}; {remedy} or choose another "
            "folder. The shards that were finished are whole"
        )


def _names_of(pattern: str) -> re.Pattern[str]:
    start, width, end = re.split(r"%([0-9]*)d", pattern)
    # Only by their length do the names of `part1%03d.tar` differ from those of `part11%03d.tar`.
    count = f"{{{int(width)}}}" if width and (start[-1:].isdigit() or end[0].isdigit()) else "+"
    return re.compile(f"{re.escape(start)}([0-9]{count}){re.escape(end)}")
