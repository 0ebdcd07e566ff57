"""The envelope of a store's small files: a line with kind, format and hash, and then the body."""

import hashlib
import re

from ultar_dataloader.errors import DamagedStoreError, StoreError

FORMAT = 1

_HEAD = re.compile(rb"ultar-([a-z]+) (\d{1,9}) ([^\n]*)\n")


def seal(kind: str, body: bytes) -> bytes:
    return f"ultar-{kind} {FORMAT} {hashlib.sha256(body).hexdigest()}\n".encode() + body


def unseal(kind: str, data: bytes, label: str) -> bytes:
    head = _HEAD.match(data)
    if not head or head[1] != kind.encode():
        raise damaged(label, f"it does not start with 'ultar-{kind}'")
    check_format(int(head[2]), label)
    body = data[head.end() :]
    if hashlib.sha256(body).hexdigest().encode() != head[3]:
        raise damaged(label, "it fails its checksum")
    return body


def check_format(number: int, label: str) -> None:
    if number > FORMAT:
        raise StoreError(f"{label!r}: it is of format {number}; upgrade Ultar")


def damaged(label: str, cause: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"{label!r}: {cause}; restore it from a copy, or remove it and push again from a folder "
        "that has the version"
    )
