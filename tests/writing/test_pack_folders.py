"""`pack` on a folder of files, once and again."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import tracemalloc

import filelock
import pytest
from packing_support import as_files, command, pack, packed, pairs, shard_bytes, write_files

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader import cli
from ultar_dataloader.writing import tar
from ultar_dataloader.writing.pack import input_files, ledger

UNUSUAL = {"é/" + "long" * 40 + ".txt": b"long", "\udcff.bin": b"raw", "empty.txt": b""}


@pytest.fixture
def src(tmp_path):
    return write_files(tmp_path / "src", pairs(range(40)))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_gnu_tar_and_webdataset_read_whole_samples_from_each_shard(src, out, tmp_path):
    webdataset = pytest.importorskip("webdataset")
    expected = pairs(range(40)) | UNUSUAL
    pack(write_files(src, UNUSUAL), out, "--shard-size", "10KB")
    shards = sorted(out.glob("*.tar"))
    assert len(shards) > 5 and max(path.stat().st_size for path in shards) <= 10_000
    assert packed(out) == expected and (out / "ultar.manifest").exists()

    samples = list(webdataset.WebDataset(list(map(str, shards)), shardshuffle=False))
    assert len(samples) == 43 and as_files(samples) == expected
    for shard in shards:
        done = subprocess.run(["tar", "xf", shard, "-C", tmp_path], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    assert {name: (tmp_path / name).read_bytes() for name in expected} == expected


@pytest.mark.parametrize("name", [b"a.b", b"\xff" * 100, b"a" * 101])
@pytest.mark.parametrize("size", [0, 8**11 - 1, 8**11])
def test_headers_hold_names_and_sizes_at_and_past_ustars_limits(name, size):
    if len(name) > 100 or size >= 8**11:
        gnu = tarfile.TarInfo(name.decode("latin-1"))
        gnu.size = size
        assert tar.header(name, size) == gnu.tobuf(tarfile.GNU_FORMAT, "latin-1")
    info = tarfile.TarInfo.frombuf(tar.header(name, size)[-512:], "latin-1", "strict")
    assert (info.name.encode("latin-1"), info.size, info.mtime) == (name[:100], size, 0)


def test_dates_modes_and_directory_order_leave_no_trace(src, out, tmp_path):
    other = write_files(tmp_path / "other", dict(reversed(pairs(range(40)).items())))
    os.utime(other / "0001.jpg", (5, 5))
    (other / "0002.jpg").chmod(0o700)
    pack(src, out)
    pack(other, tmp_path / "again")
    assert shard_bytes(out) == shard_bytes(tmp_path / "again") != {}


def test_another_run_adds_new_samples_only_once_the_old_ones_agree(src, out):
    pack(src, out)
    before = shard_bytes(out)
    same_size = bytes(len(pairs([3])["0003.txt"]))
    write_files(src, pairs([77]) | {"0003.txt": same_size, "0004.json": b"{}"})
    (src / "0005.jpg").unlink()
    report = json.loads(pack(src, out, "--json", status=1).out)
    assert (report["samples"], report["shards"], report["earlier_samples"]) == (0, 0, 40)
    assert {f["cause"].split()[0]: f["names"] for f in report["findings"]} == {
        "changed": [f"{src}/0003.txt"],
        "new": [f"{src}/0004.json"],
        "no": ["0005.jpg"],
    }
    assert before == shard_bytes(out)

    fix = write_tar(src.parent / "fix.tar", {"0003.txt": same_size, "0004.json": b"{}"})
    assert command("delete", out, "0001", "0005").status == 0
    assert command("commit", out, "--overlay", fix).status == 0
    (src / "0005.txt").unlink()
    pack(src, out)
    assert before.items() < shard_bytes(out).items()
    assert packed(out) == {x.name: x.read_bytes() for x in src.iterdir() if x.stem != "0001"}


def test_another_source_is_added_only_with_append(src, out, tmp_path):
    pack(src, out)
    other = write_files(tmp_path / "other", pairs([77]))
    assert "--append" in pack(other, out, status=1).err and packed(out) == pairs(range(40))
    assert pack(other, out, "--append").err == "" and packed(out) == pairs([*range(40), 77])
    pack(write_files(other, {"0077.txt": b"new"}), out, "--append", status=1)


@pytest.mark.parametrize("top", [".", ".."])
def test_a_purged_sample_is_not_packed_again(src, tmp_path, top):
    out = tmp_path / "data/out"
    pack(write_files(src, {"e\u0301.txt": b"secret"}), out)
    for words in (["commit"], ["delete", "0003", "e\u0301"], ["purge"], ["revert", 1]):
        assert command(words[0], (out / top).resolve(), *words[1:]).status == 0
    (src / "e\u0301.txt").rename(src / "\xe9.txt")
    assert "2 not packed: a sample with that key was deleted" in pack(src, out).err
    assert packed(out) == pairs(set(range(40)) - {3})
    for path in out.glob("shard-*"):
        path.unlink()
    pack(src, out)
    assert b"secret" not in shard_bytes(out)["shard-000000.tar"]


def test_a_deletion_in_a_neighbour_keeps_no_sample_out(src, tmp_path):
    pack(src, tmp_path / "data/train")
    assert command("delete", tmp_path / "data", "0003").status == 0
    pack(src, tmp_path / "data/test")
    assert b"0003.txt" in shard_bytes(tmp_path / "data/test")["shard-000000.tar"]


def test_names_in_two_normal_forms_are_one_sample(tmp_path, out):
    src = write_files(tmp_path / "src", {"e\u0301.jpg": b"j", "\xe9.txt": b"t"})
    pack(src, out)
    (src / "e\u0301.jpg").rename(src / "\xe9.jpg")
    assert pack(src, out).err == "" and packed(out) == {"e\u0301.jpg": b"j", "e\u0301.txt": b"t"}


@pytest.mark.parametrize("name", ["cat/3fa9", "cat/more.rar", "stray.jpg"])
def test_a_file_that_is_left_out_fails_the_run_unless_it_is_excluded(tmp_path, out, name):
    src = write_files(tmp_path / "src", dict.fromkeys(["cat/1.jpg", "dog/1.jpg", name], b""))
    write_files(src, {"LICENSE.txt": b"", "README": b""})
    assert name in pack(src, out, "--label-from-folder", status=1).err
    pack(src, out, "--label-from-folder", "--exclude", name[:-1] + "?")
    assert len(ultar.Dataset(out)) == 2


def test_splits_are_not_taken_for_classes(tmp_path, out):
    names = [f"{split}/{kind}/1.jpg" for split in ("train", "val") for kind in ("cat", "dog")]
    src = write_files(tmp_path / "src", dict.fromkeys(names, b""))
    assert "would be 'train', 'val'" in pack(src, out, "--label-from-folder", status=1).err
    assert "0 cat, 1 dog" in pack(src, out, "--label-from-folder", "--exclude", "val/").out


def test_copies_with_new_dates_count_as_unchanged(src, out, tmp_path):
    pack(src, out)
    for folder in (src, out):
        shutil.copytree(folder, tmp_path / "copy" / folder.name, copy_function=shutil.copy)
    result = pack(tmp_path / "copy/src", tmp_path / "copy/out")
    assert result.err == "" and "packed 0 samples" in result.out


def test_untouched_files_are_not_read_again_but_a_restored_mtime_hides_nothing(
    src, out, monkeypatch
):
    monkeypatch.setattr(ledger, "_SETTLED_NS", 0)
    pack(src, out)
    time.sleep(0.02)
    before = (src / "0003.txt").stat()
    write_files(src, {"0003.txt": bytes(before.st_size)})
    os.utime(src / "0003.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    read, pieces = [], input_files.InputFile.pieces
    monkeypatch.setattr(
        input_files.InputFile, "pieces", lambda file: read.append(file.name) or pieces(file)
    )
    assert "0003.txt" in pack(src, out, status=1).err
    assert read == [b"0003.txt"]


def test_a_ledger_with_inodes_in_its_stamps_still_vouches(src, out, monkeypatch):
    monkeypatch.setattr(ledger, "_SETTLED_NS", -(10**10))
    pack(src, out)
    path, status = out / ".ultar-pack.json", (out / "shard-000000.tar").stat()
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"shards": [stamp]}))
    monkeypatch.setattr(input_files.InputFile, "pieces", pytest.fail)
    assert "packed 0 samples" in pack(src, out).out


@pytest.mark.parametrize("name", [".ultar-pack.json", "classes.json"])
@pytest.mark.parametrize("damage", [{"format": 2}, {"files": [1], "depth": -1}, None])
def test_a_damaged_ledger_or_list_of_classes_is_named(tmp_path, out, name, damage):
    src = write_files(tmp_path / "pets", {"\udcff/1.jpg": b"d", "cat/1.jpg": b"c"})
    for _ in range(2):
        pack(src, out, "--label-from-folder")
    stored = json.loads((out / name).read_text())
    (out / name).write_text(json.dumps(stored | damage) if damage else "[")
    assert name in pack(src, out, "--label-from-folder", status=1).err


def test_a_killed_run_is_finished_by_the_next(src, out, tmp_path):
    code = """if True:
        import os, sys
        from ultar_dataloader import cli
        link = os.link
        def dying_link(source, target):
            link(source, target)
            if str(target).endswith("2.tar"):
                os.kill(os.getpid(), 9)
        os.link = dying_link
        cli.main(sys.argv[1:])
    """
    done = subprocess.run([sys.executable, "-c", code, "pack", src, out, "--shard-size", "10KB"])
    assert done.returncode == -signal.SIGKILL and len(shard_bytes(out)) == 3
    assert list(out.glob(".*.tmp"))
    for folder in (out, tmp_path / "whole"):
        pack(src, folder, "--shard-size", "10KB")
    assert shard_bytes(out) == shard_bytes(tmp_path / "whole")
    assert packed(out) == pairs(range(40)) and not list(out.glob(".*.tmp"))


def test_labels_keep_their_numbers_when_a_class_is_added(tmp_path, out):
    src = write_files(
        tmp_path / "pets", {"all/dog/1.jpg": b"d", "all/cat/1.jpg": b"c", "a.md": b""}
    )
    assert "a.md" in pack(src, out, "--label-from-folder").err
    write_files(src, {"all/ant/1.jpg": b"a", "all/dog/young/2.jpg": b"y"})
    result = pack(src, out, "--label-from-folder")
    assert "0 cat, 1 dog, 2 ant" in result.out and "no longer" not in result.err
    assert json.loads((out / "classes.json").read_text())["classes"] == ["cat", "dog", "ant"]
    labels = {name: value for name, value in packed(out).items() if name.endswith("cls")}
    assert labels == {
        "all/cat/1.cls": b"0",
        "all/dog/1.cls": b"1",
        "all/ant/1.cls": b"2",
        "all/dog/young/2.cls": b"1",
    }
    assert "with --label-from-folder" in pack(src, out, status=1).err
    write_files(src, {"all/cat/2.cls": b"7"})
    assert "two labels" in pack(src, out, "--label-from-folder", status=1).err
    (out / "classes.json").unlink()
    assert "classes.json" in pack(src, out, "--label-from-folder", status=1).err


def test_whatever_is_not_packed_as_it_is_gets_named(tmp_path):
    named = ["README", ".hidden.txt", "._a.jpg", "Thumbs.db", "a.seg.png", "\x1b[2J"]
    src = write_files(tmp_path / "src", dict.fromkeys([*named, "a.jpg"], b"x"))
    (src / "link.jpg").symlink_to("a.jpg")
    (src / "loop").symlink_to(".")
    os.mkfifo(src / "pipe.txt")
    err = pack(src, src / "shards", status=1).err
    for name in [*named[:-1], "\\x1b[2J", "link.jpg", "loop", "pipe.txt", "shards"]:
        assert f"{src}/{name}\n" in err
    assert packed(src / "shards").keys() == {"a.jpg", "a.seg.png", "link.jpg"}
    assert "packed 0 samples" in pack(src, src / "shards", "--exclude", "*J").out


def test_a_faulty_sample_is_left_out_whole_until_it_is_mended(tmp_path, out):
    given = {"a.jpg": b"1", "a.JPG": b"2", "b.jpg": b"3", "c.jpg": b"4", "d.__key__": b""}
    src = write_files(tmp_path / "src", given)
    (src / "b.txt").symlink_to("../later")
    err = pack(src, out, status=1).err
    assert all(name in err for name in ("a.JPG", "b.txt", "d.__key__"))
    assert packed(out) == {"c.jpg": b"4"}
    (src / "a.JPG").unlink()
    (src / "d.__key__").unlink()
    (tmp_path / "later").write_bytes(b"5")
    pack(src, out)
    assert packed(out) == {"a.jpg": b"1", "b.jpg": b"3", "b.txt": b"5", "c.jpg": b"4"}


@pytest.mark.parametrize("content", [b"", b"longer than before" * 99])
def test_a_file_that_changes_during_the_run_leaves_no_half_sample(src, out, monkeypatch, content):
    monkeypatch.setattr(
        ledger.Ledger, "begin", lambda *_: write_files(src, {"0007.txt": content}) and None
    )
    assert "changed while it was read" in pack(src, out, status=1).err
    assert packed(out) == pairs(set(range(40)) - {7})


def test_dots_in_keys_keeps_numbered_frames_apart(tmp_path, out):
    pack(
        write_files(tmp_path / "s", {"v.1/f.1.jpg": b"1", "v.1/f.2.jpg": b"2"}),
        out,
        "--dots-in-keys",
    )
    assert packed(out) == {"v.1/f_1.jpg": b"1", "v.1/f_2.jpg": b"2"}


def test_memory_does_not_grow_with_a_file(src, out):
    with open(src / "big.bin", "wb") as big:
        big.truncate(64 << 20)
    tracemalloc.start()
    try:
        pack(src, out, "--shard-size", "1MB")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 << 20
    assert packed(out)["big.bin"] == bytes(64 << 20)


def test_wrong_places_and_sizes_are_refused(src, out, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no file to pack" in pack(tmp_path / "empty", out, status=1).err
    assert "no folder or archive" in pack(tmp_path / "absent", out, status=1).err
    assert "another OUT" in pack(src, src, status=1).err
    assert "not a folder" in pack(src, src / "0001.jpg", status=1).err
    assert "size" in pack(src, out, "--shard-size", "much", status=2).err
    with filelock.FileLock(out / ".ultar-pack.lock"):
        assert "another `pack`" in pack(src, out, status=1).err


def test_a_dataset_is_packed_again_without_ultars_own_files(src, tmp_path):
    first = tmp_path / "first"
    pack(src, first)
    ultar.index(first, keys=True)
    assert pack(first, tmp_path / "second").err == ""
    assert packed(tmp_path / "second") == pairs(range(40))

    assert command("commit", first, "-m", "first").status == 0
    assert pack(first, tmp_path / "third").err == ""
    assert command("delete", first, ultar.Dataset(first)[0]["__key__"]).status == 0
    assert "deleted samples" in pack(first, tmp_path / "fourth", "--keep-archives", status=1).err
    assert shard_bytes(tmp_path / "fourth") == {}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "json.gz"])
def test_a_file_of_records_is_said_to_become_one_sample(tmp_path, out, suffix, capsys):
    (tmp_path / "docs").mkdir()
    (tmp_path / f"docs/part-0.{suffix}").write_text("{}")
    cli.main(["pack", str(tmp_path / "docs"), str(out)])
    assert "--records" in "".join(capsys.readouterr())
