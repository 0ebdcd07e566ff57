"""`Ledger`: the hidden file in which runs on one folder leave their settings and save work.

What is packed is never taken from it, but from the indexes, which a killed run cannot get wrong.
"""

import contextlib
import errno
import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

from ultar_dataloader._core import Shards
from ultar_dataloader.errors import PackError
from ultar_dataloader.util.atomic import write_atomically
from ultar_dataloader.util.locks import file_lock
from ultar_dataloader.writing.pack.input_files import InputFile

_FILE_NAME = ".ultar-pack.json"
_FORMAT = 1
_SETTLED_NS = 2 * 10**9
"""Within one tick of the coarsest file system's clock, a file can change and keep its times."""


@contextlib.contextmanager
def exclusive(folder: str) -> Iterator[None]:
    """Keep other runs out, which would pack the same files."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(file_lock(os.path.join(folder, ".ultar-pack.lock"), timeout=0))
        except TimeoutError:
            raise PackError(f"another `pack` is writing into {folder!r}; wait for it") from None
        except OSError as error:
            # Lustre may be mounted without locks.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
                raise
        yield


class Ledger:
    """A stamp vouches that a file has its packed bytes, while neither it nor a shard is touched."""

    def __init__(self, folder: str, shards: Shards | None) -> None:
        self._path = os.path.join(folder, _FILE_NAME)
        self._settled_before_ns = time.time_ns() - _SETTLED_NS
        self._vouched: list[str] = []
        record = self._load() if shards else {}
        self.settings: dict[str, Any] | None = record.get("settings")
        present = set(self._shard_stamps(shards))
        is_valid = present.issuperset(record.get("shards", ()))
        self._stamps = set(record.get("files", ()) if is_valid else ())
        self._shard_count = len(record.get("shards", ())) if is_valid else 0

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

    def begin(self, settings: dict[str, Any]) -> None:
        if settings != self.settings:
            self.settings = settings
            self.save(None)

    def save(self, shards: Shards | None) -> None:
        record = {
            "format": _FORMAT,
            "settings": self.settings,
            "shards": self._shard_stamps(shards),
            "files": self._vouched if shards else [],
        }
        write_atomically(self._path, json.dumps(record).encode() + b"\n")

    def _shard_stamps(self, shards: Shards | None) -> list[str]:
        statuses = map(os.stat, shards.paths if shards else ())
        return [f"{s.st_ino} {s.st_size} {s.st_mtime_ns}" for s in statuses]

    def _load(self) -> dict[str, Any]:
        try:
            with open(self._path, "rb") as file:
                record: dict[str, Any] = json.load(file)
            is_ours = record["format"] == _FORMAT and isinstance(record["settings"], dict)
            if is_ours and all(isinstance(s, str) for s in record["shards"] + record["files"]):
                return record
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError):
            pass
        raise PackError(
            f"{self._path!r} is damaged or of a newer format; upgrade Ultar, or remove that file "
            "and give the options of the first run"
        )


def _stamp(file: InputFile) -> str:
    facts = b"%d %d %d %d %b" % (*file.stamp, file.size, file.name)
    return hashlib.blake2b(facts, digest_size=8).hexdigest()
