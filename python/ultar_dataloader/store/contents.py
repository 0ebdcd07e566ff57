"""What a store has of each version: all of its data, or a note of why it has none."""

from typing import Annotated

from msgspec import Meta, Struct, field

from ultar_dataloader.errors import StoreError, VersionError
from ultar_dataloader.shards.markers import SIGN, read_sign
from ultar_dataloader.store.objects import Store, parse, seal, unseal
from ultar_dataloader.versions.envelope import Count, Digest, json_of, require_digests
from ultar_dataloader.versions.history import History, Version

FREED = ".freed"
LOST = ".lost"
ERASED = ".erased"
"""For the version that a purge has made: no pack has any of those bytes."""


class Contents(Struct, frozen=True):
    bundles: list[Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]] = field(name="books")
    """Those with the chunk maps of the version's files."""
    has_keys: bool
    facts: dict[str, tuple[Count, Digest]]
    """By key, for a shard whose placed index has other facts than the version says."""

    def __post_init__(self) -> None:
        require_digests(digest for _, digest in self.facts.values())

    def write(self, store: Store, version: Version) -> None:
        store.write(name_of(version), seal("contents", json_of(self, spaces=True)))


def name_of(version: Version) -> str:
    """With the id, so that of two pushes of different histories the loser harms nothing."""
    return f"contents/{version.number:08d}-{version.id}"


def listed_names(store: Store) -> set[str]:
    return {f"contents/{name}" for name in store.sizes("contents")}


def find(store: Store, version: Version) -> Contents | None:
    name = name_of(version)
    if (data := store.find(name)) is None:
        return None
    return parse(unseal("contents", data, store.label(name)), Contents, store.label(name))


def require_the_latest(store: Store, history: History) -> None:
    """A server may hide a record as it does what is absent, and a copy may lack it."""
    for need in read_sign(store.root / SIGN):
        if not need.is_met_by(history.folder):
            label = store.label(f"versions/{need.number:08d}")
            raise VersionError(
                f"{label!r}: this record is missing or hidden, so deleted rows might be read; "
                "restore it or allow access to it, or give a Dataset an earlier version="
            )
        history.expect(need.number)


def choose(store: Store, history: History, number: int | str | None) -> tuple[Version, Contents]:
    """Return a version, by default the latest, or say why the store cannot give it."""
    if number is None:
        require_the_latest(store, history)
    if not history.latest:
        raise VersionError(
            f"{str(store)!r}: the store has no version yet; finish `ultar-dataloader push`"
        )
    version = history.version(history.latest if number is None else number)
    if contents := find(store, version):
        return version, contents
    name, start = name_of(version), f"{str(store)!r}: version {version.number}"
    if (cause := _note(store, name + FREED)) is not None:
        cause = cause and f", since {cause}"
        raise StoreError(
            f"{start} was freed by gc{cause}; take a later one, up to {history.latest}"
        )
    if (cause := _note(store, name + LOST)) is not None:
        raise StoreError(
            f"{start} was never pushed, since {cause}; take another, or push from a folder that "
            "has it"
        )
    raise store.missing(name)


def write_note(store: Store, version: Version, suffix: str, text: str = "") -> None:
    store.write(name_of(version) + suffix, seal("note", text.encode()))


def _note(store: Store, name: str) -> str | None:
    if (note := store.find(name)) is None:
        return None
    return unseal("note", note, store.label(name)).decode(errors="replace")
