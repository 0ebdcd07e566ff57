"""What a history can tell of a shard set's shards as they were before."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from ultar_dataloader._core import Shard, Shards

Mark = tuple[int, int]
"""For one history: the version whose edits applied, and the one that was the latest."""


class Former(NamedTuple):
    """A shard as it was. Its rows are numbered as they were then."""

    name: str
    shard: Shard
    shard_index: int | None
    """Its place among the shards of now."""
    deleted: Collection[int] = ()
    """By then."""
    purged: Sequence[int] = ()
    """Since then, in ascending order."""
    corrected_count: int = 0
    """Since then."""
    is_rewritten: bool = False


class Past(Protocol):
    @property
    def marks(self) -> tuple[Mark, ...]:
        """Those of the shard set that it belongs to."""

    def shards(self, now: Shards, marks: Sequence[Mark]) -> list[Former]:
        """Those of the marked versions; without marks, those of the first, with no edits."""

    def overlaid(self, shard_set: Any, marks: Sequence[Mark]) -> Any:
        """The view of all the shard set's rows, with the overlays of the marked versions."""

    def deleted_keys(self) -> set[str]:
        """Those that the edits of its own versions name."""
