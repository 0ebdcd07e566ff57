"""What `push` sends, and what it refuses."""

import io
import json
import os
import shutil
import tarfile

import pytest
from store_support import (
    csv_lines,
    files_in,
    killed,
    noise,
    photos,
    publish,
    refused,
    run,
    samples,
    size_of,
    write_photos,
)

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.store import chunker
from ultar_dataloader.store.chunker import Chunker
from ultar_dataloader.versions import snapshot


@pytest.fixture
def data(tmp_path):
    return write_photos(tmp_path / "data")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def cost_of_publishing(data, store):
    before = size_of(store)
    publish(data, store)
    return size_of(store) - before


def test_edits_anywhere_in_a_table_cost_a_few_chunks(data, store, tmp_path):
    lines = csv_lines(250_000)
    (data / "t.csv").write_bytes(b"".join(lines))
    assert cost_of_publishing(data, store) < 0.7 * size_of(data)
    lines[100_000] = b"corrected\n"
    (data / "t.csv").write_bytes(b"".join([b"top\n", *lines, b"end\n"]))
    assert cost_of_publishing(data, store) < 250_000
    run("pull", store, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(data)


def test_new_dates_cost_only_headers(data, store):
    publish(data, store)
    write_photos(data, mtime=1_700_000_000)
    assert cost_of_publishing(data, store) < 0.01 * size_of(data)


def test_a_replaced_sample_costs_itself_and_only_its_shard_is_read(data, store, monkeypatch):
    publish(data, store)
    members = dict(photos(range(20))) | {"000007.jpg": noise(1, 9000)}
    write_tar(data / "0.tar", members.items())
    opened, real = [], Chunker.__init__

    def noting(self, file, *rest, **options):
        opened.append(os.path.basename(file.name))
        real(self, file, *rest, **options)

    monkeypatch.setattr(Chunker, "__init__", noting)
    assert cost_of_publishing(data, store) < 16_000
    assert opened == [b"0.tar"]
    assert samples(ultar.Dataset(store)) == samples(ultar.Dataset(data))


def test_small_files_share_objects(data, store, tmp_path):
    for n in range(300):
        (data / f"{n}.txt").write_bytes(noise(n % 200, n % 200 * 10))
    publish(data, store)
    assert sum(path.is_file() for path in store.rglob("*")) < 10
    run("pull", store, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(data)


def test_a_second_push_changes_nothing(data, store, capsys):
    publish(data, store)
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*") if path.is_file()}
    run("push", data, store)
    assert "nothing to push" in capsys.readouterr().out
    assert before == {x: x.stat().st_mtime_ns for x in store.rglob("*") if x.is_file()}


def test_a_shard_that_was_recorded_before_it_needed_salvage_is_still_whole(tmp_path, monkeypatch):
    data, store, out = (tmp_path / name for name in ("data", "store", "out"))
    with tarfile.open(write_tar(data / "0.tar", [("a.x", b"a"), ("b.x", b"b")]), "a") as tar:
        link = tarfile.TarInfo("c.x")
        link.type, link.linkname = tarfile.SYMTYPE, "a.x"
        tar.addfile(link)
    with pytest.warns(ultar.UltarWarning):
        ultar.index(data, salvage=True)
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "_ROW_OPTIONS", set())
        run("delete", data, "b")
    (data / "0.tar.utix").unlink()
    assert len(ultar.Dataset(data, version=1)) == 1
    run("push", data, store)
    run("pull", store, out)
    run("purge", out)
    assert [x["x"] for x in ultar.Dataset(out)] == [x["x"] for x in ultar.Dataset(store)] == [b"a"]


@pytest.mark.parametrize("block_bytes", [777, 4096, 1 << 22])
def test_odd_tars_come_back_and_are_read(tmp_path, store, monkeypatch, block_bytes):
    monkeypatch.setattr(chunker, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(chunker, "_REST_BYTES", 2000)
    data = tmp_path / "data"
    members = [("a.x", noise(0, 400_000)), ("b.x", b""), ("no-field", noise(1, 300_000))]
    members += [("l" * 200 + ".x", b"text " * 60_000), ("a.y", bytes(512))]
    with tarfile.open(write_tar(data / "deep/0.tar", members), "a") as tar:
        for name, kind in [("c.x", tarfile.LNKTYPE), ("d.x", tarfile.SYMTYPE)]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, "a.x"
            tar.addfile(link)
    write_tar(data / "empty.tar", [])
    (data / os.fsdecode(b"caf\xe9 {a,b}*.txt")).write_bytes(b"")
    with pytest.warns(ultar.UltarWarning):
        ultar.index(data, salvage=True)
    publish(data, store)
    run("pull", store, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(data)
    assert samples(ultar.Dataset(store)) == samples(ultar.Dataset(data))


def test_cuts_do_not_depend_on_the_size_of_reads(monkeypatch):
    content = noise(0, 2_000_000)

    def digests(block_bytes):
        monkeypatch.setattr(chunker, "_BLOCK_BYTES", block_bytes)
        each = chunker.Chunker(
            io.BytesIO(content), len(content), chunker.whole(len(content)), is_hashed=True
        )
        return [digest for batch in each.batches() for _, digest, _ in batch]

    assert digests(50_000) == digests(300_001) == digests(1 << 22)


@pytest.mark.parametrize("fmt", ["rows", "jsonl", None])
def test_a_shard_needs_no_index_of_the_present_format(data, store, fmt):
    ultar.index(data, fmt=fmt or "msgpack")
    run("commit", data, "-m", "first")
    run("delete", data, "000003")
    expected = samples(ultar.Dataset(data))
    for path in [] if fmt else data.glob("*.utix"):
        path.unlink()
    run("push", data, store)
    assert samples(ultar.Dataset(store)) == expected
    run("pull", store, data.with_name("out"))
    assert samples(ultar.Dataset(data.with_name("out"), version=2)) == expected


def test_every_version_is_read_from_the_store_with_keys_and_edits(data, store, tmp_path):
    ultar.index(data, keys=True)
    publish(data, store)
    run("delete", data, "000003")
    fix = write_tar(tmp_path / "fix.tar", [("000004.cls", b"fixed")])
    run("commit", data, "--overlay", fix, "-m", "a label")
    write_tar(data / "2.tar", photos(range(40, 45)))
    ultar.index(data, keys=True)
    publish(data, store)
    run("pull", store, tmp_path / "out")
    for number in (1, 2, 3, 4):
        places = store, data, tmp_path / "out"
        theirs, ours, pulled = (ultar.Dataset(place, version=number) for place in places)
        assert samples(theirs) == samples(ours) == samples(pulled)
        assert theirs.identity == ours.identity
        assert theirs.get("000004")["cls"] == (b"fixed" if number > 2 else b"4")


def test_a_key_index_can_follow_later(data, store):
    publish(data, store)
    with pytest.raises(ultar.MissingKeyIndexError, match="push"):
        ultar.Dataset(store).get("000004")
    ultar.index(data, keys=True)
    run("push", data, store)
    assert ultar.Dataset(store).get("000004")["cls"] == b"4"


def test_edits_are_read_from_a_store_without_a_key_index(data, store, tmp_path):
    run("commit", data, "-m", "first")
    run("delete", data, "000003")
    fix = write_tar(tmp_path / "fix.tar", [("000004.cls", b"fixed")])
    run("commit", data, "--overlay", fix, "-m", "a label")
    for path in data.glob("ultar.keys*"):
        path.unlink()
    run("push", data, store)
    assert [x["cls"] for x in ultar.Dataset(store)[2:5]] == [b"2", b"fixed", b"5"]


def test_bytes_that_changed_behind_the_same_mtime_are_not_published(data, store, capsys):
    (data / "t.csv").write_bytes(b"one")
    run("commit", data, "-m", "first")
    mtime_ns = (data / "t.csv").stat().st_mtime_ns
    (data / "t.csv").write_bytes(b"two")
    os.utime(data / "t.csv", ns=(mtime_ns, mtime_ns))
    said = refused(capsys, "push", data, store)
    assert "version 1" in said
    assert "t.csv" in said
    assert not list(store.glob("versions/*"))


def test_a_name_that_is_too_long_here_stops_only_its_own_version(data, store, tmp_path, capsys):
    deep = tmp_path.joinpath(*["p" * 200] * 3)
    deep.mkdir(parents=True)
    long = data.joinpath(*["n" * 200] * 18, "t.csv")
    long.parent.mkdir(parents=True)
    long.write_bytes(b"one")
    publish(data, store)
    assert "too long for this file system" in refused(capsys, "pull", store, deep / "out")

    shutil.rmtree(data / ("n" * 200))
    run("commit", data, "-m", "second")
    run("push", data.rename(deep / "data"), tmp_path / "other")
    assert "version 1 is not in the store" in capsys.readouterr().err


def test_a_lost_version_is_named_blocks_nothing_and_can_follow(data, store, tmp_path, capsys):
    (data / "t.csv").write_bytes(b"one")
    run("commit", data, "-m", "first")
    (data / "t.csv").write_bytes(b"two")
    publish(data, store)
    assert "version 1 is not in the store" in capsys.readouterr().err
    assert "t.csv" in refused(capsys, "pull", store, tmp_path / "out", "--version", 1)
    with pytest.raises(ultar.StoreError, match="never pushed"):
        ultar.Dataset(store, version=1)

    (data / "t.csv").write_bytes(b"one")
    run("push", data, store)
    run("pull", store, tmp_path / "out", "--version", 1)
    assert files_in(tmp_path / "out") == files_in(data)


def test_a_renamed_file_serves_older_versions(data, store):
    run("commit", data, "-m", "first")
    (data / "0.tar").rename(data / "9.tar")
    publish(data, store)
    assert ultar.Dataset(store, version=1)[0]["__key__"] == "000000"


def test_a_diverged_history_is_refused_both_ways(data, store, tmp_path, capsys):
    publish(data, store)
    other = shutil.copytree(data, tmp_path / "other")
    for folder in (data, other):
        (folder / "note").write_text(json.dumps(folder.name))
        run("commit", folder, "-m", "a note")
    run("push", data, store)
    before = files_in(store)
    assert "diverged" in refused(capsys, "push", other, store)
    assert "diverged" in refused(capsys, "pull", store, other, "--force")
    assert files_in(store) == before


def test_wrong_places_are_refused(data, store, tmp_path, capsys):
    assert "commit" in refused(capsys, "push", data, store)
    run("commit", data, "-m", "first")
    assert "elsewhere" in refused(capsys, "push", data, data / "store")
    assert "other files" in refused(capsys, "push", data, write_photos(tmp_path / "other"))
    assert "not supported" in refused(capsys, "push", data, "ftp://user:secret@127.0.0.1/x")
    assert "not a store" in refused(capsys, "pull", data, tmp_path / "out")
    assert "not a store" in refused(capsys, "gc", data, "--keep", 1)


@pytest.mark.parametrize(
    ("part", "count"), [("packs/", 6), ("recipes/", 1), ("indexes/", 2), ("contents/", 1)]
)
def test_a_killed_push_shows_no_version_and_resumes(data, store, tmp_path, part, count):
    run("commit", data, "-m", "first")
    assert killed("writing", part, count, "push", data, store)
    assert not list(store.glob("versions/*"))
    assert list(store.glob("packs/*.pack"))
    run("push", data, store)
    assert sum(x.stat().st_size for x in store.glob("packs/*.pack")) < size_of(data)
    run("pull", store, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(data)
    assert samples(ultar.Dataset(store)) == samples(ultar.Dataset(data))
