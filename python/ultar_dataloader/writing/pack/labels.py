"""`Labels`: a number for each class's folder, which never changes once it is given."""

import json
import os
from collections.abc import Collection

from ultar_dataloader.errors import PackError
from ultar_dataloader.util.atomic import write_atomically
from ultar_dataloader.util.wording import text_of

FILE_NAME = "classes.json"
_FORMAT = 1


class Labels:
    """The file is not hidden, so that versions and stores carry it along with the shards."""

    def __init__(self, folder: str, keys: Collection[bytes], *, has_shards: bool) -> None:
        self._path = os.path.join(folder, FILE_NAME)
        self.classes: list[str] = []
        if has_shards or os.path.lexists(self._path):
            self._load()
        else:
            self._depth = _class_depth(keys)
        folders = set(filter(None, map(self._folder_of, keys)))
        known = set(self.classes)
        self._added = [name for name in map(text_of, sorted(folders)) if name not in known]
        self.classes += self._added
        self._numbers = {name: b"%d" % number for number, name in enumerate(self.classes)}

    def label_of(self, key: bytes) -> bytes | None:
        folder = self._folder_of(key)
        return self._numbers[text_of(folder)] if folder else None

    def is_nested(self, key: bytes) -> bool:
        return key.count(b"/") > self._depth + 1

    def save(self) -> None:
        """Call it before any shard has the new numbers."""
        if self._added:
            record = {"format": _FORMAT, "depth": self._depth, "classes": self.classes}
            write_atomically(self._path, json.dumps(record, indent=1).encode() + b"\n")

    def _folder_of(self, key: bytes) -> bytes | None:
        parts = key.split(b"/", self._depth + 1)
        return parts[self._depth] if len(parts) > self._depth + 1 else None

    def _load(self) -> None:
        try:
            with open(self._path, "rb") as file:
                record = json.load(file)
            self._depth, self.classes = record["depth"], record["classes"]
            is_valid = record["format"] == _FORMAT and isinstance(self._depth, int)
            if not (is_valid and self._depth >= 0 and self.classes == [*map(str, self.classes)]):
                raise ValueError("it is of another format")
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged or newer"
            raise PackError(
                f"cannot read the classes of the packed shards from {self._path!r}: {cause}; "
                "restore that file, or pack into a new folder"
            ) from error


def _class_depth(keys: Collection[bytes]) -> int:
    """Count the folders that only wrap the classes, as `flowers/` does in `flowers/rose/1.jpg`."""
    folders = [folder.split(b"/") for folder in {key.rpartition(b"/")[0] for key in keys} if folder]
    depth = 0
    while len({folder[depth] for folder in folders}) == 1:
        if not (folders := [folder for folder in folders if len(folder) > depth + 1]):
            break
        depth += 1
    return depth
