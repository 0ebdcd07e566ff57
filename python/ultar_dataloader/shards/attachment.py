"""`Attachment`: what a shard set gives to a field that `attach` has made."""

from typing import Literal, NamedTuple


class Attachment(NamedTuple):
    """The shard set reads one stored field, under the name of the new one."""

    role: Literal["whole", "item", "list", "start", "seconds"]
    """The engine gives a whole member as it is. Items are put together with the help of the other
    three, which are cells of the row itself: a list of names, and the bounds of a span."""
    field: str
    """As it is stored."""
    position: int = 0
    """In the cell's list."""
    has_span: bool = False

    @property
    def is_member(self) -> bool:
        return self.role in ("whole", "item")

    @property
    def suffix(self) -> str:
        """It keeps the pieces of one field apart in a sample of the engine."""
        if self.role == "whole":
            return ""
        field = ascii(self.field).encode().hex()
        return f"\x02{self.role} {self.position} {self.has_span:d} {field}"
