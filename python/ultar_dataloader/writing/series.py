"""`Series`: numbered shards in a folder, each of which appears whole and is indexed at once."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.index import index
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.survey import open_shards
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.storage.urls import is_url
from ultar_dataloader.util.arguments import PathLike, byte_count
from ultar_dataloader.util.atomic import NO_ROOM, held, publish_new, sweep
from ultar_dataloader.util.walk import walk
from ultar_dataloader.writing.members import NewMember
from ultar_dataloader.writing.tar import BLOCK_BYTES, END_MARKER, PADDINGS, header

_PATTERN = "shard-%06d.tar"
_SHARD_NAME = re.compile(r"shard-([0-9]+)\.tar")
_PLAIN: dict[str, Any] = {"group": "key", "meta_rule": (), "salvage": False, "checksums": True}
_BUFFER_BYTES = 1 << 20


def local_folder(folder: PathLike) -> str:
    encoded = os.fsencode(folder)
    if not encoded or is_url(encoded):
        raise ValueError("shards are written to a local folder; `push` uploads them from there")
    return os.path.abspath(os.fsdecode(encoded))


def shards_in(folder: str, key_rule: Any = None) -> Shards | None:
    """Open the folder's shards, if it has any. That builds missing indexes, and the manifest."""
    # A writer may have been killed between a shard and its index.
    names = set(os.listdir(folder))
    if bare := [x for x in names if _SHARD_NAME.fullmatch(x) and f"{x}.utix" not in names]:
        index([os.path.join(folder, name) for name in bare], checksums=True, key_rule=key_rule)
    visible = walk(os.fsencode(folder), skips=lambda x: x.name[:1] == b".", follows_links=False)
    if any(entry.name.endswith(b".tar") for entry in visible):
        return open_shards(Inputs.of(folder, None, Storage()), io="auto")
    return None


class Series:
    """It numbers on from the folder's last shard."""

    def __init__(
        self,
        folder: PathLike,
        shard_size: int | str,
        *,
        pattern: str = _PATTERN,
        key_rule: Any = "first-dot",
    ) -> None:
        self._key_rule = key_rule
        self._pattern = pattern
        self.folder = local_folder(folder)
        self.shard_bytes_max = byte_count("shard_size", shard_size)
        if not self.shard_bytes_max:
            raise ValueError("shard_size must be above 0")
        self.paths: list[str] = []
        self.keys: set[bytes] = set()
        """Those of the unfinished shard."""
        self._holding = contextlib.ExitStack()
        self._file: BinaryIO | None = None
        self._offset = 0
        try:
            os.makedirs(self.folder, exist_ok=True)
            sweep(Path(self.folder))
            name = re.compile("([0-9]+)".join(map(re.escape, re.split(r"%[0-9]*d", pattern))))
            found = filter(None, map(name.fullmatch, os.listdir(self.folder)))
        except OSError as error:
            raise self._failure(error) from error
        self._number = max((int(match[1]) + 1 for match in found), default=0)

    def add(self, key: bytes, members: Sequence[NewMember]) -> None:
        """Write a sample. If its pieces raise, the shard is left as it was."""
        headers = [header(name, size) for name, size, _ in members]
        sample_bytes = sum(map(len, headers))
        for _, size, _ in members:
            sample_bytes += size + -size % BLOCK_BYTES
        # Two samples with one key would merge into one row.
        if self._offset + sample_bytes + len(END_MARKER) > self.shard_bytes_max or key in self.keys:
            self.finish_shard()
        try:
            file = self._file or self._start_shard()
            try:
                for block, (_, size, pieces) in zip(headers, members, strict=True):
                    file.write(block)
                    file.writelines(pieces)
                    file.write(PADDINGS[size % BLOCK_BYTES])
            except BaseException:
                file.seek(self._offset)
                file.truncate()
                raise
            self._offset += sample_bytes
            self.keys.add(key)
        except OSError as error:
            self.discard()
            raise self._failure(error) from error

    def finish(self) -> None:
        self.finish_shard()
        # The folder of a pattern may hold any other tars.
        if self._pattern == _PATTERN:
            shards_in(self.folder)

    def discard(self) -> None:
        """Remove the temporary file, with whatever has not become a shard."""
        self._file = None
        self._offset = 0
        self.keys = set()
        with contextlib.suppress(OSError):
            self._holding.close()

    def _start_shard(self) -> BinaryIO:
        temporary = held(Path(self.folder), buffer_bytes=_BUFFER_BYTES)
        self._file = self._holding.enter_context(temporary)
        return self._file

    def finish_shard(self) -> None:
        try:
            if not (self._file and self._offset):
                return
            self._file.write(END_MARKER)
            self.paths.append(self._publish(self._file))
        except OSError as error:
            raise self._failure(error) from error
        finally:
            self.discard()
        # An index that a removed shard of this name left behind must not be trusted.
        index(self.paths[-1], force=True, key_rule=self._key_rule, **_PLAIN)

    def _publish(self, file: BinaryIO) -> str:
        while True:
            path = os.path.join(self.folder, self._pattern % self._number)
            self._number += 1
            with contextlib.suppress(FileExistsError):
                publish_new(file, Path(path))
                return path

    def _failure(self, error: OSError) -> PackError:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        remedy = "make room" if error.errno in NO_ROOM else "mend that"
        return PackError(
            f"cannot write shards into {self.folder!r}: {cause}; {remedy} or choose another "
            "folder. The shards that were finished are whole"
        )
