"""`pack` on compressed tars and zips."""

import bz2
import gzip
import lzma
import subprocess

import pytest
import zstandard
from packing_support import pack, packed, pairs, shard_bytes, write_files, write_zip

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.cli import main

COMPRESSORS = {
    "tar": bytes,
    "tar.gz": gzip.compress,
    "tar.bz2": bz2.compress,
    "tar.xz": lzma.compress,
    "tar.zst": zstandard.compress,
}
KINDS = [*COMPRESSORS, "zip"]


def archive(folder, kind, files, stem="a"):
    path = folder / f"{stem}.{kind}"
    if kind == "zip":
        return write_zip(path, files)
    path.write_bytes(COMPRESSORS[kind](write_tar(path, files.items()).read_bytes()))
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_gives_the_same_bytes_as_its_folder(tmp_path, kind):
    files = pairs(range(30))
    source = archive(tmp_path, kind, {f"./{name}": files[name] for name in reversed(files)})
    assert pack(source, tmp_path / "out", "--shard-size", "9KB").err == ""
    pack(write_files(tmp_path / "src", files), tmp_path / "plain", "--shard-size", "9KB")
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "plain")
    assert packed(tmp_path / "out") == files


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_archive_is_named_before_anything_is_packed(tmp_path, kind):
    archive(tmp_path / "src", "zip", pairs([999]))
    path = archive(tmp_path / "src", kind, pairs(range(300)), "cut")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 + 1])
    assert path.name in pack(tmp_path / "src", tmp_path / "out", status=1).err
    assert shard_bytes(tmp_path / "out") == {}


def test_a_bad_header_or_checksum_is_not_taken_for_the_end(tmp_path):
    for kind, offset in [("tar", 1024), ("tar.gz", -6)]:
        path = archive(tmp_path, kind, pairs(range(3)))
        data = bytearray(path.read_bytes())
        data[offset] ^= 1
        path.write_bytes(data)
        assert "cannot read the archive" in pack(path, tmp_path / "out", status=1).err


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_joined_archives_are_read_to_the_end(tmp_path, kind):
    parts = [archive(tmp_path, kind, pairs([n])).read_bytes() for n in (1, 2)]
    (tmp_path / "joined").write_bytes(b"".join(parts))
    pack(tmp_path / "joined", tmp_path / "out")
    assert packed(tmp_path / "out") == pairs([1, 2])


def test_a_sample_may_span_archives_and_later_archives_are_added(tmp_path):
    src, out = write_files(tmp_path / "src", {"1.cls": b"c"}), tmp_path / "out"
    archive(src, "zip", {"1.jpg": b"j", "same.txt": b"s"})
    archive(src, "tar.gz", {"1.txt": b"t", "same.txt": b"s"})
    assert "packed 2 samples" in pack(src, out).out
    archive(src, "tar.gz", {"1.txt": b"T", "2.txt": b"n"})
    assert "a.tar.gz: 1.txt" in pack(src, out, status=1).err
    archive(src, "tar.gz", {"1.txt": b"t", "2.txt": b"n"})
    pack(src, out)
    assert packed(out) == {
        "1.cls": b"c",
        "1.jpg": b"j",
        "1.txt": b"t",
        "2.txt": b"n",
        "same.txt": b"s",
    }


def test_one_name_in_two_archives_is_refused_with_a_way_out(tmp_path):
    src, out = tmp_path / "src", tmp_path / "out"
    for stem in ("cat", "dog"):
        archive(src, "tar.gz", {"0.jpg": stem.encode()}, stem)
    err = pack(src, out, status=1).err
    assert "cat.tar.gz" in err and "dog.tar.gz" in err and "--by-archive" in err
    pack(src, out, "--by-archive", "--label-from-folder")
    assert packed(out) == {
        "cat/0.jpg": b"cat",
        "cat/0.cls": b"0",
        "dog/0.jpg": b"dog",
        "dog/0.cls": b"1",
    }
    pack(src, tmp_path / "kept", "--keep-archives")
    assert packed(tmp_path / "kept").keys() == {"cat.tar.gz", "dog.tar.gz"}


def test_odd_names_in_a_zip(tmp_path):
    names = ["d\\a.txt", "/b.txt", "../c.txt", "__MACOSX/._e.txt", "XX.txt", "YY.txt"]
    path = write_zip(tmp_path / "a.zip", dict.fromkeys(names, b"x"))
    data = path.read_bytes().replace(b"XX.", "é.".encode())
    path.write_bytes(data.replace(b"YY.", b"\x82t."))
    err = pack(path, tmp_path / "out", status=1).err
    assert all(name in err for name in [*names[:4], "CP437"])
    assert packed(tmp_path / "out").keys() == {"d/a.txt", "b.txt", "é.txt", "ét.txt"}


def test_the_encoding_of_a_zips_names_can_be_given(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"XX.txt": b"x"})
    # The second byte of this letter is a backslash.
    path.write_bytes(path.read_bytes().replace(b"XX.", "表.".encode("shift_jis")))
    pack(path, tmp_path / "out", "--zip-encoding", "shift_jis")
    assert packed(tmp_path / "out") == {"表.txt": b"x"}


def test_an_encrypted_zip_is_refused(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"a.txt": b"x"})
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1
    path.write_bytes(data)
    assert "'a.txt' is encrypted" in pack(path, tmp_path / "out", status=1).err


def test_links_in_a_tar_have_their_targets_bytes_or_are_named(tmp_path):
    src = write_files(tmp_path / "src", {"a.txt": b"a"})
    (src / "hard.txt").hardlink_to(src / "a.txt")
    (src / "soft.txt").symlink_to("a.txt")
    (src / "far.txt").symlink_to("../elsewhere.txt")
    subprocess.run(["tar", "czf", tmp_path / "a.tgz", "--sort=name", "-C", src, "."], check=True)
    assert "far.txt" in pack(tmp_path / "a.tgz", tmp_path / "out", status=1).err
    pack(tmp_path / "a.tgz", tmp_path / "out", "--exclude", "far.*")
    assert packed(tmp_path / "out") == dict.fromkeys(["a.txt", "hard.txt", "soft.txt"], b"a")


def test_a_tar_of_tars_is_opened_but_a_samples_own_tar_is_not(tmp_path):
    def inner(name):
        return write_tar(tmp_path / name, {f"{name}_1.jpg": name.encode()}).read_bytes()

    members = {"n1.tar": inner("n1"), "n2.tar.gz": gzip.compress(inner("n2"))}
    outer = write_tar(tmp_path / "train.tar", members | {"x/7.tar": b"own", "x/7.txt": b""})
    assert main(["pack", str(outer), str(tmp_path / "out"), "--label-from-folder"]) == 0
    rows = {
        x["__key__"]: (x.get("jpg", x.get("tar")), x["cls"])
        for x in ultar.Dataset(tmp_path / "out")
    }
    assert rows == {"n1/n1_1": (b"n1", b"0"), "n2/n2_1": (b"n2", b"1"), "x/7": (b"own", b"2")}
