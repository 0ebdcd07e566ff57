"""Opens the shards of a version in its folder, and checks that they are still the same."""

from collections.abc import Iterable, Iterator, Mapping

from ultar_dataloader._core import IndexerRun, IndexShape, Outcome, RunOptions, Shard, Shards
from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.survey import open_available
from ultar_dataloader.util.locks import locked
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions.folder import Folder, content_of, remembered_content
from ultar_dataloader.versions.history import Version
from ultar_dataloader.versions.record import File, files_of, is_own

Indexed = dict[str, Shard]
"""By name."""


def open_checked(folder: Folder, version: Version, *, io: str, build: bool) -> Shards:
    """Raise unless each shard has the recorded content."""
    names = version.shard_names
    # This lists a bucket, so that the ETags cost no further request.
    indexed = available(folder, names, io=io, build=build)
    parts = _recorded_files(version, names)
    with Threads(8) as pool:
        faults = list(pool.map(lambda name: fault_of(folder, name, version.files[name]), parts))
    if changed := {name: fault for name, fault in zip(parts, faults, strict=True) if fault}:
        raise _changed(folder, version, changed)
    for name in differing(version, indexed) if build else ():
        _index_as_recorded(folder, name, version.files[name], indexed, io)
    if others := differing(version, indexed):
        fault = "has changed" if build else "has changed, or has no index of its recorded rows"
        raise _changed(folder, version, dict.fromkeys(others, fault))
    return Shards.of(indexed[name] for name in names)


def available(folder: Folder, names: Iterable[str], *, io: str, build: bool) -> Indexed:
    """Those of the shards that are there, with an index."""
    wanted = set(map(folder.path, names))
    shards = open_available(folder.inputs, wanted, io=io, build=build) if wanted else None
    return by_name(folder, map(shards.at, range(len(shards.paths)))) if shards else {}


def by_name(folder: Folder, shards: Iterable[Shard]) -> Indexed:
    named = ((folder.name(shard.path), shard) for shard in shards)
    return {name: shard._replace(path=folder.path(name)) for name, shard in named}


def differing(version: Version, indexed: Indexed) -> list[str]:
    """The version's shards whose indexes do not have the recorded rows."""
    files = version.files
    return [x for x in version.shard_names if x not in indexed or not files[x].fits(indexed[x])]


def as_recorded(
    folder: Folder, version: Version, names: list[str], *, checked: Iterable[str] = ()
) -> Indexed:
    """Raise unless these shards' indexes are as recorded, and the content of the `checked` ones."""
    indexed = available(folder, names, io="auto", build=True)
    changed = set(differing(version, indexed)).intersection(names)
    parts = _recorded_files(version, checked)
    changed.update(name for name in parts if fault_of(folder, name, version.files[name]))
    if changed:
        raise VersionError(
            f"{folder.label!r}: shards have changed or gone since version {version.number}: "
            f"{listed(sorted(changed))}; record that first with `ultar-dataloader commit`"
        )
    return indexed


def fault_of(folder: Folder, name: str, file: File, *, is_thorough: bool = False) -> str | None:
    """Say how a file differs from its record."""
    location = folder.root / name
    try:
        now = folder.look_at(name)
        is_same = now.is_same(file)
        can_hash = not now.content and file.content.startswith("sha256:")
        if can_hash and is_same is not False and is_thorough:
            is_same = content_of(location) == file.content
        elif can_hash and is_same is None:
            # A copy or a touch changes an mtime. One rank then hashes the file for all.
            is_same = remembered_content(location) == file.content
        return "has changed" if is_same is False else None
    except (FileNotFoundError, NotADirectoryError):
        return "is gone"
    except OSError as error:
        raise VersionError(f"{str(location)!r}: cannot be read: {error.strerror}") from None


def problems_of(folder: Folder, number: int | str | None) -> Iterator[str]:
    """Hash all files of a version; without a number, the latest's deletions and overlays."""
    try:
        if not (number or folder.history.latest):
            return
        version = folder.history.version(number or folder.history.latest)
    except VersionError as error:
        yield str(error)
        return
    for name, file in version.files.items():
        if (number or is_own(name)) and (fault := fault_of(folder, name, file, is_thorough=True)):
            yield (
                f"{str(folder.root / name)!r} {fault} since version {version.number}; "
                "restore it from a store with `ultar-dataloader pull`"
            )


def rescan(inputs: Inputs, path: bytes, shape: IndexShape, options: RunOptions) -> IndexerRun:
    """Index a shard whose content is as recorded.

    The release that recorded it may have taken what now needs `--salvage`, such as a link.
    """
    (run,) = inputs.reindex({path: shape}, options)
    if run.outcomes[0] == Outcome.DAMAGED_SHARD and not shape.salvage:
        (run,) = inputs.reindex({path: shape._replace(salvage=True)}, options)
    return run


def _recorded_files(version: Version, shards: Iterable[str]) -> list[str]:
    return [name for shard in shards for name in files_of(shard) if name in version.files]


def _index_as_recorded(folder: Folder, name: str, file: File, indexed: Indexed, io: str) -> None:
    """The index in place is of other content or has other options, and is not ours to replace."""
    out_dir = folder.inputs.storage.index_cache + b"-versions"
    with locked(out_dir):
        options = RunOptions(io=io, out_dir=out_dir, base=b"/")
        run = rescan(folder.inputs, folder.path(name), file.shape, options)
    indexed.update(by_name(folder, run.usable()))


def _changed(folder: Folder, version: Version, faults: Mapping[str, str]) -> VersionError:
    (name, fault), *others = faults.items()
    also = f", and so for {listed(name for name, _ in others)}" if others else ""
    return VersionError(
        f"{str(folder.root / name)!r} {fault} since version {version.number}{also}; restore "
        f"it from a store with `ultar-dataloader pull STORE DIR --version {version.number}`, or "
        "open the folder as it stands, without a version"
    )
