"""Which content of an object is meant."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ultar_dataloader.util.hashing import short_hash

Span = tuple[int, int]
"""An offset and a size."""


class Version(NamedTuple):
    size: int
    tag: str
    """The ETag without its quotes, which listings may leave out; or else the time of change."""
    is_strong: bool
    """Whether If-Match takes the tag."""

    @classmethod
    def of(cls, meta: Any) -> "Version":
        """From obstore's description of an object."""
        if etag := meta["e_tag"]:
            return cls(meta["size"], etag.removeprefix("W/").strip('"'), not etag.startswith("W/"))
        return cls(meta["size"], f"{meta['last_modified'].timestamp():.0f}", False)

    @classmethod
    def of_headers(cls, size: int, headers: Mapping[str, str]) -> "Version":
        if etag := headers.get("etag"):
            return cls.of({"size": size, "e_tag": etag})
        import email.utils

        date = email.utils.parsedate_tz(headers.get("last-modified"))
        return cls(size, str(email.utils.mktime_tz(date) if date else 0), False)

    @property
    def is_told_apart(self) -> bool:
        """False if the server gives neither an ETag nor a date."""
        return self.is_strong or self.tag != "0"

    def is_same(self, other: "Version") -> bool:
        return self[:2] == other[:2]

    def digest(self, *context: str) -> bytes:
        """16 bytes that differ for each version. Stored indexes and caches rely on them."""
        return bytes.fromhex(short_hash(ascii((self.size, self.tag, *context)).encode()))
