"""Describes the files that a folder has now, reading only those that are new or have changed."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ultar_dataloader._core import IndexerRun
from ultar_dataloader._layer import Layer
from ultar_dataloader._markers import ABOVE
from ultar_dataloader._reports import USABLE
from ultar_dataloader.errors import DamagedShardError, VersionError
from ultar_dataloader.versions.folder import Folder, sha256_of
from ultar_dataloader.versions.record import File, is_inside
from ultar_dataloader.versions.shards import Indexed, by_name, shards_of

_DERIVED = re.compile(r"(?s)\.git|\.ultar([-.].*)?|ultar\.(manifest|keys(\..*)?)|.*\.utix")
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/|lost\+found/)")
"""Shard discovery passes these by."""

Advance = Callable[[int], object]


def list_files(folder: Folder) -> dict[str, File]:
    """A local file's content is left empty."""
    if not folder.is_remote:
        return dict(_walk(folder, folder.top, ()))
    return {
        name: File(found.size, f"etag:{found.tag}")
        for name, found in folder.files.objects_below(folder.top).items()
        if is_inside(name) and not any(map(_DERIVED.fullmatch, name.split("/")))
    }


def is_unchanged(now: File, known: File | None) -> bool:
    if known is None or now.size != known.size:
        return False
    return now.content == known.content if now.content else now.mtime_ns == known.mtime_ns != 0


def take(
    folder: Folder, known: Mapping[str, File], advance: Advance
) -> tuple[dict[str, File], Layer]:
    """Return all files, and the layer of the shards. `advance` is told of the bytes hashed."""
    listed = list_files(folder)
    changed = [name for name, file in listed.items() if not is_unchanged(file, known.get(name))]
    files = {name: known.get(name, file) for name, file in listed.items()}
    files.update((name, listed[name]) for name in changed)
    names = [name for name in files if name.lower().endswith(".tar") and not _HIDDEN.search(name)]
    names.sort(key=os.fsencode)
    indexed = _index(folder, names, set(changed), known) if names else {}
    layer = Layer(shards_of(folder, names, indexed), fields=None, io="auto", origin=folder.origin)

    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        unhashed = [] if folder.is_remote else changed
        hashed = pool.map(lambda name: _hashed(folder.path(name), listed[name]), unhashed)
        for name, file in zip(unhashed, hashed, strict=True):
            files[name] = file
            advance(file.size)
    finally:
        pool.shutdown(cancel_futures=True)

    lister = layer.lister()
    for i, name in enumerate(names):
        shard = indexed[name]
        if shard.size != files[name].size:
            raise _in_flux(folder.path(name))
        if not files[name].fits(shard):
            facts = shard.row_count, shard.digest
            summary = lister.summary(i) or {}
            options = {option: summary[option] for option in ("group", "salvage") if summary}
            options |= {"facts": facts, "payload_digest": shard.payload_digest}
            files[name] = files[name]._replace(**options)
            folder.keep_index(shard.index_path, facts)
    if folder.is_remote:
        for parent in sorted(_parents(names) - _parents([x for x in known if known[x].facts])):
            folder.files.create(folder.path(parent) + ABOVE, b"")
    return files, layer


def _parents(names: list[str]) -> set[str]:
    return {name[: slash.end()] for name in names for slash in re.finditer("/", name)}


def _walk(folder: Folder, path: bytes, above: tuple[Any, ...]) -> Iterator[tuple[str, File]]:
    """Links are followed, as in shard discovery, unless they lead back."""
    here = os.stat(path)[stat.ST_INO : stat.ST_DEV + 1]
    if here in above:
        return
    for entry in list(os.scandir(path)):
        if _DERIVED.fullmatch(os.fsdecode(entry.name)) or entry.name == b"lost+found":
            continue
        if entry.is_dir():
            yield from _walk(folder, entry.path, (*above, here))
        elif entry.is_file():
            found = entry.stat()
            yield folder.name(entry.path), File(found.st_size, "", mtime_ns=found.st_mtime_ns)
        elif entry.is_symlink() and not os.path.exists(entry.path):
            raise VersionError(f"{os.fsdecode(entry.path)!r}: the link leads nowhere; remove it")


def _hashed(path: bytes, listed: File) -> File:
    with open(path, "rb") as file:
        digest = sha256_of(file)
    after = os.stat(path)
    if (after.st_size, after.st_mtime_ns) != (listed.size, listed.mtime_ns):
        raise _in_flux(path)
    return listed._replace(content=f"sha256:{digest}")


def _in_flux(path: bytes) -> VersionError:
    return VersionError(
        f"{os.fsdecode(path)!r}: it changed while it was being read; commit again when it is whole"
    )


def _index(
    folder: Folder, names: list[str], changed: set[str], known: Mapping[str, File]
) -> Indexed:
    """Give every shard a current index, with the options that it or its neighbours had."""
    origin = folder.origin
    survey = origin.run(mode="inspect", io="auto")
    indexed = _usable(folder, survey)
    suspects = [name for name in names if name in changed or name not in indexed]
    if not suspects:
        return indexed
    common: dict[str, Any] = {"io": "auto", "base": survey.base}
    # The manifest may be older than these.
    paths = list(map(folder.path, suspects))
    sound = _usable(folder, origin.run(paths, mode="inspect", ignores_manifest=True, **common))
    sound |= {name: indexed[name] for name in indexed.keys() - suspects}
    places = {name: i for i, name in enumerate(sound)}
    shards = shards_of(folder, list(sound), sound)
    lister = Layer(shards, fields=None, io="auto", origin=origin).lister()

    batches: dict[tuple[str, bool, tuple[str, ...], bool | None], list[bytes]] = {}
    for name in suspects:
        summary = lister.summary(places.get(name, 0)) if sound else None
        # An index that was uploaded with its shard has an mtime in place of the ETag.
        is_replaced = name in known and known[name].content.startswith("etag:")
        if name in sound and (summary is None or (folder.is_remote and not is_replaced)):
            continue
        options = summary or {"group": "key", "salvage": False, "meta_rules": ()}
        if name not in sound:
            before = known.get(name) or File(0, "", group=options["group"])
            options |= {"group": before.group, "salvage": before.salvage}
        # A shard's own checksums stay, whether or not its neighbours have any.
        checksums = options.get("checksums") or None
        batch = options["group"], options["salvage"], tuple(options["meta_rules"]), checksums
        batches.setdefault(batch, []).append(folder.path(name))
    for (group, salvage, rules, checksums), paths in batches.items():
        shape = {"group": group, "salvage": salvage, "meta_rules": rules, "checksums": checksums}
        run = origin.run(paths, mode="update", **shape, **common)
        for i in (i for i, outcome in enumerate(run.outcomes) if outcome not in USABLE):
            raise DamagedShardError(f"{run.report(i)['error']}; nothing was committed")
        sound |= _usable(folder, run)
    if batches:
        origin.run(mode="inspect", io="auto")  # This writes the manifest anew.
    return sound


def _usable(folder: Folder, run: IndexerRun) -> Indexed:
    return by_name(folder, run.shards, (i for i, x in enumerate(run.outcomes) if x in USABLE))
