"""Megatron-Energon's files: `SHARD.tar.idx` beside each shard, and `.nv-meta/`."""

import hashlib
import json
import os
import re
from array import array
from collections.abc import Sequence

from ultar_dataloader.export import energon_split
from ultar_dataloader.export.adjacency import Adjacency
from ultar_dataloader.export.destination import Destination
from ultar_dataloader.export.shard import BLOCK_BYTES, RENAME, ExportedShard
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted

_INFO = ".nv-meta/.info.json"
_OLD_INFO = ".nv-meta/.info.yaml"
_DATASET = ".nv-meta/dataset.yaml"
_SQLITE = ".nv-meta/index.sqlite"
_UUID = ".nv-meta/index.uuid"

_UUID_VERSION = "8"
"""The version for custom UUIDs. Those of Energon's own prepare have a 4."""

_OWN_FIELDS = {b"__key__", b"__shard__", b"__restore_key__", b"__sources__"}


def export(
    shards: Sequence[ExportedShard],
    destination: Destination,
    *,
    ratios: Sequence[float] | None,
    sqlite: bool,
    overwrite: bool,
) -> None:
    _remove_database_of_changed_shards(shards, destination)
    for shard in shards:
        if re.search("[\udc80-\udcff]", shard.name):
            raise shard.name_refusal("Energon lists shards as UTF-8, which this name is not")
    energon_split.settle([x.name for x in shards], destination, ratios=ratios, overwrite=overwrite)
    if destination.exists(_DATASET) and not overwrite:
        destination.notes.append(f"kept {destination.label(_DATASET)}")
    else:
        destination.add(_DATASET, [b"__module__: megatron.energon\n__class__: CrudeWebdataset\n"])

    with progress("exporting", sum(shard.row_count for shard in shards)) as advance:
        for shard in shards:
            destination.add(index_name(shard), [_offsets(shard).tobytes()])
            advance(shard.row_count)
    info = {"shard_counts": {x.name: x.row_count for x in shards}}
    destination.add(_INFO, [json.dumps(info, indent=2).encode(), b"\n"])
    if destination.exists(_OLD_INFO):
        # Older releases read only this one.
        destination.add(_OLD_INFO, [energon_split.yaml_of(info)])
    _settle_database(shards, destination, is_wanted=sqlite)


def index_name(shard: ExportedShard) -> str:
    return os.path.splitext(shard.name)[0] + ".tar.idx"


def _settle_database(
    shards: Sequence[ExportedShard], destination: Destination, *, is_wanted: bool
) -> None:
    """A database goes before the UUID changes, and comes after. So the UUID vouches for it."""
    uuid = _uuid(shards)
    destination.add(_UUID, [uuid])
    is_current = destination.read(_UUID) == uuid
    if not is_current:
        destination.outdate(_SQLITE)
    label = destination.label(_SQLITE)
    if is_wanted:
        from ultar_dataloader.export import energon_sqlite

        if destination.exists(_SQLITE):
            destination.notes.append(
                f"replaced {label}; any media metadata needs `energon prepare-media` again"
            )
        energon_sqlite.build(destination.reserve(_SQLITE), shards, _offsets, label=label)
    elif destination.exists(_SQLITE) and is_current:
        destination.notes.append(f"kept {label}, which is current")
    elif destination.exists(_SQLITE):
        destination.warnings.append(
            f"removed {label}, which may not match the shards; --sqlite makes a new one"
        )


def _remove_database_of_changed_shards(
    shards: Sequence[ExportedShard], destination: Destination
) -> None:
    """It gives wrong bytes by now, so it goes even if this export is refused."""
    uuid = destination.read(_UUID) or b""
    if uuid[14:15] != _UUID_VERSION.encode() or not destination.exists(_SQLITE):
        return
    by_name = {shard.name: shard for shard in shards}
    try:
        names = json.loads(destination.read(_INFO) or b"")["shard_counts"]
        has_changed = _uuid([by_name[name] for name in names]) != uuid
    except (ValueError, LookupError, TypeError):
        return
    if has_changed:
        destination.remove_now(_SQLITE, reason="as its shards have changed; --sqlite makes one")


def _uuid(shards: Sequence[ExportedShard]) -> bytes:
    """Energon caches joins under it, so it changes with the rows and with nothing else."""
    facts = [(x.name, x.shard_bytes, x.row_count, x.digest) for x in shards]
    x = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
    return f"{x[:8]}-{x[8:12]}-{_UUID_VERSION}{x[12:15]}-8{x[15:18]}-{x[18:30]}".encode()


def _offsets(shard: ExportedShard) -> "array[int]":
    """Where each row starts, and where the last entry ends. Energon parses what lies between."""
    _check_dialect(shard)
    offsets = array("Q")
    adjacency = Adjacency(shard, tool="Energon", objection=_objection, minds_global_headers=True)
    for first, listing in shard.listings(members=not shard.is_plain):
        adjacency.check(first, listing)
        if not _OWN_FIELDS.isdisjoint(listing.fields) or b"\n" in b"".join(listing.keys):
            _check_names(shard, range(first, first + listing.row_count))
        offsets += listing.starts
    offsets.append(adjacency.finish())
    return offsets


def _check_dialect(shard: ExportedShard) -> None:
    """GNU tar's incremental archives have times where Python's tarfile expects a folder."""
    header = shard.block_at(shard.row(0).member_offsets[0] - BLOCK_BYTES)
    if header[257:263] == b"ustar " and header[345]:
        raise shard.refusal(
            0,
            "its header has an access time, which Energon would take for part of its name",
            "unpack the shard and pack it again without `tar --incremental`",
        )


def _check_names(shard: ExportedShard, rows: range) -> None:
    for row_number in rows:
        listing = shard.row(row_number)
        for field in map(listing.fields.__getitem__, listing.member_fields):
            name = listing.keys[0] + b"." + field
            if field in _OWN_FIELDS:
                reason = f"{quoted(name)} has a field that Energon sets itself"
                raise shard.refusal(row_number, reason, RENAME)
            if not _is_part_of_sample(os.fsdecode(name)):
                reason = f"Energon would skip {quoted(name)}, for the line break in its name"
                raise shard.refusal(row_number, reason, RENAME)


def _objection(name: str) -> str | None:
    return "would take for part of a sample" if _is_part_of_sample(name) else None


def _is_part_of_sample(name: str) -> bool:
    top = name.partition("/")[0]
    if len(top) >= 4 and top.startswith("__") and top.endswith("__"):
        return False
    dot = name.find(".", name.rfind("/") + 1)
    if dot < 0:
        return False
    # A key must end in something without dots, and what precedes that must be folders on one line.
    key = name[:dot]
    stem_start = key.find("/", key.rfind(".")) + 1 if "." in key else 0
    return stem_start < len(key) and "\n" not in key[:stem_start]
