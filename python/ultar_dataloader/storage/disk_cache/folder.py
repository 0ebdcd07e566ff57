"""Changes a folder, under the writers' lock.

Room is made before the state promises it, and a record is written before its slot, so a kill
between any two steps leaves a folder that is within its size and needs no repair.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ultar_dataloader._core import read_cached
from ultar_dataloader.storage.disk_cache import packs
from ultar_dataloader.storage.disk_cache.index import Index, RecordAddress, State, Tag
from ultar_dataloader.storage.disk_cache.records import HEADER_BYTES, KEY

_BUFFER_COUNT_MAX = 1024
"""What Linux takes in one `pwritev`."""


class Record(NamedTuple):
    key: bytes
    tag: Tag
    header: bytes
    data: bytes | memoryview


def set_size(folder: str, size_bytes: int) -> None:
    """Give the folder an index for this size, and keep the newest packs that fit beside it."""
    with contextlib.ExitStack() as opened:
        if old := Index.open(folder, os.O_RDWR):
            opened.callback(old.close)
            if old.size_bytes == size_bytes:
                return
        # The old table is read through its descriptor, so the folder never holds two.
        Index.remove(folder)
        state, _ = packs.make_room(folder, size_bytes=size_bytes, wanted_bytes=0, last_pack=1)
        if packs.capacity_bytes(size_bytes) <= 0:
            return
        index = Index.create(folder, size_bytes)
        opened.callback(index.close)
        index.write_state(state)
        for entries in old.entries(state) if old else ():
            index.insert(entries, state)


def store(folder: str, records: Iterable[Record], *, size_bytes: int) -> None:
    """Add the records that the folder lacks. `size_bytes` counts only if it has no index."""
    index = Index.open(folder, os.O_RDWR)
    if index is None:
        set_size(folder, size_bytes)
        index = Index.open(folder, os.O_RDWR)
    if index is None:
        return
    with contextlib.closing(index):
        data_bytes_max = packs.capacity_bytes(index.size_bytes) - HEADER_BYTES
        unique = list({x.key: x for x in records if len(x.data) <= data_bytes_max}.values())
        # Ranks often fetch the same member at once, and a second copy would push another out.
        held = _packs_holding(folder, index, unique)
        missing = [position for position in range(len(unique)) if position not in held]
        while missing:
            state = _append(folder, index, [unique[position] for position in missing])
            # Making room for some may have deleted others.
            missing = [position for position, pack in held.items() if pack < state.first_pack]
            for position in missing:
                del held[position]


def _packs_holding(folder: str, index: Index, records: Sequence[Record]) -> dict[int, int]:
    """Map the position of each record that has a sound copy to the copy's pack."""
    addresses = index.find(record.tag for record in records)
    held = {}
    for position, address in enumerate(addresses):
        object_id, offset, size = KEY.unpack(records[position].key)
        if address and read_cached(folder, object_id, [(offset, size)])[0] is not None:
            held[position] = address[0]
    return held


def _append(folder: str, index: Index, records: Sequence[Record]) -> State:
    full_bytes = packs.full_pack_bytes(index.size_bytes)
    state = index.read_state() or State(1, 1, 0)
    try:
        end = os.stat(packs.pack_path(folder, state.last_pack)).st_size
    except FileNotFoundError:
        end = full_bytes
    done_count = 0
    while done_count < len(records):
        wanted_bytes = HEADER_BYTES + len(records[done_count].data)
        if end >= full_bytes or end + wanted_bytes > state.last_pack_bytes_max:
            state, end = packs.make_room(
                folder,
                size_bytes=index.size_bytes,
                wanted_bytes=wanted_bytes,
                last_pack=state.last_pack,
            )
            index.write_state(state)
        start = end
        buffers: list[bytes | memoryview] = []
        entries: list[tuple[Tag, RecordAddress]] = []
        while done_count < len(records) and end < full_bytes:
            _, tag, header, data = records[done_count]
            record_end = end + HEADER_BYTES + len(data)
            if record_end > state.last_pack_bytes_max:
                break
            buffers += header, data
            entries.append((tag, (state.last_pack, end)))
            end = record_end
            done_count += 1
        assert entries
        _write(packs.pack_path(folder, state.last_pack), buffers, start)
        index.insert(entries, state)
    return state


def _write(path: str, buffers: list[bytes | memoryview], offset: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        done_count = 0
        while done_count < len(buffers):
            batch = buffers[done_count : done_count + _BUFFER_COUNT_MAX]
            written_bytes = os.pwritev(descriptor, batch, offset)
            offset += written_bytes
            for buffer in batch:
                if written_bytes < len(buffer):
                    buffers[done_count] = memoryview(buffer)[written_bytes:]
                    break
                written_bytes -= len(buffer)
                done_count += 1
    finally:
        os.close(descriptor)
