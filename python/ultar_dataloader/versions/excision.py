"""Writes a shard anew without some rows. The other rows stay as they are."""

import hashlib
import os
from collections.abc import Collection, Sequence
from typing import BinaryIO, NamedTuple

from ultar_dataloader._core import USABLE, IndexShape, RunOptions, Shard
from ultar_dataloader.errors import VersionError
from ultar_dataloader.shards.token_pair import companions
from ultar_dataloader.storage.location import Location
from ultar_dataloader.util.temporaries import scratch_folder
from ultar_dataloader.versions import pairs
from ultar_dataloader.versions.folder import Advance, Folder, sha256_of

_TAR_BLOCK_BYTES = 512
_COPY_BYTES = 4 << 20


class _Layout(NamedTuple):
    cuts: list[tuple[int, int]]
    """The start and stop of each member that is to go, with its headers and padding."""
    rest_digest: bytes
    """Of the keys, fields and sizes of the other rows."""


def write_without(
    folder: Folder,
    shard: Shard,
    shape: IndexShape,
    rows: Collection[int],
    *,
    source: BinaryIO,
    target: BinaryIO,
    advance: Advance,
) -> str:
    """Return the SHA-256 of `target`, which a scan has shown to have exactly the other rows."""
    cuts, expected = _layout(folder, shard, set(rows))
    digest, offset = hashlib.sha256(), 0
    for start, stop in [*sorted(cuts), (shard.size, shard.size)]:
        source.seek(offset)
        while offset < start and (block := source.read(min(start - offset, _COPY_BYTES))):
            digest.update(block)
            offset += target.write(block)
            advance(len(block))
        offset = max(offset, stop)
    target.flush()

    _require_rows(folder, shard, shape._replace(salvage=True), target.name, expected)
    return digest.hexdigest()


def write_pair_without(
    folder: Folder,
    shard: Shard,
    rows: Collection[int],
    *,
    target: BinaryIO,
    staged: Sequence[Location],
    advance: Advance,
) -> str:
    """The same for a token pair, whose new .idx and .keys it writes to `staged`."""
    listings = folder.shard_set([shard]).lister().listings(range(shard.row_count), keys=True)
    keys = [key for listing in listings for key in listing.keys]
    with scratch_folder() as scratch:
        os.symlink(os.path.abspath(target.name), path := str(scratch / "new.bin"))
        idx_path, keys_path = companions(path)
        with open(idx_path, "w+b") as idx_file, open(keys_path, "w+b") as keys_file:
            name, targets = folder.name(shard.path), (target, idx_file, keys_file)
            pairs.write_without(folder, name, rows, keys, targets=targets, advance=advance)
            expected = _layout(folder, shard, set(rows)).rest_digest
            _require_rows(folder, shard, IndexShape(), path, expected)
            for file, location in zip(targets[1:], staged, strict=True):
                file.seek(0)
                location.write(file)
        with open(path, "rb") as written:
            return sha256_of(written)


def _require_rows(folder: Folder, old: Shard, shape: IndexShape, path: str, digest: bytes) -> None:
    with scratch_folder() as scratch:
        shape = shape._replace(fmt="msgpack", meta_rules=(), checksums=False)
        options = RunOptions("force", shape=shape, out_dir=bytes(scratch), keeps_manifests=True)
        run = folder.inputs.run(options, [os.fsencode(path)])
        is_sound = run.outcomes[0] in USABLE
        if not is_sound or _layout(folder, run.shards.at(0), set()).rest_digest != digest:
            raise VersionError(
                f"{os.fsdecode(old.path)!r}: it is left as it is, since other rows would change "
                "without the deleted ones, as where members are hard links; write the dataset "
                "anew with `ultar-dataloader pack`, and remove this copy"
            )


def _layout(folder: Folder, shard: Shard, rows: set[int]) -> _Layout:
    lister = folder.shard_set([shard]).lister()
    cuts, digest, first = [], hashlib.sha256(), 0
    for listing in lister.listings(range(shard.row_count), keys=True, members=True):
        triples = zip(listing.rows(), listing.by_row(listing.member_starts), strict=True)
        for row, ((key, members), starts) in enumerate(triples, first):
            if row not in rows:
                digest.update(repr((key, [(field, size) for field, _, size in members])).encode())
                continue
            for start, (_, offset, size) in zip(starts, members, strict=True):
                cuts.append((start, offset + size + -size % _TAR_BLOCK_BYTES))
        first += listing.row_count
    return _Layout(cuts, digest.digest())
