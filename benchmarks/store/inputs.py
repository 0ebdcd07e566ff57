"""The files that the store's cases push, before and after each change."""

import hashlib
import math
import os
import random
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from benchmarks.harness.processes import require_module
from benchmarks.harness.runner import progress
from benchmarks.harness.workloads import IMAGE
from benchmarks.harness.workspace import Workspace

CSV_BYTES = 2 * 10**9
SMALL_FILE_COUNT = 100_000
SMALL_FILE_BYTES = 10_000
SAMPLE_SHARE = 0.2
"""Of the small files, for a peer that would take minutes over all of them."""
REPLACED_COUNT = 10

_CSV_NAME = "table.csv"
_CSV_HEADER = b"id,label,text\n"
_LINE_BYTES = 100
_LABEL_OFFSET = 11
_BLOCK_LINES = 100_000

Digests = dict[str, bytes]


def files_in(folder: Path) -> dict[str, Path]:
    return {
        os.path.join(parent, name)[len(str(folder)) + 1 :]: Path(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
    }


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in files_in(folder).values())


def digest_of(path: Path) -> bytes:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 16):
            digest.update(piece)
    return digest.digest()


def member_digests(folder: Path) -> Digests:
    """What `tarfile` finds in a folder's shards."""
    digests = {}
    for shard in folder.glob("*.tar"):
        with open(shard, "rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for info in tar:
                payload = os.pread(file.fileno(), info.size, info.offset_data)
                digests[info.name] = hashlib.sha256(payload).digest()
    return digests


def read_through(folder: Path) -> None:
    """Put the files into the page cache, with nothing left to write back."""
    os.sync()
    buffer = bytearray(1 << 20)
    for path in files_in(folder).values():
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


class Files:
    """A folder whose files are never changed, so that every tool can be given links to them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def digests(self) -> Digests:
        return {name: digest_of(path) for name, path in files_in(self.folder).items()}

    def link_into(self, folder: Path) -> None:
        for name, path in files_in(self.folder).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)
            (folder / name).hardlink_to(path)


class Inputs:
    """Each is written when it is first used, and all are removed by `release` or at exit."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.small_file_count = math.ceil(SMALL_FILE_COUNT * workspace.scale)
        self._line_count = math.ceil(CSV_BYTES * workspace.scale / _LINE_BYTES)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root.name))

    def release(self) -> None:
        self._root.cleanup()

    @cached_property
    def _root(self) -> "tempfile.TemporaryDirectory[str]":
        self.workspace.scratch.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="store-", dir=self.workspace.scratch)

    def _written(self, what: str, write: Callable[[Path], object]) -> Files:
        progress(f"writing {what}")
        folder = self.new_folder()
        write(folder)
        return Files(folder)

    @cached_property
    def image(self) -> Files:
        # Not links, because DVC makes the files that it adds read-only.
        def write(folder: Path) -> None:
            for shard in self.workspace.shards(IMAGE).paths:
                shutil.copyfile(shard, folder / shard.name)

        return self._written("a copy of image", write)

    @cached_property
    def image_replaced(self) -> Files:
        """The one shard that changes."""
        shards = self.workspace.shards(IMAGE)
        shard = shards.paths[len(shards.paths) // 2]
        rng = random.Random("replaced")
        row_count = shards.workload.rows_per_shard
        rows = set(rng.sample(range(row_count), min(REPLACED_COUNT, row_count)))

        def change(position: int, info: tarfile.TarInfo, payload: bytes) -> bytes:
            if position // len(IMAGE.fields) not in rows:
                return payload
            # Another size moves all that follows.
            return rng.randbytes(max(1, round(len(payload) * rng.uniform(0.8, 1.2))))

        return self._written("the changed shard", lambda folder: _rewrite(shard, folder, change))

    @cached_property
    def image_repacked(self) -> Files:
        rng = random.Random("repacked")

        def change(position: int, info: tarfile.TarInfo, payload: bytes) -> bytes:
            info.mtime = 1_800_000_000 + position / 100 + rng.random() / 100
            info.uid, info.gid, info.uname, info.gname = 1234, 100, "another", "users"
            info.pax_headers = {}
            return payload

        def write(folder: Path) -> None:
            for shard in self.workspace.shards(IMAGE).paths:
                _rewrite(shard, folder, change)

        return self._written("image with new dates and owner", write)

    @cached_property
    def csv(self) -> Files:
        require_module("numpy")
        return self._written("the CSV", lambda folder: _write_csv(folder, self._line_count))

    @cached_property
    def csv_edited(self) -> Files:
        def write(folder: Path) -> None:
            source = self.csv.folder / _CSV_NAME
            with open(source, "rb") as old, open(folder / _CSV_NAME, "wb") as new:
                new.write(old.readline() + b"9999999998,001,a line at the top\n")
                middle_offset = new.tell() + self._line_count // 2 * _LINE_BYTES
                shutil.copyfileobj(old, new, 1 << 20)
                new.write(b"9999999999,002,a line at the end\n")
                new.seek(middle_offset + _LABEL_OFFSET)
                new.write(b"cat")

        return self._written("the edited CSV", write)

    @cached_property
    def small_files(self) -> Files:
        return self._small_files(self.small_file_count)

    @cached_property
    def small_files_sample(self) -> Files:
        return self._small_files(math.ceil(self.small_file_count * SAMPLE_SHARE))

    def _small_files(self, count: int) -> Files:
        def write(folder: Path) -> None:
            rng = random.Random("small files")
            for number in range(count):
                path = folder / f"{number // 1000:03d}" / f"{number:06d}.bin"
                if number % 1000 == 0:
                    path.parent.mkdir()
                path.write_bytes(rng.randbytes(SMALL_FILE_BYTES))

        return self._written(f"{count:,} small files", write)


def _rewrite(
    shard: Path, folder: Path, change: Callable[[int, tarfile.TarInfo, bytes], bytes]
) -> None:
    """What `change` leaves alone keeps its bytes."""
    with (
        open(shard, "rb") as old,
        tarfile.open(fileobj=old, mode="r:") as tar,
        open(folder / shard.name, "wb") as new,
    ):
        for position, info in enumerate(tar):
            payload = change(position, info, os.pread(old.fileno(), info.size, info.offset_data))
            info.size = len(payload)
            new.writelines([info.tobuf(tarfile.PAX_FORMAT), payload, bytes(-info.size % 512)])
        new.write(bytes(1024))


def _write_csv(folder: Path, line_count: int) -> None:
    """Each line has an id, a label and random hex digits, so it compresses by about half."""
    import numpy

    rng = numpy.random.default_rng(0)
    text_bytes = _LINE_BYTES - _LABEL_OFFSET - 5
    powers = 10 ** numpy.arange(9, -1, -1, dtype=numpy.uint32)
    with open(folder / _CSV_NAME, "wb") as file:
        file.write(_CSV_HEADER)
        for start in range(0, line_count, _BLOCK_LINES):
            ids = numpy.arange(start, min(start + _BLOCK_LINES, line_count), dtype=numpy.uint32)
            lines = numpy.full((len(ids), _LINE_BYTES), ord(","), numpy.uint8)
            lines[:, :10] = ids[:, None] // powers % 10 + ord("0")
            labels = rng.integers(ord("0"), ord("9") + 1, (len(ids), 3), numpy.uint8)
            lines[:, _LABEL_OFFSET : _LABEL_OFFSET + 3] = labels
            text = rng.bytes(len(ids) * text_bytes // 2).hex().encode()
            lines[:, _LABEL_OFFSET + 4 : -1] = numpy.frombuffer(text, "u1").reshape(len(ids), -1)
            lines[:, -1] = ord("\n")
            file.write(lines.data)
