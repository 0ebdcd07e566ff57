"""What `gc` frees, and how it keeps clear of pushes."""

import os
import shutil
import signal
import time

import msgspec
import pytest
from store_support import (
    files_in,
    killed,
    photos,
    publish,
    refused,
    run,
    samples,
    signalled,
    size_of,
    write_photos,
)

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.store import indexes
from ultar_dataloader.store.chunk_map import ChunkMap
from ultar_dataloader.store.leases import EXPIRY_SECONDS, Lessee
from ultar_dataloader.store.objects import seal


@pytest.fixture
def places(tmp_path):
    """Version 2 keeps a quarter of version 1's samples, from the middle of its one pack."""
    data, store = write_photos(tmp_path / "data"), tmp_path / "store"
    ultar.index(data, keys=True)
    publish(data, store)
    (data / "1.tar").unlink()
    write_tar(data / "0.tar", photos(range(0, 20, 2)))
    publish(data, store)
    return data, store


def assert_whole(data, store):
    out = store.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    run("pull", store, out)
    assert files_in(out) == files_in(data)
    assert samples(ultar.Dataset(store)) == samples(ultar.Dataset(out))
    assert ultar.Dataset(store).get("000004")["cls"] == b"4"


def stopped(*arguments):
    process = signalled(signal.SIGSTOP, *arguments)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    return process


def resume(process):
    process.send_signal(signal.SIGCONT)
    said = process.communicate(timeout=60)[1].decode()
    return process.returncode, said


def test_a_mostly_dead_pack_is_repacked(places, capsys):
    data, store = places
    before = files_in(store)
    run("gc", store, "--keep", 1, "--dry-run")
    assert "would free version 1 and 88" in capsys.readouterr().out
    run("gc", store, "--keep", 2)
    assert files_in(store) == before
    run("gc", store, "--keep", 1)
    assert size_of(store) < 320_000
    assert_whole(data, store)
    with pytest.raises(ultar.StoreError, match="version 1 was freed by gc"):
        ultar.Dataset(store, version=1)


def test_a_chunk_map_that_claims_more_than_its_chunks_hold_frees_nothing(
    places, capsys, monkeypatch
):
    data, store = places
    write_tar(data / "0.tar", photos(range(3)))
    with monkeypatch.context() as patch:
        encode = ChunkMap.encode

        def one_chunk_short(chunk_map):
            chunk_map.tracks[0].numbers[2] -= 1
            patch.setattr(ChunkMap, "encode", encode)
            patch.setattr(indexes, "placed", lambda index, *_: index)
            return encode(chunk_map)

        patch.setattr(ChunkMap, "encode", one_chunk_short)
        publish(data, store)
    packs = set(store.glob("packs/*"))
    assert "does not fit a chunk map" in refused(capsys, "gc", store, "--keep", 1)
    assert packs <= set(store.glob("packs/*"))


def test_a_freed_version_is_not_pushed_again_but_its_files_can_be(places, capsys):
    data, store = places
    run("gc", store, "--keep", 1)
    capsys.readouterr()
    run("push", data, store)
    assert capsys.readouterr() == ("nothing to push: the store is at version 2\n", "")
    publish(write_photos(data), store)
    assert_whole(data, store)


def test_the_leftovers_of_a_killed_push_are_freed(places):
    data, store = places
    before = files_in(store)
    write_tar(data / "5.tar", photos(range(100, 140)))
    run("commit", data, "-m", "more")
    assert killed("writing", "packs/", 5, "push", data, store)
    run("gc", store, "--keep", 2)
    assert files_in(store) == before
    assert not list(store.rglob("*.tmp"))


@pytest.mark.parametrize(
    "moment",
    [
        ("writing", "recipes/", 1),
        ("writing", "indexes/", 1),
        ("writing", "contents/", 1),
        ("remove", "recipes/", 1),
        ("remove", "packs/", 1),
    ],
    ids=str,
)
def test_a_killed_gc_harms_nothing_and_the_next_finishes(places, moment):
    data, store = places
    assert killed(*moment, "gc", store, "--keep", 1)
    assert_whole(data, store)
    (data / "note").write_text("later")
    publish(data, store)
    run("gc", store, "--keep", 1)
    assert size_of(store) < 320_000
    assert_whole(data, store)


def test_gc_gives_way_to_a_push_that_reuses_old_packs(places, capsys):
    data, store = places
    run("commit", write_photos(data, mtime=9), "-m", "the old samples again")
    with stopped("writing", "recipes/", 1, "push", data, store) as push:
        try:
            assert f"push by process {push.pid}" in refused(capsys, "gc", store, "--keep", 1)
        finally:
            assert resume(push)[0] == 0
    run("gc", store, "--keep", 1)
    assert_whole(data, store)


def test_a_push_whose_lease_was_broken_publishes_nothing(places):
    data, store = places
    run("commit", write_photos(data, mtime=9), "-m", "the old samples again")
    with stopped("writing", "recipes/", 1, "push", data, store) as push:
        try:
            run("gc", store, "--keep", 1, "--break-leases")
        finally:
            status, said = resume(push)
    assert status == 1
    assert "lease" in said
    assert not (store / "versions/00000003").exists()
    run("push", data, store)
    assert_whole(data, store)


def test_a_push_waits_for_gc(places):
    data, store = places
    run("commit", write_photos(data, mtime=9), "-m", "the old samples again")
    with (
        stopped("remove", "recipes/", 1, "gc", store, "--keep", 1) as gc,
        signalled(0, "remove", "", 0, "push", data, store) as push,
    ):
        try:
            assert b"waiting for a gc" in push.stderr.readline()
        finally:
            assert resume(gc)[0] == 0
    assert push.returncode == 0
    assert_whole(data, store)


def test_a_lease_from_another_machine_holds_until_it_expires(places, capsys):
    _, store = places

    def lease(age):
        body = msgspec.json.encode(Lessee("far", 1, "another boot", "1", time.time() - age))
        (store / f"leases/push-{'0' * 16}").write_bytes(seal("lease", body))

    lease(EXPIRY_SECONDS - 60)
    assert "--break-leases" in refused(capsys, "gc", store, "--keep", 1)
    lease(EXPIRY_SECONDS + 60)
    run("gc", store, "--keep", 1)
    assert not list(store.glob("leases/*"))


def test_pushes_at_once_leave_one_whole_history(places):
    data, store = places
    write_tar(data / "5.tar", photos(range(100, 140)))
    run("commit", data, "-m", "more")
    with stopped("writing", "indexes/", 1, "push", data, store) as slow:
        try:
            run("push", data, store)
        finally:
            assert resume(slow)[0] == 0
    run("gc", store, "--keep", 1)
    assert_whole(data, store)
