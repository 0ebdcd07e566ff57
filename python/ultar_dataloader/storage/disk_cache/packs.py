"""The packs of a folder: their names, how large they grow, and which go to make room."""

import contextlib
import os
import re

from ultar_dataloader.storage.disk_cache.index import State, index_bytes

_NAME = re.compile(r"[0-9a-f]{8}\.pack")

_PACK_NUMBER_MAX = (1 << 32) - 1

_BLOCK_BYTES = 4096
"""Files count in whole blocks, so that the bound holds for `du` as well."""


def pack_path(folder: str, pack: int) -> str:
    return f"{folder}/{pack:08x}.pack"


def capacity_bytes(size_bytes: int) -> int:
    """What the index and the two folders leave for packs. It is negative in a tiny cache."""
    block_count = size_bytes // _BLOCK_BYTES - 2
    return block_count * _BLOCK_BYTES - _in_blocks(index_bytes(size_bytes))


def full_pack_bytes(size_bytes: int) -> int:
    """A pack of this size takes no more records.

    Small packs lose little when one goes, but each wastes part of a block. The greatest size keeps
    a record's offset within the 32 bits that a slot has for it.
    """
    return min(max(size_bytes // 64, min(size_bytes // 4, 128 << 10)), 1 << 30)


def make_room(
    folder: str, *, size_bytes: int, wanted_bytes: int, last_pack: int
) -> tuple[State, int]:
    """Delete the oldest packs until `wanted_bytes` fit; return the state and the last pack's size.

    It goes by the files themselves, so no crash or deletion leaves the count wrong for long.
    """
    sizes = _pack_sizes(folder)
    last_pack = max(last_pack, *sizes, 1)
    free_bytes = capacity_bytes(size_bytes) - sum(map(_in_blocks, sizes.values()))
    is_renumbering = last_pack == _PACK_NUMBER_MAX
    if sizes.get(last_pack, 0) >= full_pack_bytes(size_bytes):
        last_pack += 1
    for pack in sorted(sizes):
        if free_bytes >= wanted_bytes and not is_renumbering:
            break
        with contextlib.suppress(FileNotFoundError):
            os.unlink(pack_path(folder, pack))
        free_bytes += _in_blocks(sizes.pop(pack))
        if pack == last_pack:
            # Under the same number, the slots of its records would seem to be in use.
            last_pack += 1
    if is_renumbering:
        last_pack = 1
    last_pack_bytes = sizes.get(last_pack, 0)
    last_pack_bytes_max = max(_in_blocks(last_pack_bytes) + free_bytes, 0)
    first_pack = max(min(sizes, default=last_pack), 1)
    return State(first_pack, last_pack, last_pack_bytes_max), last_pack_bytes


def _pack_sizes(folder: str) -> dict[int, int]:
    sizes = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            if _NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    sizes[int(entry.name[:8], 16)] = entry.stat().st_size
    return sizes


def _in_blocks(size_bytes: int) -> int:
    return -(-size_bytes // _BLOCK_BYTES) * _BLOCK_BYTES
