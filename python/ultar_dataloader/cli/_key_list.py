"""Keys as people give them: on the command line, or in a list, which may also be of paths."""

import argparse
import codecs
import os
import re
import sys
from pathlib import Path

from ultar_dataloader.cli._command import CommandError
from ultar_dataloader.cli._messages import warn

# No key has a NUL, so without a byte-order mark the first one shows the width and the order.
_WIDE_ENCODINGS = {
    rb"\xff\xfe\0\0|[^\0]\0\0\0": "utf-32-le",
    rb"\0\0\xfe\xff|\0\0\0[^\0]": "utf-32-be",
    rb"\xff\xfe": "utf-16-le",
    rb"\xfe\xff": "utf-16-be",
    rb"(?:[^\0][^\0])*+[^\0]\0": "utf-16-le",
    rb"(?:[^\0][^\0])*+\0[^\0]": "utf-16-be",
}


def add_key_arguments(parser: argparse.ArgumentParser, *, help: str) -> None:
    # With "*", argparse would refuse keys that follow an option.
    parser.add_argument("keys", metavar="KEY", nargs="+", help=help).required = False
    parser.add_argument(
        "--keys-from",
        metavar="FILE",
        action="append",
        help="a list of keys, one a line; - is standard input",
    )


def given_keys(arguments: argparse.Namespace) -> list[bytes]:
    keys = [os.fsencode(key) for key in arguments.keys or ()]
    return keys + [key for path in arguments.keys_from or () for key in read_key_list(path)]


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
