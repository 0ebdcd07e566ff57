"""Which names make a sample, and which readers would not take as they are meant."""

from ultar_dataloader._core import NameFault, split_name
from ultar_dataloader.util.wording import text_of

SET_BY_READERS = {"__key__", "__url__", "__source__", "__local_path__"}
NAME_BYTES_MAX = 16 * 1024 - 1
"""The indexer's limit, less the zero that ends a GNU long name."""


def folded(field: bytes) -> bytes:
    """A field as a sample spells it."""
    if field.isascii():
        return field.lower()
    return text_of(field).lower().encode(errors="surrogateescape")


def joined(key: bytes, field: bytes, key_rule: str) -> bytes:
    return key + (b"/" if key_rule == "folder" else b".") + field


def split(name: bytes, key_rule: str = "first-dot") -> tuple[bytes, bytes]:
    """Return the key and the field. Both are empty if the name belongs to no row."""
    parts = split_name(name, key_rule)
    return (b"", b"") if isinstance(parts, NameFault) else parts


def fault_of(name: bytes, key_rule: str = "first-dot") -> str | None:
    """Say why readers would pass over a member of this name, though it has a field, or fail."""
    parts = split_name(name, key_rule)
    if parts is NameFault.LITTER:
        return "readers take the name for macOS's litter"
    if parts is NameFault.RESERVED or name.lower().endswith(b".__local_path__"):
        return "readers reserve top-level names like __name__, and fields like __key__"
    if 0 in name:
        return "a name in a tar cannot hold a zero byte"
    if len(name) > NAME_BYTES_MAX:
        return "the name is 16 KiB or longer"
    return None


def normal(name: bytes) -> bytes:
    """Drop a leading slash, as tar does, and all else that spells one path in two ways."""
    if b"/" not in name:
        return name
    return b"/".join(part for part in name.split(b"/") if part not in (b"", b"."))


def leads_outside(name: bytes) -> bool:
    return b".." in name and b".." in name.split(b"/")
