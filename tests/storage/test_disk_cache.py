"""The disk cache in one process: what it keeps, its bound, damage, and its format."""

import errno
import hashlib
import os
import random
import shutil
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ultar_dataloader.errors import UltarError, UltarWarning
from ultar_dataloader.storage.disk_cache import DiskCache

MB = 1 << 20
A, B = b"a" * 16, b"b" * 16


def members_of(object_id, count, size, *, start=0):
    """Adjacent members, whose data follows from their key."""
    offsets = range(start, start + count * size, size)
    return [(offset, data_of(object_id, offset, size)) for offset in offsets]


def data_of(object_id, offset, size):
    return hashlib.shake_128(b"%b %d %d" % (object_id, offset, size)).digest(size)


def hits(cache, object_id, members):
    """Which members are found. Wrong bytes fail the test."""
    found = cache.get(object_id, [(offset, len(data)) for offset, data in members])
    for got, (_, data) in zip(found, members, strict=True):
        assert got is None or bytes(got) == data
    return [got is not None for got in found]


def used_bytes(folder):
    stats = [path.stat() for path in folder.rglob("*") if path.is_file()]
    return sum(max(stat.st_size, stat.st_blocks * 512) for stat in stats)


def files_in(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def test_only_the_very_range_of_the_very_object_is_found(tmp_path):
    cache = DiskCache(str(tmp_path / "new" / "folder"), MB)
    cache.put(A, [(512, b"hello"), (1 << 50, memoryview(b"far")), (512, b"hell"), (9, b"")])
    ranges = [(1 << 50, 3), (512, 5), (512, 3), (513, 4), (512, 4), (9, 0), (512, 5)]
    assert cache.get(A, ranges) == [b"far", b"hello", None, None, b"hell", b"", b"hello"]
    assert cache.get(B, ranges) == [None] * len(ranges)
    cache.put(A, [])
    assert cache.get(A, []) == []


@pytest.mark.parametrize("size_bytes", [MB // 2, 8 * MB])
@pytest.mark.parametrize("member_bytes", [500, 520, 4100, 140_000])
def test_all_is_found_again_when_it_fills_four_fifths(tmp_path, size_bytes, member_bytes):
    members = members_of(A, size_bytes * 4 // 5 // member_bytes, member_bytes)
    cache = DiskCache(str(tmp_path), size_bytes)
    starts = list(range(0, len(members), 50))
    random.Random(1).shuffle(starts)
    for start in starts:
        cache.put(A, members[start : start + 50])
    assert all(hits(DiskCache(str(tmp_path), size_bytes), A, members))
    assert used_bytes(tmp_path) <= size_bytes


def test_a_member_is_stored_once(tmp_path):
    members = members_of(A, 10, 1000)
    cache = DiskCache(str(tmp_path), MB)
    cache.put(A, members + members)
    cache.put(A, members)
    assert [path.stat().st_size for path in tmp_path.rglob("*.pack")] == [10 * 1036]


def test_the_oldest_go_first_and_their_slots_are_used_again(tmp_path):
    members = members_of(A, 12_000, 520)
    cache = DiskCache(str(tmp_path), MB)
    for start in range(0, len(members), 300):
        cache.put(A, members[start : start + 300])
        assert used_bytes(tmp_path) <= MB
    found = hits(cache, A, members)
    assert found == sorted(found)
    assert sum(found) * 520 > 0.7 * MB


def test_more_tiny_members_than_slots_push_the_oldest_out(tmp_path):
    members = members_of(A, 2000, 1)
    cache = DiskCache(str(tmp_path), MB)
    cache.put(A, members)
    assert hits(cache, A, members) == [False] * 1488 + [True] * 512


def test_a_member_too_large_is_not_kept_and_pushes_nothing_out(tmp_path):
    members = [(0, b"small"), (10, bytes(MB)), (2 * MB, bytes(MB * 4 // 5))]
    cache = DiskCache(str(tmp_path), MB)
    cache.put(A, members)
    assert hits(cache, A, members) == [True, False, True]


@pytest.mark.parametrize("size_bytes", [0, 1, 20_000])
def test_a_size_too_small_for_an_index_keeps_nothing(tmp_path, size_bytes):
    DiskCache(str(tmp_path), MB).put(A, [(0, b"x")])
    cache = DiskCache(str(tmp_path), size_bytes)
    cache.put(A, [(0, b"x")])
    assert cache.get(A, [(0, 1)]) == [None]
    assert used_bytes(tmp_path) == 0


def test_a_new_size_keeps_the_newest_that_fit_and_binds_earlier_users(tmp_path):
    members = members_of(A, 3000, 1000)
    earlier = DiskCache(str(tmp_path), 4 * MB)
    earlier.put(A, members)
    assert all(hits(DiskCache(str(tmp_path), 1 << 30), A, members))
    found = hits(DiskCache(str(tmp_path), MB), A, members)
    assert used_bytes(tmp_path) <= MB
    assert found == sorted(found)
    assert sum(found) > 700
    earlier.put(A, members)
    assert used_bytes(tmp_path) <= MB


def test_pack_numbers_start_again_when_they_run_out(tmp_path):
    cache = DiskCache(str(tmp_path), MB)
    (tmp_path / "ultar-members" / "ffffffff.pack").write_bytes(bytes(MB // 2))
    members = members_of(A, 300, 1000)
    cache.put(A, members)
    assert all(hits(cache, A, members))


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "ultar-members").mkdir()
    for name in ["index", "lock", "00000001.pack", "ultar-members/my.pack"]:
        (tmp_path / name).write_text(name)
    before = files_in(tmp_path)
    DiskCache(str(tmp_path), MB).put(A, members_of(A, 30, 100_000))
    DiskCache(str(tmp_path), 0)
    assert before.items() <= files_in(tmp_path).items()


@pytest.mark.parametrize("pattern", ["cache", "ultar-members", "index", "lock", "*.pack"])
def test_what_is_deleted_while_in_use_comes_back(tmp_path, pattern):
    members = members_of(A, 300, 1000)
    cache = DiskCache(str(tmp_path / "cache"), MB)
    cache.put(A, members)
    for path in list(tmp_path.rglob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert any(hits(cache, A, members)) == (pattern == "lock")
    cache.put(A, members)
    assert all(hits(cache, A, members))


def test_a_flipped_byte_or_a_cut_in_any_file_is_a_miss_that_heals(tmp_path):
    members = members_of(A, 3, 20)
    DiskCache(str(tmp_path), MB // 8).put(A, members)
    sound = files_in(tmp_path)
    miss_count = 0
    for path, content in sound.items():
        # Most of the index is empty slots, of which a few stand for all.
        for at in (at for at in range(len(content)) if at < 200 or at % 997 == 0):
            flipped = content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
            for damaged in flipped, content[:at]:
                shutil.rmtree(tmp_path / "ultar-members")
                (tmp_path / "ultar-members").mkdir()
                for each, each_content in (sound | {path: damaged}).items():
                    each.write_bytes(each_content)
                cache = DiskCache(str(tmp_path), MB // 8)
                is_whole = all(hits(cache, A, members))
                assert not (is_whole and path.suffix == ".pack")
                miss_count += not is_whole
                cache.put(A, members)
                assert all(hits(cache, A, members))
    assert miss_count > 2 * 3 * 56


def test_a_pack_with_another_objects_members_gives_misses(tmp_path):
    caches = {x: DiskCache(str(tmp_path / x.decode()), MB) for x in (A, B)}
    for object_id, cache in caches.items():
        cache.put(object_id, members_of(object_id, 5, 600))
    pack_of_a, pack_of_b = sorted(tmp_path.rglob("*.pack"))
    pack_of_b.replace(pack_of_a)
    assert not any(hits(caches[A], A, members_of(A, 5, 600)))


@pytest.mark.parametrize(
    ("call", "code"),
    [("pwritev", errno.ENOSPC), ("pwrite", errno.EDQUOT), ("pread", errno.EIO)],
)
def test_a_failing_disk_warns_once_and_is_used_again_later(tmp_path, monkeypatch, call, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    members = members_of(A, 5, 600)
    descriptor_count = len(os.listdir("/proc/self/fd"))
    with monkeypatch.context() as patch, pytest.warns(UltarWarning) as caught:
        patch.setattr(os, call, fail)
        cache = DiskCache(str(tmp_path), MB)
        for _ in range(2):
            cache.put(A, members)
            assert not any(hits(cache, A, members))
    assert [os.strerror(code) in str(warning.message) for warning in caught] == [True]
    cache.put(A, members)
    assert all(hits(cache, A, members))
    assert len(os.listdir("/proc/self/fd")) <= descriptor_count


def test_members_larger_than_one_system_call_moves_are_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(
        os,
        "pwritev",
        lambda file, buffers, offset: os.pwrite(file, b"".join(buffers)[:700], offset),
    )
    members = members_of(A, 3, 5000)
    cache = DiskCache(str(tmp_path), MB)
    cache.put(A, members)
    assert all(hits(cache, A, members))
    os.truncate(next(tmp_path.rglob("*.pack")), 12_000)
    assert hits(cache, A, members) == [True, True, False]


def test_an_unusable_folder_or_size_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UltarError, match=r"file/ultar-members.*Not a directory; give a cache_dir="):
        DiskCache(str(tmp_path / "file"), MB)
    with pytest.raises(ValueError, match="negative"):
        DiskCache(str(tmp_path), -1)


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    running = DiskCache(str(tmp_path), MB)
    running.put(A, [(0, b"x")])
    start = b"ULTARMEM" + struct.pack("<I", 2)
    (tmp_path / "ultar-members/index").write_bytes(start + struct.pack("<I", zlib.crc32(start)))
    before = files_in(tmp_path)
    with pytest.raises(UltarError, match=r"index.*format 2.*upgrade"):
        DiskCache(str(tmp_path), 0)
    with pytest.warns(UltarWarning, match="format 2"):
        running.put(A, [(1, b"y")])
    assert running.get(A, [(0, 1)]) == [None]
    assert files_in(tmp_path) == before


def test_the_written_bytes_are_those_of_format_1(tmp_path):
    def sealed(content):
        return content + struct.pack("<I", zlib.crc32(content))

    DiskCache(str(tmp_path), MB).put(A, [(40_000, b"one"), (40_512, b"three")])

    region_hash = hashlib.blake2s(A + struct.pack("<Q", 40_000 // 16_384)).digest()[:4]
    pack = slots = b""
    for offset, data in (40_000, b"one"), (40_512, b"three"):
        key = A + struct.pack("<QQ", offset, len(data))
        slots += region_hash + struct.pack("<III", zlib.crc32(key), 1, len(pack))
        pack += key + struct.pack("<I", zlib.crc32(key + data)) + data
    home = int.from_bytes(region_hash, "little") * (4096 - 511) >> 32
    header = sealed(b"ULTARMEM\1\0\0\0") + sealed(struct.pack("<Q", MB))
    header += sealed(struct.pack("<IIQ", 1, 1, 237 * 4096))
    assert {path.name: content for path, content in files_in(tmp_path).items()} == {
        "00000001.pack": pack,
        "index": header + (bytes(16 * home) + slots).ljust(16 * 4096, b"\0"),
        "lock": b"",
    }


_SIZES = st.sampled_from([MB // 2, MB, 3 * MB])
_RUNS = st.tuples(
    st.sampled_from([A, B]),
    st.sampled_from([(1, 500), (150, 520), (20, 9000), (2, 150_000), (1, 700_000)]),
    st.sampled_from([0, 520, 16_383, 1 << 40]),
)


@settings(max_examples=40)
@given(size_bytes=_SIZES, steps=st.lists(_RUNS | _RUNS | _SIZES | st.none(), max_size=15))
def test_the_cache_agrees_with_a_model(tmp_path_factory, size_bytes, steps):
    """A step puts a run, sets a size, or deletes the folder."""
    folder = tmp_path_factory.mktemp("model")
    cache = DiskCache(str(folder), size_bytes)
    ever_put, promised, put_bytes = set(), set(), 0
    for step in steps:
        if step is None:
            shutil.rmtree(folder, ignore_errors=True)
            promised, put_bytes = set(), 0
        elif isinstance(step, int):
            size_bytes = step
            cache = DiskCache(str(folder), size_bytes)
        else:
            object_id, (count, size), start = step
            members = members_of(object_id, count, size, start=start)
            cache.put(object_id, members)
            new = {(object_id, *member) for member in members} - promised
            ever_put |= new
            promised |= new
            put_bytes += len(new) * size
        if put_bytes > 0.8 * size_bytes:
            promised = set()
        assert used_bytes(folder) <= size_bytes
        for object_id in A, B:
            members = sorted(member[1:] for member in ever_put if member[0] == object_id)
            for member, is_found in zip(members, hits(cache, object_id, members), strict=True):
                assert is_found or (object_id, *member) not in promised
