"""`Edition`: what a checkpoint notes of a recipe's rows, so that they can be found again."""

from typing import Annotated

from msgspec import Meta, Struct

from ultar_dataloader.util.arguments import POSITION_MAX

Count = Annotated[int, Meta(ge=0, le=POSITION_MAX)]
Length = Annotated[int, Meta(ge=1, le=POSITION_MAX)]
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,16}\Z")]


class Edition(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    rows: Count
    identity: str
    payloads: tuple[str | None, ...] = ()
    """A hash for each part of the view. An index of version 1 has none, which matches any."""
    numbering: str | None = None
    """A hash of which rows it has of its shards, or of its parent's. None if it has all."""
    marks: tuple[tuple[Count, Count], ...] = ()
    """The versions of its histories."""
    token_count: Count | None = None
    """If its rows are cut from its parent's tokens: how many those are."""
    cut: tuple[Length, Length, str] | None = None
    """For such rows: their length, their stride, and what becomes of the rest."""
    tokens: tuple[str, str] | None = None
    """For such rows: the first field of their tokens, and its dtype."""
    share: tuple[Hash, Hash, Hash] | None = None
    """If it is a part of a split: the seed, its first hash, and the next part's."""
    having: tuple[str, ...] = ()
    """If it has the rows with some fields: those."""
    parents: "tuple[Edition, ...]" = ()

    @property
    def parent(self) -> "Edition":
        """One without parents may stand for a recipe that has kept all rows of its source."""
        return self.parents[0] if self.parents else self

    def has_payloads_of(self, other: "Edition") -> bool:
        pairs = zip(self.payloads, other.payloads, strict=False)
        return all(first == second for first, second in pairs if first and second)

    def is_alike(self, other: "Edition") -> bool:
        """Another version with the same rows is alike too."""
        is_named_alike = (self.rows, self.identity) == (other.rows, other.identity)
        return is_named_alike and self.has_payloads_of(other)
