"""How records, edits and a store's small files begin: a line with kind, format and hash."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

Digest = Annotated[int, msgspec.Meta(ge=0)]
"""msgspec takes no bound as high as 2**64, so a type that has one calls `require_digests`."""

_Body = TypeVar("_Body")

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

    def parse(self, text: bytes, body_type: type[_Body], label: str) -> _Body:
        """Check JSON against a type, and against what that type's `__post_init__` requires."""
        try:
            # A name that is not UTF-8 is stored with lone surrogates, which msgspec's JSON refuses.
            return msgspec.convert(json.loads(text), body_type)
        except (msgspec.ValidationError, ValueError, RecursionError) as error:
            raise self.damaged(label, f"it is malformed ({error})") from None

    def check_format(self, number: int, label: str) -> None:
        if number > self.format:
            raise self.too_new(f"{label!r}: it is of format {number}; upgrade Ultar")


def json_of(body: Any, *, spaces: bool = False) -> bytes:
    """Ids and names are hashes of this text, so it must never change."""
    return json.dumps(msgspec.to_builtins(body), separators=None if spaces else (",", ":")).encode()


def require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def require_digests(numbers: Iterable[int]) -> None:
    require(max(numbers, default=0) < 2**64, "a digest has more than 64 bits")
