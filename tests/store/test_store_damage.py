"""Damage to any object is named and can be mended, and stores of format 1 stay readable."""

import hashlib
import shutil
import struct

import pytest
import zstandard
from store_support import files_in, flip, publish, refused, run, samples, write_photos

import ultar_dataloader as ultar
from format_reader import LOW_32, wyhash
from support import REPOSITORY
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.store.chunk_map import ChunkMap
from ultar_dataloader.store.contents import Contents
from ultar_dataloader.store.objects import Store, parse, seal
from ultar_dataloader.store.packs import ENTRY, KnownChunks, new_pack
from ultar_dataloader.versions.envelope import json_of

GOLDEN = REPOSITORY / "tests/store/golden"

HARMS = {
    "start": lambda path: flip(path, 0),
    "middle": lambda path: flip(path, path.stat().st_size // 2),
    "end": lambda path: flip(path, -60),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "gone": lambda path: path.unlink(),
}


@pytest.fixture
def places(tmp_path):
    publish(write_photos(tmp_path / "data", 1), tmp_path / "store")
    return tmp_path / "data", tmp_path / "store", tmp_path / "out"


def largest(store, pattern):
    return max(store.glob(pattern), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("pattern", ["packs/*", "recipes/*", "contents/*", "ultar.store"])
def test_pull_names_the_object_and_a_push_mends_it(places, capsys, pattern, harm):
    data, store, out = places
    HARMS[harm](path := largest(store, pattern))
    assert path.name in refused(capsys, "pull", store, out)
    assert files_in(out) == {}
    path.unlink(missing_ok=True)
    run("push", data, store)
    run("pull", store, out)
    assert files_in(out) == files_in(data)
    run("gc", store, "--keep", 1)
    assert samples(ultar.Dataset(store)) == samples(ultar.Dataset(data))


@pytest.mark.parametrize("harm", ["start", "middle", "gone"])
@pytest.mark.parametrize("pattern", ["packs/*", "indexes/*.utix"])
def test_reading_names_the_object_and_a_push_mends_it(places, pattern, harm):
    data, store, _ = places
    HARMS[harm](path := largest(store, pattern))
    with pytest.raises(ultar.UltarError, match=path.name):
        samples(ultar.Dataset(store))
    path.unlink(missing_ok=True)
    run("push", data, store)
    assert samples(ultar.Dataset(store)) == samples(ultar.Dataset(data))


@pytest.mark.parametrize("pattern", ["packs/*", "recipes/*", "contents/*", "indexes/*.utix"])
def test_gc_frees_nothing_while_a_kept_version_is_damaged(places, capsys, pattern):
    _, store, _ = places
    (path := largest(store, pattern)).unlink()
    before = files_in(store)
    assert path.name in refused(capsys, "gc", store, "--keep", 1)
    assert files_in(store) == before


@pytest.mark.parametrize("pattern", ["packs/*", "recipes/*", "contents/*", "ultar.store"])
def test_a_newer_format_asks_for_an_upgrade(places, capsys, pattern):
    _, store, out = places
    path = largest(store, pattern)
    old, new = (
        (b"\1\0\0\0ultrpack", b"\2\0\0\0ultrpack") if path.suffix == ".pack" else (b" 1 ", b" 2 ")
    )
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    assert "upgrade" in refused(capsys, "pull", store, out)
    assert "upgrade" in refused(capsys, "gc", store, "--keep", 1)


def test_the_golden_store_is_pulled_read_and_pushed_to(tmp_path, capsys):
    store, out = shutil.copytree(GOLDEN, tmp_path / "store"), tmp_path / "out"
    assert "freed by gc" in refused(capsys, "pull", store, out, "--version", 1)
    assert "never pushed" in refused(capsys, "pull", store, out, "--version", 3)
    run("pull", store, out)
    assert (out / "notes.txt").read_bytes() == b"fourth " * 100
    expected = [{"__key__": "a", "txt": b"text " * 100, "cls": b"1"}, {"__key__": "b", "cls": b"2"}]
    assert samples(ultar.Dataset(store, version=4)) == expected
    assert samples(ultar.Dataset(out, version=4)) == expected
    packs = set(store.glob("packs/*"))
    (out / "copy.txt").write_bytes(b"text " * 100)
    publish(out, store)
    assert set(store.glob("packs/*")) == packs


def test_the_golden_bundles_and_contents_are_written_again_byte_for_byte():
    for path in GOLDEN.glob("recipes/*"):
        _, *lines = zstandard.decompress(path.read_bytes().partition(b"\n")[2]).split(b"\n")
        assert [ChunkMap.decode(x[33:], "").encode() for x in lines] == [x[33:] for x in lines]
    for path in GOLDEN.glob("contents/0000000[24]-*"):
        text = path.read_bytes().partition(b"\n")[2]
        assert json_of(parse(text, Contents, ""), spaces=True) == text


def test_contents_with_a_wrong_value_are_named(places, capsys):
    _, store, out = places
    path = largest(store, "contents/*")
    path.write_bytes(seal("contents", b'{"books": ["../x"], "has_keys": false, "facts": {}}'))
    said = refused(capsys, "pull", store, out)
    assert path.name in said and "books[0]" in said and "push again" in said


def test_packs_are_as_the_manual_says(places):
    _, store, _ = places
    for path in [*store.glob("packs/*"), *GOLDEN.glob("packs/*")]:
        data, offset = path.read_bytes(), 0
        digest, count, *rest = struct.unpack("<32sII8s", data[-48:])
        table = data[-48 - 44 * count : -48]
        assert rest == [1, b"ultrpack"]
        assert digest == hashlib.sha256(struct.pack("<Q", int(path.stem, 16)) + table).digest()
        for digest, stored_size, raw_size, check in struct.iter_unpack("<32sIII", table):
            stored, offset = data[offset:][:stored_size], offset + stored_size
            raw = stored if stored_size == raw_size else zstandard.decompress(stored)
            assert (digest, check) == (hashlib.sha256(raw).digest(), wyhash(stored) & LOW_32)
        assert offset + len(table) + 48 == len(data)


def test_known_chunks_are_found_as_their_table_grows():
    known, pack = KnownChunks([]), new_pack()
    digests = [n.to_bytes(32) for n in range(60_000)]
    for index, digest in enumerate(digests):
        assert known.find(digest) is None
        pack.entries += ENTRY.pack(digest, 1, 1, 0)
        known.add(digest, pack, index)
    assert [known.find(digest)[1] for digest in digests] == list(range(60_000))


@pytest.mark.parametrize(("offset", "size"), [(0, 2**60), (2**64, 1)])
def test_a_range_that_an_object_cannot_have_takes_no_memory(tmp_path, offset, size):
    (tmp_path / "object").write_bytes(b"short")
    with pytest.raises(ultar.DamagedStoreError, match="cut short"):
        Store(bytes(tmp_path), Storage()).read_range("object", offset, size)
