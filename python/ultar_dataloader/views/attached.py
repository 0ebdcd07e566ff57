"""Puts attached lists and spans together, from the pieces in which the engine gives them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any

from ultar_dataloader.errors import TableError
from ultar_dataloader.shards.attachment import Attachment
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.util.wording import quoted


@dataclass(frozen=True)
class Excerpt:
    """A span of a sound or a video, not yet decoded. `Audio`, `Clip` and `Frames` take it."""

    recording: bytes | IO[bytes] = field(repr=False)
    """The whole file."""
    start: float
    seconds: float | None
    """None goes on to the end."""


class Pieces:
    """Those of one field of one sample."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._items: dict[int, tuple[Attachment, Any]] = {}
        self._cells: dict[str, tuple[Attachment, bytes]] = {}

    def add(self, attachment: Attachment, payload: Any) -> None:
        """Of two for one place, the first counts."""
        if attachment.is_member:
            self._items.setdefault(attachment.position, (attachment, payload))
        else:
            self._cells.setdefault(attachment.role, (attachment, payload))

    @property
    def is_empty(self) -> bool:
        return not (self._items or "list" in self._cells)

    def value(self, convert: Callable[[str, Any], Any] = lambda field, payload: payload) -> Any:
        """A list or one item, each converted with its stored field."""
        items = [
            convert(x.field, self.excerpt(payload) if x.has_span else payload)
            for _, (x, payload) in sorted(self._items.items())
        ]
        return items if "list" in self._cells else items[0]

    def excerpt(self, recording: Any) -> Excerpt:
        return Excerpt(recording, self._number("start") or 0.0, self._number("seconds"))

    def _number(self, role: str) -> float | None:
        if role not in self._cells:
            return None
        attachment, cell = self._cells[role]
        try:
            number = float(cell.strip() or "nan")
        except ValueError:
            cause = f"the {attachment.field!r} of the key {self._key!r} is {quoted(cell)}"
            remedy = "write it as a number of seconds"
            error = TableError(f"{cause}; {remedy}")
            raise error._with(cause=cause, remedy=remedy) from None
        # pandas writes NaN for a missing number.
        return None if math.isnan(number) else number


class AttachedFields:
    """Those of some shard sets that come in pieces. It is false if there are none."""

    def __init__(self, shard_sets: Iterable[ShardSet]) -> None:
        self._by_tag = {
            x.attached_name + x.attachment.suffix: (x.attached_name, x.attachment)
            for x in shard_sets
            if x.attachment and x.attachment.suffix and x.attached_name and not x.is_sliced
        }
        self.names = {name for name, _ in self._by_tag.values()}

    def __bool__(self) -> bool:
        return bool(self.names)

    def taken_from(self, sample: dict[str, Any]) -> dict[str, Pieces]:
        """A field that the sample has already, as `derive` may give it, hides the attached one."""
        found: dict[str, Pieces] = {}
        for tag in [x for x in sample if x in self._by_tag]:
            (name, attachment), payload = self._by_tag[tag], sample.pop(tag)
            if name not in sample:
                pieces = found.get(name) or found.setdefault(name, Pieces(sample["__key__"]))
                pieces.add(attachment, payload)
        return found

    def finish(self, sample: dict[str, Any]) -> dict[str, Any]:
        pairs = self.taken_from(sample).items()
        sample.update((name, pieces.value()) for name, pieces in pairs if not pieces.is_empty)
        return sample
