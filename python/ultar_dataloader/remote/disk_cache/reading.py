"""Reads records from the packs, neighbours together, and keeps those that prove sound."""

import itertools
import os
from collections.abc import Iterator, Sequence

from ultar_dataloader.remote.disk_cache.index import Place
from ultar_dataloader.remote.disk_cache.packs import pack_path
from ultar_dataloader.remote.disk_cache.records import HEADER_BYTES, KEY, header_of

_GAP_BYTES_MAX = 4 << 10
"""Copying this much costs less than another system call."""

_RUN_BYTES_MAX = 1 << 20
"""A member keeps its whole run in memory, and a short run is checked from the processor's cache."""

_PREAD_BYTES_MAX = 1 << 30
"""Linux reads less than 2 GiB in one call."""

_Wanted = tuple[int, int, int, int]
"""A record's pack, start and end, and its position in the request."""


def read_members(
    folder: str, keys: Sequence[bytes], places: Sequence[Place | None]
) -> Iterator[tuple[int, memoryview]]:
    """Yield the position in `keys`, and the data, of each member that is at its place."""
    wanted = sorted(
        (place[0], place[1], place[1] + HEADER_BYTES + KEY.unpack(keys[position])[2], position)
        for position, place in enumerate(places)
        if place is not None
    )
    for pack, in_pack in itertools.groupby(wanted, key=lambda record: record[0]):
        try:
            descriptor = os.open(pack_path(folder, pack), os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            for run_start, run_end, run in _runs(in_pack):
                content = _read(descriptor, offset=run_start, size_bytes=run_end - run_start)
                for _, start, end, position in run:
                    if end - run_start > len(content):
                        continue
                    data_start = start - run_start + HEADER_BYTES
                    header = content[start - run_start : data_start].tobytes()
                    data = content[data_start : end - run_start]
                    if header == header_of(keys[position], data):
                        yield position, data
        finally:
            os.close(descriptor)


def _runs(records: Iterator[_Wanted]) -> Iterator[tuple[int, int, list[_Wanted]]]:
    run = [next(records)]
    _, run_start, run_end, _ = run[0]
    for record in records:
        _, start, end, _ = record
        if start - run_end > _GAP_BYTES_MAX or end - run_start > _RUN_BYTES_MAX:
            yield run_start, run_end, run
            run, run_start, run_end = [], start, end
        run.append(record)
        if end > run_end:
            run_end = end
    yield run_start, run_end, run


def _read(descriptor: int, *, offset: int, size_bytes: int) -> memoryview:
    """The result is short if the file is."""
    if size_bytes <= _PREAD_BYTES_MAX:
        return memoryview(os.pread(descriptor, size_bytes, offset))
    content = memoryview(bytearray(size_bytes))
    done_bytes = 0
    while done_bytes < size_bytes:
        piece = content[done_bytes : done_bytes + _PREAD_BYTES_MAX]
        if not (read_bytes := os.preadv(descriptor, [piece], offset + done_bytes)):
            break
        done_bytes += read_bytes
    return content[:done_bytes].toreadonly()
