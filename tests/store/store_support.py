"""Folders with versions, and the commands that move them through a store."""

import random
import signal
import subprocess
import sys

from support import write_tar
from ultar_dataloader.cli import main

STOPPING = """
import os, sys
from ultar_dataloader.cli import main
from ultar_dataloader.store import objects, packer

packer.PACK_BYTES = 200_000
method, part, count, number = sys.argv[1:3] + list(map(int, sys.argv[3:5]))
real, calls = getattr(objects.Store, method), []

def stopping(store, name, *rest):
    if part in name:
        calls.append(name)
        if len(calls) == count:
            os.kill(os.getpid(), number)
    return real(store, name, *rest)

setattr(objects.Store, method, stopping)
sys.exit(main(sys.argv[5:]))
"""


def run(*words):
    assert main(list(map(str, words))) == 0


def refused(capsys, *words):
    """ChunkRange a command that must fail, and return what it said."""
    capsys.readouterr()
    assert main(list(map(str, words))) == 1
    return capsys.readouterr().err


def publish(data, store):
    run("commit", data, "-m", "a change")
    run("push", data, store)


def signalled(number, method, part, count, *words):
    """Start a command that gets a signal at the `count`th such call on a name with `part`."""
    arguments = map(str, [method, part, count, int(number), *words])
    return subprocess.Popen([sys.executable, "-c", STOPPING, *arguments], stderr=subprocess.PIPE)


def killed(*arguments):
    """Return whether the command came far enough to be killed."""
    with signalled(signal.SIGKILL, *arguments) as process:
        said = process.communicate(timeout=60)[1]
    assert process.returncode in (0, -signal.SIGKILL), said
    return process.returncode != 0


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def photos(numbers, *, size=30_000, seed=""):
    for n in numbers:
        yield f"{n:06d}.jpg", noise(f"{seed}{n}", size + n % 1000)
        yield f"{n:06d}.cls", str(n % 10).encode()


def write_photos(folder, shard_count=2, row_count=20, **options):
    for i in range(shard_count):
        rows = range(i * row_count, (i + 1) * row_count)
        write_tar(folder / f"{i}.tar", photos(rows), **options)
    return folder


def csv_lines(count):
    numbers = random.Random(0)
    return [b"%d,%x,%d\n" % (n, numbers.getrandbits(128), n % 10) for n in range(count)]


def files_in(folder):
    """The user's files, without what Ultar keeps beside them."""
    named = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {
        name: path.read_bytes()
        for name, path in named.items()
        if not (name.endswith(".utix") or path.name.startswith("ultar.") or ".ultar" in name)
    }


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def samples(dataset):
    return [{k: v for k, v in sample.items() if k != "__url__"} for sample in dataset]


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)
