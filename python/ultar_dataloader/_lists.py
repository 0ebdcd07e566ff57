"""Reads a list of keys or paths, one a line, as any editor or shell saves it."""

import codecs
import re

# No key or path has a NUL, so without a byte-order mark the first one shows the encoding.
_WIDE_ENCODINGS = {
    rb"\xff\xfe\0\0|[^\0]\0\0\0": "utf-32-le",
    rb"\0\0\xfe\xff|\0\0\0[^\0]": "utf-32-be",
    rb"\xff\xfe": "utf-16-le",
    rb"\xfe\xff": "utf-16-be",
    rb"(?:[^\0][^\0])*+[^\0]\0": "utf-16-le",
    rb"(?:[^\0][^\0])*+\0[^\0]": "utf-16-be",
}


def lines_of(data: bytes) -> list[bytes] | None:
    """The lines that are not blank; None if it is not text.

    Bytes that are not UTF-8 stay as they are, since a shard's names may have them too.
    """
    text = _as_utf8(data)
    if text is None or b"\0" in text:
        return None
    # Lists that were joined with `cat` have a mark at the start of each.
    lines = (line.removeprefix(codecs.BOM_UTF8) for line in text.splitlines())
    return [line for line in lines if line.strip()]


def _as_utf8(data: bytes) -> bytes | None:
    for pattern, encoding in _WIDE_ENCODINGS.items():
        if re.match(pattern, data):
            try:
                text = data.decode(encoding)
            except UnicodeDecodeError:
                return None
            # What `find -print0` writes can pass for UTF-16, but then has no character of ASCII's.
            return text.encode() if re.search(r"[\ufeff\n\r]|\A[ -~]", text) else None
    return data
