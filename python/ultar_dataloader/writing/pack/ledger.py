"""`Ledger`: the hidden file in which runs on one folder leave their settings and save work.

What is packed is never taken from it, but from the indexes, which a killed run cannot get wrong.
"""

import hashlib
import json
import time
from collections.abc import Iterable
from typing import Literal

import msgspec

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.location import Location
from ultar_dataloader.writing.pack.input_files import InputFile

Settings = dict[str, bool | int | str | None]
"""The options that all runs must agree on, by the names of their flags."""

_SETTLED_NS = 2 * 10**9
"""Within one tick of the coarsest file system's clock, a file can change and keep its times."""


class _StoredLedger(msgspec.Struct):
    format: Literal[1]
    settings: Settings
    shards: list[str]
    files: list[str]
    edits: str = ""
    """A hash of the deletions and overlays with which the shards were all that the files are."""


class Ledger:
    """A stamp vouches that a file has its packed bytes, while neither it nor a shard is touched."""

    def __init__(self, folder: Location, shards: Shards, edits: str) -> None:
        self._folder, self._file = folder, folder / ".ultar-pack.json"
        self._settled_before_ns = time.time_ns() - _SETTLED_NS
        self._vouched: list[str] = []
        self._edits = edits
        stored = (shards.paths and self._load()) or _StoredLedger(1, {}, [], [])
        self.settings = stored.settings
        # A shard's stamp may start with its inode, which does not count.
        stamps = [" ".join(stamp.split()[-2:]) for stamp in stored.shards]
        today = self._shard_stamps(shards)
        self._stamps = set(stored.files if set(today).issuperset(stamps) else ())
        is_start = today[: len(stamps)] == stamps and stored.edits == edits
        self._shard_count = len(stamps) if is_start else 0

    def settled_shard_count(self, files: Iterable[InputFile]) -> int:
        """How many shards hold exactly what it vouches for, if that is all among these files."""
        return self._shard_count if self._stamps <= set(map(_stamp, files)) else 0

    def vouches_for(self, file: InputFile) -> bool:
        return _stamp(file) in self._stamps

    def vouch_for(self, file: InputFile) -> bool:
        """Return whether it could, which it cannot for a file that has only just been written."""
        if is_settled := file.stamp[1] < self._settled_before_ns:
            self._vouched.append(_stamp(file))
        return is_settled

    def check(self, settings: Settings) -> None:
        """Refuse other options than those with which files or records were packed before."""
        earlier = self.settings or settings
        if "version" in earlier:
            return
        given = earlier | settings
        if different := [x for x in given if (earlier.get(x) or None) != (settings.get(x) or None)]:
            options = " and ".join(
                f"{'with' if earlier.get(name) else 'without'} --{name.replace('_', '-')}"
                + (f" {earlier[name]!r}" if isinstance(earlier.get(name), str) else "")
                for name in different
            )
            raise PackError(
                f"{str(self._folder)!r} was packed {options}; do the same now, or choose a new "
                "folder"
            )

    def begin(self, settings: Settings) -> None:
        if settings != self.settings:
            self.settings = settings
            self.save(None)

    def save(self, shards: Shards | None) -> None:
        files = self._vouched if shards else []
        stored = _StoredLedger(1, self.settings, self._shard_stamps(shards), files, self._edits)
        self._file.write(json.dumps(msgspec.to_builtins(stored)).encode() + b"\n")

    def _shard_stamps(self, shards: Shards | None) -> list[str]:
        found = (
            self._folder.at(path).stat(pinned=True) for path in (shards.paths if shards else ())
        )
        return [f"{each.size} {each.tag or each.mtime_ns}" for each in found]

    def _load(self) -> _StoredLedger | None:
        try:
            # msgspec's own parser refuses the escapes that stand for bytes that are not UTF-8.
            return msgspec.convert(json.loads(self._file.read()), _StoredLedger)
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise PackError(
                f"{str(self._file)!r} is damaged or of a newer format ({error}); upgrade Ultar, or "
                "remove that file and give the options of the first run"
            ) from None


def _stamp(file: InputFile) -> str:
    facts = b"%d %d %d %d %b" % (*file.stamp, file.size, file.name)
    return hashlib.blake2b(facts, digest_size=8).hexdigest()
