"""The peers that seek in a gzipped tar. Each writes an index, and opens a shard with it."""

import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness.processes import find_program, run

Read = Callable[[tarfile.TarInfo], bytes]


class Seeker(NamedTuple):
    """Both take the shard, the index, and the bytes between its seek points."""

    write_index: Callable[[Path, Path, int], object]
    open: Callable[[Path, Path, int], Read]


def _reading(file: Any) -> Read:
    def read(member: tarfile.TarInfo) -> bytes:
        file.seek(member.offset_data)
        return bytes(file.read(member.size))

    return read


def _index_rapidgzip(shard: Path, index: Path, spacing: int) -> None:
    # In this format it compresses the windows, and leaves out what is not referred to.
    options = ["--index-format", "gztool", "--chunk-size", str(spacing >> 10)]
    run([find_program("rapidgzip"), *options, "--export-index", index, shard])


def _open_rapidgzip(shard: Path, index: Path, spacing: int) -> Read:
    import rapidgzip

    file = rapidgzip.RapidgzipFile(str(shard), parallelization=1, chunk_size=spacing)
    file.import_index(str(index))
    return _reading(file)


def _index_indexed_gzip(shard: Path, index: Path, spacing: int) -> None:
    from indexed_gzip import IndexedGzipFile

    with IndexedGzipFile(str(shard), spacing=spacing) as file:
        file.build_full_index()
        file.export_index(str(index))


def _open_indexed_gzip(shard: Path, index: Path, spacing: int) -> Read:
    from indexed_gzip import IndexedGzipFile

    # Its usual buffer would inflate four spacings for each row.
    options = {"spacing": spacing, "buffer_size": 1 << 14, "drop_handles": False}
    return _reading(IndexedGzipFile(str(shard), index_file=str(index), **options))


def ratarmount_source(shard: Path, index: Path, spacing: int = 16 << 20) -> Any:
    """What it mounts, without the cost of FUSE. It writes the index if there is none."""
    from ratarmountcore.mountsource.formats.tar import SQLiteIndexedTar

    return SQLiteIndexedTar(
        str(shard), indexFilePath=str(index), writeIndex=True, gzipSeekPointSpacing=spacing
    )


def _open_ratarmount(shard: Path, index: Path, spacing: int) -> Read:
    source = ratarmount_source(shard, index, spacing)
    return lambda member: source.read(source.lookup(f"/{member.name}"), member.size, 0)


SEEKERS = {
    "rapidgzip": Seeker(_index_rapidgzip, _open_rapidgzip),
    "indexed_gzip": Seeker(_index_indexed_gzip, _open_indexed_gzip),
    "ratarmount": Seeker(lambda *given: ratarmount_source(*given).close(), _open_ratarmount),
}
