"""Removes other tools' indexes, through which those would read shards without their edits."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.inputs import absolute_folder, upwards
from ultar_dataloader.shards.markers import in_parallel
from ultar_dataloader.storage.location import Location
from ultar_dataloader.util import cache
from ultar_dataloader.util.log import warn
from ultar_dataloader.util.wording import listed
from ultar_dataloader.versions import snapshot
from ultar_dataloader.versions.edits import read_edits
from ultar_dataloader.versions.folder import Folder
from ultar_dataloader.versions.record import File

_LINKS = b"exported-links"

_WIDS = b"shardindex.json"
_ENERGON = [
    b".nv-meta/" + x for x in (b".info.json", b".info.yaml", b"index.sqlite", b"index.uuid")
]
"""The first lists the shards. Its other files, such as the split, are the user's."""


def is_export(name: str) -> bool:
    """Whether a file is named like one that may be removed here."""
    return os.fsencode(name).endswith((b".idx", _WIDS, *_ENERGON))


def note_links(shards: Iterable[bytes]) -> None:
    """For an export in a folder of links, which the shards' own folder knows nothing of."""
    pairs = ((os.path.abspath(x), os.path.realpath(x)) for x in shards if b"://" not in x)
    if paths := [path for pair in pairs if pair[0] != pair[1] for path in pair]:
        cache.note(_LINKS, paths)


def clear(folder: Folder) -> None:
    """`remove` for the latest version's edits."""
    if not folder.history.latest:
        return
    edits = read_edits(folder.history.version(folder.history.latest), folder.fetch)
    if edited := {name for edit in edits for name in edit.places}:
        remove(folder, snapshot.list_files(folder), edited)


def remove(
    folder: Folder,
    files: Mapping[str, File],
    edited: Collection[str],
    former: Mapping[str, File] | None = None,
    rewritten: Collection[str] = (),
) -> set[str]:
    """Remove the exports of the edited shards, and those that are older than the rewritten ones.

    `files` are the folder's now, and `former` as last recorded. Return the names that have gone.
    """
    top = absolute_folder(folder.top)
    shards = _with_links(folder, {top + os.fsencode(x): x for x in [*edited, *rewritten]})

    def name_of(path: bytes) -> str | None:
        return os.fsdecode(path.removeprefix(top)) if path.startswith(top) else None

    def is_there(path: bytes) -> bool:
        if name := name_of(path):
            return name in files
        # A folder above may be closed to us.
        with contextlib.suppress(OSError):
            return folder.locate(path).exists()
        return False

    def is_wrong(path: bytes, shard: str) -> bool:
        if shard in edited:
            return True
        name, mtime_ns = name_of(path), folder.locate(path).stat().mtime_ns
        is_as_before = name and former and name in former and files[name].is_same(former[name])
        return bool(is_as_before) or mtime_ns < files[shard].mtime_ns

    def beside(shard: bytes) -> list[bytes]:
        stem = os.path.splitext(shard)[0]
        found = [x for x in (stem + b".idx", stem + b".tar.idx") if is_there(x)]
        own = (x for x in found if x != stem + b".idx" or _is_of_dali(folder.locate(x)))
        return [x for x in own if is_wrong(x, shards[shard])]

    def above(root: bytes) -> list[bytes]:
        wrong = []
        for names, read in (([_WIDS], _shards_of_wids), (_ENERGON, _shards_of_energon)):
            if is_there(path := root + names[0]):
                paths = (root + os.fsencode(x) for x in _names_in(folder.locate(path), read))
                if any(x in shards and is_wrong(path, shards[x]) for x in paths):
                    # The list goes last, so that a run which is killed can be finished.
                    wrong += [root + x for x in reversed(names) if is_there(root + x)]
        return wrong

    roots = sorted({root for shard in shards for root in upwards(shard)})
    found = [*in_parallel(beside, sorted(shards)).values(), *in_parallel(above, roots).values()]
    _remove_all(folder, gone := [path for paths in found for path in paths])
    return {name for name in map(name_of, gone) if name}


def _remove_all(folder: Folder, paths: list[bytes]) -> None:
    way_out = "export the shards that `ultar-dataloader pack --version` writes"
    for path in paths:
        try:
            folder.locate(path).remove()
        except OSError as error:
            raise VersionError(
                f"{os.fsdecode(path)!r}: other tools would read deleted or outdated samples "
                f"through this export, which cannot be removed: {error.strerror}; remove it, and "
                + way_out
            ) from None
    if paths:
        warn(f"removed exports that no longer hold: {listed(map(os.fsdecode, paths))}; {way_out}")


def _with_links(folder: Folder, shards: dict[bytes, str]) -> dict[bytes, str]:
    if folder.root.is_remote or not shards:
        return shards
    # Where a shard is itself a link, its target is another's, and is read without these edits.
    top = os.path.join(os.path.realpath(folder.top), b"")
    real = {top + os.fsencode(name): name for name in shards.values()}
    pairs = (pair for x in cache.notes(_LINKS) for pair in zip(x[::2], x[1::2], strict=False))
    links = {x: real[to] for x, to in pairs if to in real and os.path.realpath(x) == to}
    return links | shards


def _is_of_dali(location: Location) -> bool:
    """MXNet and Megatron keep files of this name too."""
    return bytes(location.read_range(0, 3)) == b"v1."


def _names_in(location: Location, read: Callable[[bytes], Iterator[str]]) -> list[str]:
    """The tool could not read a list that is malformed either."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return [os.path.normpath(name) for name in read(location.read())]
    return []


def _shards_of_wids(content: bytes) -> Iterator[str]:
    return (shard["url"] for shard in json.loads(content)["shardlist"])


def _shards_of_energon(content: bytes) -> Iterator[str]:
    yield from json.loads(content)["shard_counts"]
