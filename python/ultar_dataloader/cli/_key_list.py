"""Reads a list of keys as people save one, and finds the rows that it names."""

import codecs
import re
import sys
from array import array
from collections.abc import Sequence
from pathlib import Path

from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.cli._messages import warn
from ultar_dataloader.keyed.lookup import Lookup

_CHUNK_KEYS = 2**14
"""Bounds the time until Python can raise KeyboardInterrupt."""

# No key has a NUL, so without a byte-order mark the first one shows the width and the order.
_WIDE_ENCODINGS = {
    rb"\xff\xfe\0\0|[^\0]\0\0\0": "utf-32-le",
    rb"\0\0\xfe\xff|\0\0\0[^\0]": "utf-32-be",
    rb"\xff\xfe": "utf-16-le",
    rb"\xfe\xff": "utf-16-be",
    rb"(?:[^\0][^\0])*+[^\0]\0": "utf-16-le",
    rb"(?:[^\0][^\0])*+\0[^\0]": "utf-16-be",
}


def read_key_list(path: str) -> list[bytes]:
    """Return the keys in a file, or with `-` on standard input: one a line, less blank lines.

    Bytes that are not UTF-8 stay as they are, since a shard's names may have them too.
    """
    title = "standard input" if path == "-" else repr(path)
    if path == "-" and sys.stdin is None:
        raise CommandError("standard input is closed; name a file with the keys")
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise CommandError(f"{title}: the keys cannot be read: {error.strerror}") from None
    text = _as_utf8(data)
    if text is None or b"\0" in text:
        raise CommandError(f"{title} is not plain text; save it as UTF-8, with one key a line")
    # Lists that were joined with `cat` have a mark at the start of each.
    lines = (line.removeprefix(codecs.BOM_UTF8) for line in text.splitlines())
    keys = [line for line in lines if line.strip()]
    if not keys:
        warn(f"{title} has no keys")
    return keys


def find_rows(lookup: Lookup, keys: Sequence[bytes]) -> tuple["array[int]", list[bytes]]:
    """Return all rows that have one of the keys, ascending, and the keys that no row has.

    A key may really have spaces or quotes around it, so it is tidied only if it is absent as it is.
    """
    rows: set[int] = set()
    absent = _look_up(lookup, list(dict.fromkeys(keys)), rows)
    tidied = [tidy(key) for key in absent]
    still_absent = set(_look_up(lookup, tidied, rows))
    if still_absent:
        lookup.key_index.confirm_absence()
    pairs = zip(absent, tidied, strict=True)
    return array("Q", sorted(rows)), [key for key, other in pairs if other in still_absent]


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


def _look_up(lookup: Lookup, keys: list[bytes], rows: set[int]) -> list[bytes]:
    """Add the keys' rows to `rows`, and return the keys that have none."""
    absent = []
    for start in range(0, len(keys), _CHUNK_KEYS):
        chunk = keys[start : start + _CHUNK_KEYS]
        places, numbers = lookup.find(chunk, None)
        rows.update(numbers)
        found = set(places)
        absent += [key for place, key in enumerate(chunk) if place not in found]
    return absent


def tidy(key: bytes) -> bytes:
    """Undo what an editor or a spreadsheet adds: Windows' encoding, white space and quotes."""
    try:
        text = key.decode()
    except UnicodeDecodeError:
        text = key.decode("cp1252", "surrogateescape")
    text = text.strip()
    if len(text) > 2 and text[0] == text[-1] == '"':
        text = text[1:-1].replace('""', '"')
    return text.encode(errors="surrogateescape")
