"""Which content of an object is meant."""

from typing import Any, NamedTuple

from ultar_dataloader.util.hashing import short_hash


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

    def is_same(self, other: "Version") -> bool:
        return self[:2] == other[:2]

    def digest(self, *context: str) -> bytes:
        """16 bytes that differ for each version. Stored indexes and caches rely on them."""
        return bytes.fromhex(short_hash(ascii((self.size, self.tag, *context)).encode()))
