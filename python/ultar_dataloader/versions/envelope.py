"""How records, edits and a store's small files begin: a line with kind, format and hash."""

import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

_HEAD = re.compile(rb"ultar-([a-z]+) (\d{1,9}) ([^\n]*)\n")


class Envelope(NamedTuple):
    """For one family of files, which has its own format number and its own errors."""

    format: int
    damaged: Callable[[str, str], Exception]
    """Makes the error from a file's label and the cause."""
    too_new: Callable[[str], Exception]

    def seal(self, kind: str, body: bytes) -> bytes:
        return f"ultar-{kind} {self.format} {hashlib.sha256(body).hexdigest()}\n".encode() + body

    def unseal(self, kind: str, data: bytes, label: str) -> bytes:
        head = _HEAD.match(data)
        if not head or head[1] != kind.encode():
            raise self.damaged(label, f"it does not start with 'ultar-{kind}'")
        self.check_format(int(head[2]), label)
        body = data[head.end() :]
        if hashlib.sha256(body).hexdigest().encode() != head[3]:
            raise self.damaged(label, "it fails its checksum")
        return body

    def check_format(self, number: int, label: str) -> None:
        if number > self.format:
            raise self.too_new(f"{label!r}: it is of format {number}; upgrade Ultar")
