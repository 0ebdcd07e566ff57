"""Keys as people give them: on the command line, or in a list."""

import argparse
import os
import sys
from pathlib import Path

from ultar_dataloader.cli._command import CommandError, warn
from ultar_dataloader.util.text import lines_of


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
    """Return the keys in a file, or with `-` on standard input: one a line, less blank lines."""
    title = "standard input" if path == "-" else repr(path)
    if path == "-" and sys.stdin is None:
        raise CommandError("standard input is closed; name a file with the keys")
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise CommandError(f"{title}: the keys cannot be read: {error.strerror}") from None
    if (keys := lines_of(data)) is None:
        raise CommandError(f"{title} is not plain text; save it as UTF-8, with one key a line")
    if not keys:
        warn(f"{title} has no keys")
    return keys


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
