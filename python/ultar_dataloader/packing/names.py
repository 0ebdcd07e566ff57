"""Which names make a sample, by the rule that the indexer and WebDataset share."""

from ultar_dataloader._wording import text_of

SET_BY_READERS = {"__key__", "__url__", "__source__", "__local_path__"}
_NAME_BYTES_MAX = 16 * 1024 - 1
"""The indexer's limit, less the zero that ends a GNU long name."""


def shown(name: bytes) -> str:
    """A name for a message: quoted, and with whatever could steer a terminal escaped."""
    return repr(text_of(name))


def folded(field: bytes) -> bytes:
    """A field as a sample spells it."""
    if field.isascii():
        return field.lower()
    return text_of(field).lower().encode(errors="surrogateescape")


def split(name: bytes) -> tuple[bytes, bytes] | None:
    """Return the key and the field, or None if the name has no field."""
    base_offset = name.rfind(b"/") + 1
    dot_offset = name.find(b".", base_offset)
    if dot_offset < 0:
        return None
    if dot_offset == base_offset:
        # `a/.jpg` has the key `a/`, but only if the folder's own name has no dot.
        parent = name[:base_offset].rstrip(b"/").rpartition(b"/")[2]
        if not parent or b"." in parent:
            return None
    return name[:dot_offset], name[dot_offset + 1 :]


def fault_of(name: bytes, field: bytes) -> str | None:
    """Say why readers would pass over a member of this name, or fail on it."""
    if b"_" in name:
        top, base = name.partition(b"/")[0], name.rpartition(b"/")[2]
        if base.startswith(b"._") or base == b".DS_Store" or b"/__MACOSX/" in b"/" + name:
            return "readers take the name for macOS's litter"
        if len(top) >= 4 and top[:2] == top[-2:] == b"__":
            return "WebDataset reserves top-level names like __name__"
        if text_of(field.lower()) in SET_BY_READERS:
            return "readers set that field themselves"
    if 0 in name:
        return "a name in a tar cannot hold a zero byte"
    if len(name) > _NAME_BYTES_MAX:
        return "the name is 16 KiB or longer"
    return None


def leads_outside(name: bytes) -> bool:
    return b".." in name and b".." in name.split(b"/")
