"""Bytes as text, as any editor or shell saves it."""

import codecs
import json


def encoding_of(head: bytes) -> str:
    """By the byte-order mark or, without one, by where the first character has zero bytes."""
    return json.detect_encoding(head)


def lines_of(data: bytes) -> list[bytes] | None:
    """The lines of a list that are not blank; None if it is not text.

    Bytes that are not UTF-8 stay as they are, since a shard's names may have them too.
    """
    if not (encoding := encoding_of(data)).startswith("utf-8"):
        try:
            data = data.decode(encoding).encode()
        except UnicodeDecodeError:
            return None
    # Lists that were joined with `cat` have a mark at the start of each.
    lines = (line.removeprefix(codecs.BOM_UTF8) for line in data.splitlines())
    return None if 0 in data else [line for line in lines if line.strip()]
