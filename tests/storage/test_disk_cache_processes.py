"""The disk cache among real processes: many writers, kills and forks."""

import contextlib
import hashlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ultar_dataloader.storage.disk_cache import DiskCache

MB = 1 << 20
FORK = multiprocessing.get_context("fork")
PATIENCE_SECONDS = 60

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def run_of(number):
    """An object's id, and twenty of its members."""
    object_id = number.to_bytes(16, "little")
    content = hashlib.shake_128(object_id).digest(20 * 520)
    return object_id, [(at, content[at : at + 520]) for at in range(0, len(content), 520)]


def is_found(cache, number):
    """Whether the whole run is. Wrong bytes fail the test."""
    object_id, members = run_of(number)
    found = cache.get(object_id, [(offset, len(data)) for offset, data in members])
    for got, (_, data) in zip(found, members, strict=True):
        assert got is None or bytes(got) == data
    return None not in found


def used_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def exit_code(process):
    process.join(PATIENCE_SECONDS)
    return process.exitcode


@pytest.fixture
def start():
    """Forks a process that runs a function, and does not let it outlive the test."""
    processes = []

    def start(function, *arguments):
        processes.append(FORK.Process(target=function, args=arguments))
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()


@pytest.mark.parametrize(("size_bytes", "fits"), [(2 * MB, True), (MB // 2, False)])
def test_many_writers_of_the_same_members_share_one_folder(tmp_path, start, size_bytes, fits):
    count = 2 * MB * 4 // 5 // (20 * 520)

    def write(seed):
        cache = DiskCache(str(tmp_path), size_bytes)
        # Two objects in a process must keep out of each other's way too.
        caches = [cache, DiskCache(str(tmp_path), size_bytes)]

        def put_and_find(number):
            caches[number % 2].put(*run_of(number))
            return is_found(cache, number)

        with ThreadPoolExecutor(32) as pool:
            found = list(pool.map(put_and_find, random.Random(seed).sample(range(count), count)))
        assert all(found) or not fits

    writers = [start(write, seed) for seed in (1, 1, 2, 3)]
    assert [exit_code(writer) for writer in writers] == [0] * 4
    assert used_bytes(tmp_path) <= size_bytes
    cache = DiskCache(str(tmp_path), size_bytes)
    found = [is_found(cache, number) for number in range(count)]
    assert any(found)
    assert all(found) == fits


def test_a_kill_in_any_write_leaves_a_sound_cache(tmp_path, start):
    def work(folder, fatal_step):
        steps = itertools.count()

        def dying(name):
            call = getattr(os, name)

            def replacement(*arguments):
                if next(steps) == fatal_step:
                    if name in ("pwrite", "pwritev"):
                        file, content, offset = arguments
                        content = b"".join(content) if name == "pwritev" else content
                        os.pwrite(file, content[: len(content) // 2 + 1], offset)
                    os.kill(os.getpid(), signal.SIGKILL)
                return call(*arguments)

            return replacement

        for name in "pwrite", "pwritev", "unlink", "ftruncate":
            setattr(os, name, dying(name))
        cache = DiskCache(str(folder), MB // 16)
        for number in range(8, 12):
            cache.put(*run_of(number))

    for fatal_step in itertools.count():
        folder = tmp_path / str(fatal_step)
        cache = DiskCache(str(folder), MB // 8)
        for number in range(8):
            cache.put(*run_of(number))
        code = exit_code(start(work, folder, fatal_step))
        assert used_bytes(folder) <= MB // 8
        cache = DiskCache(str(folder), MB // 16)
        for number in reversed(range(12)):
            if not is_found(cache, number):
                cache.put(*run_of(number))
                assert is_found(cache, number)
            assert used_bytes(folder) <= MB // 16
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert fatal_step > 20


@contextlib.contextmanager
def busy_threads(cache):
    stop = threading.Event()

    def churn(first):
        for number in itertools.cycle(range(first, first + 20)):
            cache.put(*run_of(number))
            is_found(cache, number)
            if stop.is_set():
                return

    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(churn, first) for first in range(1000, 1080, 20)]
        try:
            yield
        finally:
            stop.set()
        for thread in threads:
            thread.result()


def test_children_forked_among_busy_threads_can_write(tmp_path, start):
    def write(number):
        DiskCache(str(tmp_path), 4 * MB).put(*run_of(number))

    cache = DiskCache(str(tmp_path), 4 * MB)
    with busy_threads(cache):
        children = [start(write, number) for number in range(8)]
        assert [exit_code(child) for child in children] == [0] * 8
    assert all(is_found(cache, number) for number in range(8))


def test_a_child_neither_releases_the_lock_nor_keeps_it_when_its_parent_is_killed(tmp_path, start):
    forked = FORK.Event()
    until_closed, keep_alive = os.pipe()

    def fork_while_writing():
        def stall(*_):
            if (brief_child := os.fork()) == 0:
                os.closerange(3, 1024)
                os._exit(0)
            os.waitpid(brief_child, 0)
            if os.fork() != 0:
                forked.set()
            os.read(until_closed, 1)
            os._exit(0)

        os.close(keep_alive)
        os.pwritev = stall
        cache.put(*run_of(0))

    cache = DiskCache(str(tmp_path), MB)
    try:
        parent = start(fork_while_writing)
        assert forked.wait(PATIENCE_SECONDS)
        writer = start(lambda: DiskCache(str(tmp_path), MB).put(*run_of(1)))
        writer.join(0.2)
        assert writer.is_alive()
        assert not is_found(cache, 1)
        parent.kill()
        assert exit_code(writer) == 0
        assert is_found(cache, 1)
    finally:
        os.close(keep_alive)
        os.close(until_closed)


# Deleting without pause can defeat every attempt of a write, which then warns.
@pytest.mark.filterwarnings("ignore::ultar_dataloader.UltarWarning")
def test_the_folder_may_be_deleted_under_busy_threads(tmp_path):
    cache = DiskCache(str(tmp_path / "cache"), 2 * MB)
    with busy_threads(cache):
        for number in range(20):
            cache.put(*run_of(number))
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    cache.put(*run_of(0))
    assert is_found(cache, 0)
    assert used_bytes(tmp_path) <= 2 * MB
