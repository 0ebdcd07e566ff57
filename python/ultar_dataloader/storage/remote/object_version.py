"""Which content of an object is meant."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ultar_dataloader.util.hashing import short_hash

if TYPE_CHECKING:
    from datetime import datetime

Span = tuple[int, int]
"""An offset and a size."""


class ObjectVersion(NamedTuple):
    size: int
    tag: str
    """The ETag without its quotes, which listings may leave out; or else the time of change."""
    is_strong: bool
    """Whether If-Match takes the tag."""

    @classmethod
    def of(
        cls, size: int, etag: str | None, changed_at: "datetime | None" = None
    ) -> "ObjectVersion":
        if etag:
            return cls(size, etag.removeprefix("W/").strip('"'), not etag.startswith("W/"))
        return cls(size, f"{changed_at.timestamp() if changed_at else 0:.0f}", False)

    @classmethod
    def of_headers(cls, size: int, headers: Mapping[str, str]) -> "ObjectVersion":
        if etag := headers.get("etag"):
            return cls.of(size, etag)
        import email.utils

        date = email.utils.parsedate_tz(headers.get("last-modified"))
        return cls(size, str(email.utils.mktime_tz(date) if date else 0), False)

    @property
    def is_told_apart(self) -> bool:
        """False if the server gives neither an ETag nor a date."""
        return self.is_strong or self.tag != "0"

    def is_same(self, other: "ObjectVersion") -> bool:
        return self[:2] == other[:2]

    def digest(self, *context: str) -> bytes:
        """16 bytes that differ for each version. Stored indexes and caches rely on them."""
        return bytes.fromhex(short_hash(ascii((self.size, self.tag, *context)).encode()))
