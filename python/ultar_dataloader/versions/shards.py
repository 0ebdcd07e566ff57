"""Opens the shards of a version in its folder, and checks that they are still the same."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from ultar_dataloader._atomic import write_atomically
from ultar_dataloader._cache import cache_folder, locked
from ultar_dataloader._core import Shard, Shards
from ultar_dataloader._hashing import short_hash
from ultar_dataloader._opening import open_available
from ultar_dataloader._reports import USABLE
from ultar_dataloader._wording import listed
from ultar_dataloader.errors import VersionError
from ultar_dataloader.versions.folder import Folder, sha256_of
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.record import File

Indexed = dict[str, Shard]
"""By name."""


def open_checked(folder: Folder, version: Version, *, io: str, build: bool) -> Shards:
    """Raise unless each shard has the recorded content."""
    names = version.shard_names
    # This lists a bucket, so that the ETags cost no further request.
    indexed = available(folder, names, io=io, build=build)
    with ThreadPoolExecutor() as pool:
        faults = list(pool.map(lambda name: fault_of(folder, name, version.files[name]), names))
    if changed := {name: fault for name, fault in zip(names, faults, strict=True) if fault}:
        raise _changed(folder, version, changed)
    for name in differing(version, indexed) if build else ():
        _index_as_recorded(folder, name, version.files[name], indexed, io)
    if others := differing(version, indexed):
        fault = "has changed" if build else "has changed, or has no index of its recorded rows"
        raise _changed(folder, version, dict.fromkeys(others, fault))
    return shards_of(folder, names, indexed)


def available(folder: Folder, names: Iterable[str], *, io: str, build: bool) -> Indexed:
    """Those of the shards that are there, with an index."""
    wanted = set(map(folder.path, names))
    shards = open_available(folder.origin, wanted, io=io, build=build) if wanted else None
    return by_name(folder, shards, range(len(shards.paths))) if shards else {}


def by_name(folder: Folder, shards: Shards, shard_indexes: Iterable[int]) -> Indexed:
    return {folder.name(shards.paths[i]): shards.at(i) for i in shard_indexes}


def differing(version: Version, indexed: Indexed) -> list[str]:
    """The version's shards whose indexes do not have the recorded rows."""
    files = version.files
    return [x for x in version.shard_names if x not in indexed or not files[x].fits(indexed[x])]


def shards_of(folder: Folder, names: list[str], indexed: Indexed) -> Shards:
    return Shards.of(indexed[name]._replace(path=folder.path(name)) for name in names)


def fault_of(folder: Folder, name: str, file: File, *, is_thorough: bool = False) -> str | None:
    """Say how a file differs from its record. A hash and an ETag cannot be compared."""
    path = folder.path(name)
    try:
        if folder.is_remote:
            found = folder.files.pinned(path)
            is_other = file.content.startswith("etag:") and file.content != f"etag:{found.tag}"
            return "has changed" if is_other or found.size != file.size else None
        stat = os.stat(path)
        if stat.st_size != file.size:
            return "has changed"
        is_untouched = stat.st_mtime_ns == file.mtime_ns and not is_thorough
        if is_untouched or file.content.startswith("etag:"):
            return None
        content = _hash(path) if is_thorough else _hash_once(path, folder.files.stamp(path))
        return None if content == file.content else "has changed"
    except (FileNotFoundError, NotADirectoryError):
        return "is gone"
    except OSError as error:
        raise VersionError(f"{os.fsdecode(path)!r}: cannot be read: {error.strerror}") from None


def _hash(path: bytes) -> str:
    with open(path, "rb") as file:
        return f"sha256:{sha256_of(file)}"


def _hash_once(path: bytes, stamp: object) -> str:
    """A copy or a touch changes an mtime. One rank then hashes the file, and leaves a note."""
    name = short_hash(ascii(stamp).encode()).encode()
    note = os.path.join(cache_folder(b"hashes"), name[:2], name)
    with locked(os.path.dirname(note)):
        with contextlib.suppress(OSError, ValueError), open(note) as file:
            return file.read()
        content = _hash(path)
        with contextlib.suppress(OSError):
            write_atomically(os.fsdecode(note), content.encode())
        return content


def _index_as_recorded(folder: Folder, name: str, file: File, indexed: Indexed, io: str) -> None:
    """The index in place is of other content or has other options, and is not ours to replace."""
    out_dir = folder.origin.storage.index_cache + b"-versions"
    options = {"group": file.group, "salvage": file.salvage, "out_dir": out_dir, "base": b"/"}
    with locked(out_dir):
        run = folder.origin.run([folder.path(name)], mode="update", io=io, **options)
    if run.outcomes[0] in USABLE:
        indexed.update(by_name(folder, run.shards, [0]))


def _changed(folder: Folder, version: Version, faults: Mapping[str, str]) -> VersionError:
    (name, fault), *others = faults.items()
    also = f", and so for {listed(name for name, _ in others)}" if others else ""
    return VersionError(
        f"{os.fsdecode(folder.path(name))!r} {fault} since version {version.number}{also}; restore "
        f"it from a store with `ultar-dataloader pull STORE DIR --version {version.number}`, or "
        "open the folder as it stands, without a version"
    )
