"""What `pull` fetches, and what it leaves alone."""

import json
import shutil

import pytest
from store_support import (
    files_in,
    killed,
    noise,
    photos,
    publish,
    refused,
    run,
    samples,
    write_photos,
)

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.cli import main
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.store import packer
from ultar_dataloader.store.objects import Store
from ultar_dataloader.store.pull import pull
from ultar_dataloader.versions.record import seal


@pytest.fixture
def places(tmp_path, monkeypatch):
    """A folder at version 2, its store, a free path, and the files of both versions."""
    monkeypatch.setattr(packer, "PACK_BYTES", 200_000)
    data, store = write_photos(tmp_path / "data"), tmp_path / "store"
    (data / "t.csv").write_bytes(b"one")
    publish(data, store)
    first = files_in(data)
    write_tar(data / "0.tar", [("new.jpg", noise(0, 5000)), *photos(range(20))], mtime=5)
    write_tar(data / "more/2.tar", photos(range(20, 40)), mtime=5)
    (data / "t.csv").write_bytes(b"two")
    publish(data, store)
    return data, store, tmp_path / "out", [first, files_in(data)]


def fetched(store, folder, number=None):
    return pull(Store(bytes(store), Storage()), bytes(folder), number).fetched_bytes


def test_moving_between_versions_fetches_only_what_the_folder_lacks(places):
    _, store, out, versions = places
    assert fetched(store, out, 1) > 1_200_000
    for number in (2, 1, 2):
        assert fetched(store, out, number) < 10_000
        assert files_in(out) == versions[number - 1]
        assert (out / "more").exists() == (number == 2)
        pulled = ultar.Dataset(out, version=number, build_index=False)
        assert samples(pulled) == samples(ultar.Dataset(store, version=number))
    assert fetched(store, out) == 0


def test_chunks_are_taken_from_files_of_no_version(places):
    data, store, out, versions = places
    out.mkdir()
    shutil.copy(data / "0.tar", out / "mine.tar")
    assert fetched(store, out) < 700_000
    assert files_in(out) == versions[1] | {"mine.tar": versions[1]["0.tar"]}


def test_work_goes_on_in_a_pulled_folder(places):
    data, store, out, _ = places
    run("pull", store, out, "--version", 1)
    (out / "t.csv").write_bytes(b"three")
    publish(out, store)
    run("pull", store, data)
    assert files_in(data) == files_in(out)
    assert len(ultar.Dataset(data, version=3)) == 40


def test_indexes_get_their_options_back(tmp_path):
    data = tmp_path / "data"
    write_tar(data / "0.tar", [("a.json", b'{"n": 1}'), ("b.json", b'{"n": 2}'), ("a.x", b"")])
    ultar.index(data, group="adjacent", meta_rule=".json:.n", keys=True)
    publish(data, tmp_path / "store")
    run("pull", tmp_path / "store", tmp_path / "out")
    for place in ("store", "out"):
        dataset = ultar.Dataset(tmp_path / place, version=1)
        assert len(dataset) == 3
        assert list(dataset.metadata(".n")[:2]) == [1, 2]
        assert dataset.index_of("b") == 1


@pytest.mark.parametrize("is_committed", [False, True])
def test_bytes_that_the_store_lacks_are_overwritten_only_by_force(places, capsys, is_committed):
    data, store, _, versions = places
    (data / "t.csv").write_bytes(b"precious")
    if is_committed:
        run("commit", data, "-m", "not pushed")
    before = files_in(data)
    assert "t.csv" in refused(capsys, "pull", store, data, "--version", 1)
    assert files_in(data) == before
    run("pull", store, data, "--version", 1, "--force")
    assert files_in(data) == versions[0]


def test_bytes_that_gc_has_freed_are_not_overwritten(places, capsys):
    _, store, out, versions = places
    run("pull", store, out, "--version", 1)
    run("gc", store, "--keep", 1)
    assert "t.csv" in refused(capsys, "pull", store, out)
    assert files_in(out) == versions[0]


def test_bytes_that_the_store_lacks_are_not_removed(places, capsys):
    data, store, _, versions = places
    (data / "more/2.tar").write_bytes(b"precious")
    (data / "notes").write_bytes(b"mine")
    assert main(["pull", str(store), str(data), "--version", "1"]) == 1
    assert "'more/2.tar', whose rows would be read" in capsys.readouterr().err
    assert files_in(data) == versions[1] | {"more/2.tar": b"precious", "notes": b"mine"}
    run("pull", store, data, "--version", 1, "--force")
    assert files_in(data) == versions[0] | {"notes": b"mine"}


def test_a_file_and_a_folder_can_swap_names(tmp_path):
    data, store = write_photos(tmp_path / "data", 1, 1), tmp_path / "store"
    (data / "x").write_bytes(b"file")
    publish(data, store)
    (data / "x").unlink()
    (data / "x").mkdir()
    (data / "x/y").write_bytes(b"below")
    publish(data, store)
    run("pull", store, data, "--version", 1)
    assert (data / "x").read_bytes() == b"file"
    run("pull", store, data)
    assert (data / "x/y").read_bytes() == b"below"


def test_symbolic_links_are_never_written_through(places, tmp_path, capsys):
    _, store, out, versions = places
    outside = tmp_path / "outside"
    outside.mkdir()
    out.mkdir()
    (out / "more").symlink_to(outside)
    assert "symbolic link" in refused(capsys, "pull", store, out, "--force")
    (out / "more").unlink()
    (outside / "t.csv").write_bytes(b"theirs")
    (out / "t.csv").symlink_to(outside / "t.csv")
    run("pull", store, out, "--force")
    assert files_in(out) == versions[1]
    assert files_in(outside) == {"t.csv": b"theirs"}


@pytest.mark.parametrize("name", ["../escaped", "{}/escaped", ".ultar/versions/00000009"])
def test_a_name_that_leads_elsewhere_is_refused(places, tmp_path, capsys, name):
    _, store, out, _ = places
    path = store / "versions/00000002"
    record = json.loads(path.read_bytes().partition(b"\n")[2])
    record["files"][name.format(tmp_path)] = record["files"]["t.csv"]
    path.write_bytes(seal("version", record))
    assert "00000002" in refused(capsys, "pull", store, out)
    assert not (tmp_path / "escaped").exists()


def test_a_killed_pull_shows_no_partial_file_and_resumes(places):
    _, store, out, versions = places
    # The tables of the seven packs are read first, and then three packs at a time.
    assert killed("read_range", "packs/", 13, "pull", store, out, "--version", 1)
    assert files_in(out) == {}
    assert fetched(store, out, 1) < 900_000
    assert files_in(out) == versions[0]
    assert not (out / ".ultar/pulling").exists()
