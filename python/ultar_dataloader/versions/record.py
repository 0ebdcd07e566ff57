"""The stored form of a version: what differs from its parent. Whatever a record holds is input."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct, structs, to_builtins

from ultar_dataloader._core import IndexShape, KeyRule, Shard
from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.markers import OVERLAYS
from ultar_dataloader.shards.token_pair import companions, is_pair
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.shard_names import archives_among, has_packed_name
from ultar_dataloader.versions.envelope import (
    Count,
    Digest,
    Envelope,
    json_of,
    require,
    require_digests,
)

_OWN_NAME = re.compile(rf"\A{re.escape(OVERLAYS)}[0-9a-f]{{32}}\.[a-z.]+\Z")

OwnName = Annotated[str, Meta(pattern=_OWN_NAME.pattern)]
"""That of one of a version's own files: an edit, or a piece of an overlay."""

Content = Annotated[str, Meta(pattern=r"\A(sha256:[0-9a-f]{64}|etag:.+)\Z")]

_Body = TypeVar("_Body")


class File(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    size: Count
    content: Content
    """`sha256:` and the hash, or `etag:` and the tag of a remote object."""
    facts: tuple[Count, Digest] | None = None
    """A shard's row count and digest."""
    mtime_ns: int = 0
    """While a local file has this mtime and size, it is not hashed again."""
    group: Literal["key", "adjacent"] = "key"
    salvage: bool = False
    """With `group` and `key_rule`, the options of a shard's index that decide its rows."""
    payload_digest: Digest = 0
    """That of a shard's index, if it had one."""
    key_rule: KeyRule = "first-dot"
    is_packed: bool = False
    """Whether a shard is a zip or a gzipped tar."""

    def __post_init__(self) -> None:
        require_digests([self.payload_digest, *(self.facts or ())])

    @property
    def identity(self) -> tuple[int, str, tuple[int, int] | None]:
        """What the file holds, whatever its name and mtime."""
        return self.size, self.content, self.facts

    @property
    def shape(self) -> IndexShape:
        """The options that gave a shard its recorded rows."""
        return IndexShape(group=self.group, salvage=self.salvage, key_rule=self.key_rule)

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

    def may_have_hash(self, sha256: str) -> bool:
        """An ETag contradicts none."""
        return self.content.startswith("etag:") or self.content == f"sha256:{sha256}"

    def fits(self, shard: Shard) -> bool:
        """Whether an index is of this shard's rows, as far as both can tell."""
        payloads = {self.payload_digest, shard.payload_digest} - {0}
        return (self.size, self.facts) == (shard.size, shard[3:5]) and len(payloads) < 2


class PurgedShard(NamedTuple):
    """A shard as it was, and the rows that it has lost."""

    content: str
    row_count: Count
    digest: Digest
    rows: list[Count]


class Purge(Struct, frozen=True, forbid_unknown_fields=True):
    """What the version that a purge has made has taken from all earlier ones."""

    keys: list[str]
    shards: dict[str, PurgedShard]
    """By the name under which that version has what is left."""
    edits: dict[OwnName, Annotated[list[OwnName], Meta(min_length=1)]]
    """For an overlay's edit: the one that takes its place, and the files of that."""
    erased: list[OwnName]
    """The files of those overlays."""


class Record(Struct, frozen=True, omit_defaults=True):
    number: Count
    id: str
    parent: str | None
    time: str
    message: str
    nonce: str
    """Lets a writer tell its own record from an equal one by another writer."""
    files: dict[str, File]
    """Those that are new or differ."""
    removed: list[str]
    edits_kept: Count
    """How many of the parent's edits come before `edits`."""
    edits: list[OwnName]
    purge: Purge | None = None

    def __post_init__(self) -> None:
        require(all(map(is_inside, self.files)), "a file's name leads out of the folder")
        for name, (_, row_count, _, rows) in self.purge.shards.items() if self.purge else ():
            is_ordered = rows and rows == sorted(set(rows)) and rows[-1] < row_count
            left = name in self.files and self.files[name].facts
            is_rest = left and left[0] == row_count - len(rows)
            require(is_ordered and is_rest, f"the purged rows of {name!r} do not fit that shard")

    def encode(self) -> bytes:
        files = {name: _sparse(self.files[name]) for name in sorted(self.files)}
        return seal("version", to_builtins(self) | {"files": files})

    @classmethod
    def decode(cls, data: bytes, label: str) -> "Record":
        return unseal("version", data, cls, label)


def shard_names_of(files: Mapping[str, File]) -> list[str]:
    """In the order of their rows."""
    return sorted((name for name, file in files.items() if file.facts), key=os.fsencode)


def plain_archives_of(files: Mapping[str, File]) -> set[str]:
    """Zips and gzipped tars that a release which could not read them has recorded as plain files.

    They stay so under their names, or a history would gain rows that nobody has added.
    """
    return {x for x in archives_among(files) if has_packed_name(x) and not files[x].facts}


def files_of(shard: str) -> tuple[str, ...]:
    """The names of the files that a shard may consist of, with its own first."""
    return (shard, *companions(shard)) if is_pair(shard) else (shard,)


def content_id(files: Mapping[str, File], edits: Sequence[str]) -> str:
    listed = sorted((name, file.size, file.content) for name, file in files.items())
    return short_hash(json_of([listed, edits]))


def damaged(label: str, cause: str) -> VersionError:
    return VersionError(
        f"{label!r}: {cause}; restore it from a copy, or from a store with `ultar-dataloader pull`"
    )


def _envelope(kind: str) -> Envelope:
    return Envelope(format=2 if kind == "version" else 1, damaged=damaged, too_new=VersionError)


def seal(kind: str, body: Any) -> bytes:
    return _envelope(kind).seal(kind, json_of(body) + b"\n")


def unseal(kind: str, data: bytes, body_type: type[_Body], label: str) -> _Body:
    envelope = _envelope(kind)
    return envelope.parse(envelope.unseal(kind, data, label), body_type, label)


def is_own(name: str) -> bool:
    return _OWN_NAME.fullmatch(name) is not None


def is_inside(name: str) -> bool:
    """Whether a version may have a file of this name. It then cannot lead out of the folder."""
    parts = os.fsencode(name).split(b"/")
    is_plain = {b"", b".", b"..", b".git", b".ultar"}.isdisjoint(parts) and "\0" not in name
    return is_plain or is_own(name)


_FILE_DEFAULTS = {field.name: field.default for field in structs.fields(File)}


def _sparse(file: File) -> dict[str, Any]:
    """msgspec's `omit_defaults` would keep a text that only equals its default."""
    return {name: x for name, x in structs.asdict(file).items() if x != _FILE_DEFAULTS[name]}
