"""`Labels`: a number for each class's folder, which never changes once it is given."""

import json
from collections.abc import Collection
from typing import Annotated, Literal

import msgspec

from ultar_dataloader.errors import PackError
from ultar_dataloader.storage.location import Location
from ultar_dataloader.util.wording import listed, text_of

_SPLITS = {b"train", b"training", b"val", b"valid", b"validation", b"dev", b"test", b"testing"}


class _StoredClasses(msgspec.Struct):
    format: Literal[1]
    depth: Annotated[int, msgspec.Meta(ge=0, le=2**16)]
    classes: list[str]


class Labels:
    """It numbers the classes of these keys, and saves the numbers before any shard has them.

    The file is not hidden, so that versions and stores carry it along with the shards.
    """

    def __init__(self, folder: Location, keys: Collection[bytes], *, has_shards: bool) -> None:
        file = folder / "classes.json"
        stored = (
            _load(file)
            if has_shards or file.exists()
            else _StoredClasses(1, _class_depth(keys), [])
        )
        self._depth, self.classes = stored.depth, stored.classes
        folders, known = set(filter(None, map(self._folder_of, keys))), set(self.classes)
        if not known and len(folders) > 1 and _SPLITS.issuperset(map(bytes.lower, folders)):
            self._refuse_splits(keys, folders)
        if added := [name for name in map(text_of, sorted(folders)) if name not in known]:
            stored.classes.extend(added)
            file.write(json.dumps(msgspec.to_builtins(stored), indent=1).encode() + b"\n")
        self._numbers = {name: b"%d" % number for number, name in enumerate(self.classes)}

    def label_of(self, key: bytes) -> bytes | None:
        folder = self._folder_of(key)
        return self._numbers[text_of(folder)] if folder else None

    def is_nested(self, key: bytes) -> bool:
        return key.count(b"/") > self._depth + 1

    def _refuse_splits(self, keys: Collection[bytes], folders: set[bytes]) -> None:
        if any(map(self.is_nested, keys)):
            raise PackError(
                f"the classes would be {listed(map(text_of, sorted(folders)))}, and not those "
                "within them; pack each by itself, or leave out the others with --exclude"
            )

    def _folder_of(self, key: bytes) -> bytes | None:
        parts = key.split(b"/", self._depth + 1)
        return parts[self._depth] if len(parts) > self._depth + 1 else None


def _load(file: Location) -> _StoredClasses:
    try:
        # msgspec's own parser refuses the escapes that stand for bytes that are not UTF-8.
        return msgspec.convert(json.loads(file.read()), _StoredClasses)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged or newer"
        raise PackError(
            f"cannot read the classes of the packed shards from {str(file)!r}: {cause}; "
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
