"""Writes shards for tests, and runs the installed programs."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CORPUS = REPOSITORY.parent / "shared" / "corpus"
BINARY = Path(sys.executable).parent / "ultar-index"


def write_tar(path, members, *, format=tarfile.PAX_FORMAT, mtime=0):
    """Write (name, bytes) pairs with tarfile, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as tar:
        for name, payload in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(payload), mtime
            tar.addfile(info, io.BytesIO(payload))
    return path


def numbered_members(numbers, *, prefix="", padding=0):
    """Row n has the key n in six digits, a `txt` that follows from it, and a `json`."""
    for n in numbers:
        yield f"{prefix}{n:06d}.txt", text_of(n, padding)
        yield f"{prefix}{n:06d}.json", json.dumps({"n": n}).encode()


def text_of(number, padding=0):
    return f"row {number}".encode().ljust(padding, b".")


def write_numbered(folder, row_counts, **options):
    """Write a shard for each count, with the rows numbered through, and return the folder."""
    start = 0
    for shard, count in enumerate(row_counts):
        members = numbered_members(range(start, start + count), **options)
        write_tar(folder / f"{shard:04d}.tar", members)
        start += count
    return folder


def numbers_of(samples):
    """The row numbers of samples from `numbered_members`, each checked against its bytes."""
    numbers = []
    for sample in samples:
        numbers.append(int(sample["__key__"][-6:]))
        assert sample["txt"].rstrip(b".") == text_of(numbers[-1])
    return numbers


def run_index(*arguments, **options):
    """Run `ultar-index`."""
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def index_reports(*arguments, status=0, **options):
    """Run `ultar-index --json`, check its exit status, and return its reports."""
    result = run_index("--json", *arguments, **options)
    assert result.returncode == status, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def flip_bit_in(shard, payload):
    """Damage the end of a payload as a disk would: the shard keeps its size and its dates."""
    before, content = os.stat(shard), bytearray(Path(shard).read_bytes())
    content[content.index(payload) + len(payload) - 1] ^= 1
    Path(shard).write_bytes(content)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))


def link_shards(folder, seed, count):
    """Fill a folder with hard links to one shard, and index it."""
    run_index(seed)
    folder.mkdir(parents=True)
    for number in range(count):
        os.link(seed, folder / f"{number:05d}.tar")
        os.link(f"{seed}.utix", folder / f"{number:05d}.tar.utix")
    run_index(folder)
    return folder
