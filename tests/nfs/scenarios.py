"""What `test_on_nfs.py` runs in a guest, where /nfs is a mount and /export the server's side.

It prints a line of JSON for each scenario: its name, and its traceback if it has failed.
"""

import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import random
import shutil
import sys
import traceback
import warnings
import zlib
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

import ultar_dataloader as ultar
from support import numbers_of, run_index, write_numbered, write_tar
from ultar_dataloader.cli import main

BACKENDS = ["uring", "threads"]
NOBODY = 65534


def mounted(path):
    """Shards are written on the server's side, so that the client has none of their pages."""
    return Path("/nfs", path.relative_to("/export"))


def in_forks(function, count):
    with concurrent.futures.ProcessPoolExecutor(count, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(function, range(count)))


def write_images(folder, row_count):
    """Return the payloads' checksums by key. Only a shard of 4 MiB or more is read directly."""
    chance = random.Random(0)
    members = [
        (f"{n}.jpg", chance.randbytes(chance.randrange(20_000, 60_000))) for n in range(row_count)
    ]
    ultar.index(write_tar(folder / "0.tar", members))
    return {name[:-4]: zlib.crc32(payload) for name, payload in members}


def has_direct_file():
    for entry in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            if int(entry.read_text().split()[3], 8) & os.O_DIRECT:
                return True
    return False


def indexing_writes_what_it_writes_locally(folder):
    write_numbered(folder, [150, 100], padding=1500)
    for backend in BACKENDS:
        options = ["--checksums", "--force", "--io", backend]
        assert run_index(folder, "--out-dir", "/tmp/local", *options).returncode == 0
        assert run_index(mounted(folder), "--keys", *options).returncode == 0
        for name in ("0000.tar.utix", "0001.tar.utix", "ultar.manifest"):
            assert (folder / name).read_bytes() == Path("/tmp/local", name).read_bytes()
    assert numbers_of([ultar.Dataset(mounted(folder)).get("000200")]) == [200]


def direct_reads_are_right_while_the_process_forks(folder):
    """After a fork, a read that is in flight may fill a page that the parent has left behind."""
    checksums = write_images(folder, 300)
    for backend in BACKENDS:
        found, was_direct = {}, False
        for sample in ultar.Dataset(mounted(folder), io=backend).stream(shuffle=True):
            found[sample["__key__"]] = zlib.crc32(sample["jpg"])
            if len(found) % 10 == 1:
                was_direct = was_direct or has_direct_file()
                if not os.fork():
                    os._exit(0)
        wrong = [key for key in checksums if found[key] != checksums[key]]
        assert (was_direct, wrong) == (True, [])


def another_user_s_shards_are_read_directly(folder):
    """`mincore` calls every page cached of a file that the user may not write."""
    write_images(folder, 120)
    dataset = ultar.Dataset(mounted(folder))
    os.seteuid(NOBODY)
    try:
        with dataset.stream(page_cache=False) as stream:
            next(stream)
            os.seteuid(0)
            assert has_direct_file()
    finally:
        os.seteuid(0)


def _open(_):
    return numbers_of(ultar.Dataset("/nfs/several_openers_index_at_once"))


def several_openers_index_at_once(folder):
    write_numbered(folder, [10] * 6)
    assert in_forks(_open, 4) == [list(range(60))] * 4
    assert not list(folder.glob("*.tmp"))


def _delete(number):
    return main(["delete", "/nfs/commits_and_deletions_hold", f"{number:06d}"])


def commits_and_deletions_hold(folder):
    with ultar.ShardWriter(mounted(folder), shard_size=8192) as writer:
        for n in range(10):
            writer.write({"__key__": f"{n:06d}", "txt": f"row {n}".ljust(2000, ".")})
    assert main(["commit", str(mounted(folder))]) == 0
    assert in_forks(_delete, 2) == [0, 0]
    assert numbers_of(ultar.Dataset(mounted(folder))) == list(range(2, 10))
    assert numbers_of(ultar.Dataset(mounted(folder), version=1)) == list(range(10))


def a_reader_outlives_files_that_another_machine_replaces(folder):
    """Its open files then give ESTALE. The index is too large to have been read whole."""
    members = [(f"{random.Random(n).randbytes(45).hex()}.txt", b"%d" % n) for n in range(2600)]
    ultar.index(write_tar(folder / "0.tar", members).parent, keys=True)
    for backend in BACKENDS:
        dataset = ultar.Dataset(mounted(folder), io=backend)
        assert dataset.get(members[0][0][:-4])["txt"] == b"0"
        for path in list(folder.iterdir()):
            os.replace(shutil.copy2(path, folder / "new"), path)
        Path("/proc/sys/vm/drop_caches").write_text("1")
        for n in (2599, 1300):
            assert dataset.get(members[n][0][:-4])["txt"] == members[n][1]


SCENARIOS = [
    indexing_writes_what_it_writes_locally,
    direct_reads_are_right_while_the_process_forks,
    another_user_s_shards_are_read_directly,
    several_openers_index_at_once,
    commits_and_deletions_hold,
    a_reader_outlives_files_that_another_machine_replaces,
]

if __name__ == "__main__":
    warnings.simplefilter("error", ultar.UltarWarning)
    for scenario in SCENARIOS:
        failure = None
        try:
            with contextlib.redirect_stdout(sys.stderr):
                scenario(Path("/export", scenario.__name__))
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps([scenario.__name__, failure]), flush=True)
