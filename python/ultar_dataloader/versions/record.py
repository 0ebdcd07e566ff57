"""The stored form of a version: what differs from its parent. Whatever a record holds is input."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ultar_dataloader._core import KEY_RULES, Shape, Shard
from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.markers import OVERLAYS
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.versions.envelope import Envelope

_CONTENT = re.compile(r"sha256:[0-9a-f]{64}|etag:.+")
_OWN_NAME = re.compile(re.escape(OVERLAYS) + r"[0-9a-f]{32}\.[a-z.]+")


class File(NamedTuple):
    size: int
    content: str
    """`sha256:` and the hash, or `etag:` and the tag of a remote object."""
    facts: tuple[int, int] | None = None
    """A shard's row count and digest."""
    mtime_ns: int = 0
    """While a local file has this mtime and size, it is not hashed again."""
    group: str = "key"
    salvage: bool = False
    """With `group` and `key_rule`, the options of a shard's index that decide its rows."""
    payload_digest: int = 0
    """That of a shard's index, if it had one."""
    key_rule: str = "first-dot"

    @property
    def shape(self) -> Shape:
        """The options that gave a shard its recorded rows."""
        return Shape(group=self.group, salvage=self.salvage, key_rule=self.key_rule)

    def is_same(self, known: "File") -> bool | None:
        """For a file as it is now, not hashed: whether it is the known one; None if unclear.

        A hash and an ETag cannot be compared, and a new mtime need not mean new content.
        """
        if self.size != known.size:
            return False
        if self.content and known.content.startswith("etag:"):
            return self.content == known.content
        return self.mtime_ns == known.mtime_ns != 0 or None

    def differs_from(self, other: "File") -> bool:
        """As far as the records can tell: a hash and an ETag cannot be compared."""
        is_comparable = self.content[:4] == other.content[:4]
        return self.size != other.size or (is_comparable and self.content != other.content)

    def fits(self, shard: Shard) -> bool:
        """Whether an index is of this shard's rows, as far as both can tell."""
        payloads = {self.payload_digest, shard.payload_digest} - {0}
        return (self.size, self.facts) == (shard.size, shard[3:5]) and len(payloads) < 2


class PurgedShard(NamedTuple):
    """A shard as it was, and the rows that it has lost."""

    content: str
    row_count: int
    digest: int
    rows: list[int]


class Purge(NamedTuple):
    """What the version that a purge has made has taken from all earlier ones."""

    keys: list[str]
    shards: dict[str, PurgedShard]
    """By the name under which that version has what is left."""
    edits: dict[str, list[str]]
    """For an overlay's edit: the one that takes its place, and the files of that."""
    erased: list[str]
    """The files of those overlays."""


class Record(NamedTuple):
    number: int
    id: str
    parent: str | None
    time: str
    message: str
    nonce: str
    """Lets a writer tell its own record from an equal one by another writer."""
    files: dict[str, File]
    """Those that are new or differ."""
    removed: list[str]
    edits_kept: int
    """How many of the parent's edits come before `edits`."""
    edits: list[str]
    purge: Purge | None = None

    def encode(self) -> bytes:
        files = {name: _sparse(file) for name, file in sorted(self.files.items())}
        body = self._asdict() | {"files": files}
        del body["purge"]
        return seal("version", body | ({"purge": self.purge._asdict()} if self.purge else {}))

    @classmethod
    def decode(cls, data: bytes, label: str) -> "Record":
        body = unseal("version", data, label)
        try:
            files = {name: _file(**entry) for name, entry in body["files"].items()}
            purge = _purge(files, **body["purge"]) if "purge" in body else None
            record = cls(*(body[x] for x in cls._fields[:-1]))._replace(files=files, purge=purge)
            require(are_counts([record.number, record.edits_kept]))
            texts = [record.id, record.parent or "", record.time, record.message, *record.removed]
            require(all(type(text) is str for text in texts))
            require(all(map(is_inside, files)) and all(map(is_own, record.edits)))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise damaged(label, "it is malformed") from None
        return record


def content_id(files: Mapping[str, File], edits: Sequence[str]) -> str:
    listed = sorted((name, file.size, file.content) for name, file in files.items())
    return short_hash(_json([listed, edits]))


def damaged(label: str, cause: str) -> VersionError:
    return VersionError(
        f"{label!r}: {cause}; restore it from a copy, or from a store with `ultar-dataloader pull`"
    )


_ENVELOPES = {
    "version": Envelope(format=2, damaged=damaged, too_new=VersionError),
    **dict.fromkeys(
        ("edit", "note", "tag"), Envelope(format=1, damaged=damaged, too_new=VersionError)
    ),
}


def seal(kind: str, body: Any) -> bytes:
    return _ENVELOPES[kind].seal(kind, _json(body) + b"\n")


def unseal(kind: str, data: bytes, label: str) -> Any:
    text = _ENVELOPES[kind].unseal(kind, data, label)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise damaged(label, "it is malformed") from None


def require(condition: object) -> None:
    if not condition:
        raise ValueError


def are_counts(numbers: Iterable[Any]) -> bool:
    return all(type(number) is int and 0 <= number < 2**64 for number in numbers)


def is_own(name: str) -> bool:
    return _OWN_NAME.fullmatch(name) is not None


def is_inside(name: str) -> bool:
    """Whether a version may have a file of this name. It then cannot lead out of the folder."""
    parts = os.fsencode(name).split(b"/")
    is_plain = {b"", b".", b"..", b".git", b".ultar"}.isdisjoint(parts) and "\0" not in name
    return is_plain or is_own(name)


def _file(size: int, content: str, facts: Any = None, **rest: Any) -> File:
    file = File(size, content, None if facts is None else tuple(facts), **rest)
    require(are_counts([size, file.payload_digest, *(facts or ())]) and _CONTENT.fullmatch(content))
    require(facts is None or len(facts) == 2)
    require(type(file.mtime_ns) is int and file.group in ("key", "adjacent"))
    require(type(file.salvage) is bool and file.key_rule in KEY_RULES)
    return file


def _purge(files: Mapping[str, File], keys: Any, shards: Any, edits: Any, erased: Any) -> Purge:
    purge = Purge(keys, {name: PurgedShard(*x) for name, x in shards.items()}, edits, erased)
    require(type(keys) is list and set(map(type, keys)) <= {str} and all(map(is_own, erased)))
    require(all(names and all(map(is_own, [old, *names])) for old, names in edits.items()))
    for name, (content, row_count, digest, rows) in purge.shards.items():
        require(type(content) is str and are_counts([row_count, digest, *rows]))
        require(rows == sorted(set(rows)) and max(rows) < row_count)
        require((files[name].facts or [-1])[0] == row_count - len(rows))
    return purge


def _sparse(file: File) -> dict[str, Any]:
    defaults = File._field_defaults
    return {k: v for k, v in file._asdict().items() if k not in defaults or v != defaults[k]}


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
