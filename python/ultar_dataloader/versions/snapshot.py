"""Describes the files that a folder has now, reading only those that are new or have changed."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping

from msgspec import structs

from ultar_dataloader._core import IndexShape, RunOptions, is_ours
from ultar_dataloader.errors import DamagedShardError, VersionError
from ultar_dataloader.shards.containers import packed_kind
from ultar_dataloader.shards.markers import ABOVE, in_parallel
from ultar_dataloader.shards.token_pair import companions, is_pair
from ultar_dataloader.util.shard_names import archives_among, is_archive
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.util.walk import walk
from ultar_dataloader.versions import pairs
from ultar_dataloader.versions.folder import Advance, Folder, content_of, remembered_content
from ultar_dataloader.versions.record import (
    File,
    files_of,
    is_inside,
    plain_archives_of,
    shard_names_of,
)
from ultar_dataloader.versions.shards import Indexed, by_name
from ultar_dataloader.versions.signs import folders_of

_ROW_OPTIONS = {"group", "salvage", "key_rule"}

_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/|lost\+found/)")
"""Shard discovery passes these by."""

_REMEMBERED_BYTES_MIN = 16 << 20
"""A push need not hash such a file again. A smaller one is hashed sooner than noted."""


def list_files(folder: Folder) -> dict[str, File]:
    """A local file's content is left empty."""
    if not folder.root.is_remote:
        return dict(_local_files(folder))
    return {
        name: File(found.size, f"etag:{found.tag}")
        for name, found in folder.root.files().items()
        if is_inside(name) and not any(map(_is_left_out, os.fsencode(name).split(b"/")))
    }


def shards_among(names: Collection[str]) -> list[str]:
    """By the names of a folder's files, those that it would give as shards, in their order."""
    shown = sorted((x for x in names if not _HIDDEN.search(x)), key=os.fsencode)
    archives = archives_among(shown)
    return archives or [x for x in shown if is_pair(x) and companions(x)[0] in names]


def _shard_names(folder: Folder, files: Collection[str], known: Mapping[str, File]) -> list[str]:
    """A .bin that was a shard stays one, so that damage to its .idx is an error."""
    names = shards_among(set(files) - plain_archives_of(known))
    former = [x for x in shard_names_of(known) if is_pair(x) and x in files]
    if names and is_archive(names[0]):
        pairs.refuse_beside_archives(folder, former, names)
        return names
    new = map(os.fsencode, set(names).difference(former))
    found = in_parallel(lambda name: pairs.has_idx(folder, os.fsdecode(name)), new)
    return sorted([*former, *(os.fsdecode(x) for x in found if found[x])], key=os.fsencode)


def take(
    folder: Folder, known: Mapping[str, File], advance: Advance
) -> tuple[dict[str, File], Indexed]:
    """Return all files, and the shards among them with their indexes."""
    listed = list_files(folder)
    changed = [x for x, file in listed.items() if not (x in known and file.is_same(known[x]))]
    files = {name: known.get(name, file) for name, file in listed.items()}
    files.update((name, listed[name]) for name in changed)
    names = _shard_names(folder, files, known)
    touched = {*changed, *(known.keys() - listed.keys())}
    suspects = {name for name in names if not touched.isdisjoint(files_of(name))}
    indexed = _index(folder, names, suspects, known) if names else {}

    def hash_file(name: str) -> File:
        file = _hashed(folder, name, listed[name])
        advance(file.size)
        return file

    unhashed = [name for name in changed if not listed[name].content]
    with Threads(min(8, os.cpu_count() or 1)) as pool:
        files.update(zip(unhashed, pool.map(hash_file, unhashed), strict=True))

    lister = folder.shard_set(indexed[name] for name in names).lister()
    for i, name in enumerate(names):
        shard = indexed[name]
        if shard.size != files[name].size:
            raise _in_flux(folder, name)
        if not files[name].fits(shard):
            facts = shard.row_count, shard.digest
            summary = lister.summary(i) or {}
            options = {option: summary[option] for option in summary.keys() & _ROW_OPTIONS}
            options |= {"facts": facts, "payload_digest": shard.payload_digest}
            options["is_packed"] = bool(packed_kind(summary))
            files[name] = structs.replace(files[name], **options)
            folder.keep_index(shard.index_path, facts)
    mark_subfolders(folder, names, known=shard_names_of(known))
    return files, indexed


def mark_subfolders(folder: Folder, names: list[str], *, known: list[str]) -> None:
    """The listing of a bucket's subfolder would not show that a folder above has versions."""
    for parent in sorted(folders_of(names) - folders_of(known)) if folder.root.is_remote else ():
        (folder.root / parent / ABOVE).write(b"")


def _is_left_out(name: bytes) -> bool:
    return name == b".git" or is_ours(name)


def _local_files(folder: Folder) -> Iterator[tuple[str, File]]:
    """Links are followed, as in shard discovery, unless they lead back."""
    entries = walk(folder.top, skips=lambda x: _is_left_out(x.name) or x.name == b"lost+found")
    for name, path, status, is_link, _ in entries:
        if isinstance(status, OSError):
            nowhere = VersionError(f"{os.fsdecode(path)!r}: the link leads nowhere; remove it")
            raise nowhere if is_link else status
        if stat.S_ISREG(status.st_mode):
            yield os.fsdecode(name), File(status.st_size, "", mtime_ns=status.st_mtime_ns)


def _hashed(folder: Folder, name: str, listed: File) -> File:
    is_large = listed.size >= _REMEMBERED_BYTES_MIN
    content = (remembered_content if is_large else content_of)(folder.root / name)
    if folder.look_at(name) != listed:
        raise _in_flux(folder, name)
    return structs.replace(listed, content=content)


def _in_flux(folder: Folder, name: str) -> VersionError:
    return VersionError(
        f"{str(folder.root / name)!r}: it changed while it was read; commit again when it is whole"
    )


def _index(
    folder: Folder, names: list[str], changed: set[str], known: Mapping[str, File]
) -> Indexed:
    """Give every shard a current index, with the options that it or its neighbours had."""
    inputs = folder.inputs
    survey = inputs.run(RunOptions())
    indexed = by_name(folder, survey.usable())
    suspects = [name for name in names if name in changed or name not in indexed]
    if not suspects:
        return indexed
    # The manifest may be older than these.
    options = RunOptions(base=survey.base, ignores_manifest=True)
    sound = by_name(folder, inputs.run(options, list(map(folder.path, suspects))).usable())
    sound |= {name: indexed[name] for name in indexed.keys() - suspects}
    places = {name: i for i, name in enumerate(sound)}
    lister = folder.shard_set(sound.values()).lister()

    shapes = {}
    for name in suspects:
        summary = lister.summary(places.get(name, 0)) if sound else None
        # An index that was uploaded with its shard has an mtime in place of the ETag.
        is_replaced = name in known and known[name].content.startswith("etag:")
        if name in sound and (summary is None or (folder.root.is_remote and not is_replaced)):
            continue
        like = summary or {"group": "key", "salvage": False, "meta_rules": ()}
        key_rule = like.get("key_rule", "first-dot")
        shape = IndexShape(group=like["group"], salvage=like["salvage"], key_rule=key_rule)
        if name not in sound:
            shape = (known.get(name) or File(0, "", group=like["group"], key_rule=key_rule)).shape
        # A shard's own checksums stay, whether or not its neighbours have any.
        rules, checksums = tuple(like["meta_rules"]), like.get("checksums") or None
        shapes[folder.path(name)] = shape._replace(meta_rules=rules, checksums=checksums)
    # The size and mtime of a .bin do not show that its .idx or .keys has changed.
    is_forced = is_pair(names[0])
    for run in inputs.reindex(shapes, options._replace(mode="force") if is_forced else options):
        for _, problem in run.failures():
            raise problem.as_error(DamagedShardError, f"{problem.message}; nothing was committed")
        sound |= by_name(folder, run.usable())
    if shapes:
        inputs.run(RunOptions())  # This writes the manifest anew.
    return sound
