"""The command's options, and what it does with the files that are there already."""

import json
import os
import subprocess
import sys
from array import array

import pytest
import yaml
from export_support import entry, export, exported, files, refusal, write_shards

import ultar_dataloader as ultar
from support import index_reports, write_numbered

SPLIT = ".nv-meta/split.yaml"
DATASET = ".nv-meta/dataset.yaml"
SQLITE = ".nv-meta/index.sqlite"


def counts_of(folder):
    return json.loads((folder / ".nv-meta/.info.json").read_text())["shard_counts"]


def rewrite(shard, entries):
    """Give the shard other entries, and an mtime that differs on any file system."""
    mtime = shard.stat().st_mtime + 10
    write_shards(shard.parent, {shard.name: entries})
    os.utime(shard, (mtime, mtime))


@pytest.mark.parametrize(
    ("ratios", "shard_count", "shares"),
    [
        ("8,1,1", 20, "train 16, val 2, test 2"),
        ("98,1,1", 4, "train 2, val 1, test 1"),
        ("0.7,0.3", 10, "train 7, val 3, test 0"),
        ("0,0,1", 2, "train 0, val 0, test 2"),
    ],
)
def test_each_part_with_a_share_gets_a_shard(ratios, shard_count, shares, tmp_path):
    write_numbered(tmp_path, [1] * shard_count)
    assert shares in export(tmp_path, "energon", "--split", ratios).out


def test_too_few_shards_for_the_parts_are_refused(tmp_path):
    write_numbered(tmp_path, [5, 5])
    assert "2 cannot fill 3 parts" in refusal(tmp_path, "energon", "--split", "8,1,1")


@pytest.mark.parametrize("ratios", ["", "a", "0,0", "2,-1", "1,1,1,1", "nan", "inf,1"])
def test_bad_ratios_are_wrong_usage(ratios, tmp_path):
    assert "such as 8,1,1" in export(tmp_path, "energon", "--split", ratios, status=2).err


def test_energons_options_go_with_no_other_tool(tmp_path):
    assert "--to energon" in export(tmp_path, "dali", "--sqlite", status=2).err


def test_the_users_files_are_kept_until_overwritten(tmp_path):
    export(write_numbered(tmp_path, [1, 1]), "energon")
    fresh = exported(tmp_path)
    for name in (SPLIT, DATASET):
        (tmp_path / name).write_bytes(b"# Mine.\n" + fresh[name])
    edited = exported(tmp_path)

    printed = export(tmp_path, "energon")
    assert (exported(tmp_path), printed.out.count("kept "), printed.err) == (edited, 2, "")
    export(tmp_path, "energon", "--overwrite")
    assert exported(tmp_path) == fresh


def test_a_new_split_keeps_the_exclusions_and_the_dataset(tmp_path):
    export(write_numbered(tmp_path, [2, 2]), "energon")
    (tmp_path / SPLIT).write_text("exclude:\n- 0000.tar/00000{0,1}\nsplit_parts: \n  train: []\n")
    (tmp_path / DATASET).write_text("mine")
    assert "replaced" in export(tmp_path, "energon", "--split", "1,1").out
    assert (tmp_path / DATASET).read_text() == "mine"
    assert yaml.safe_load((tmp_path / SPLIT).read_text()) == {
        "split_parts": {"train": ["0000.tar"], "val": ["0001.tar"], "test": []},
        "exclude": ["0000.tar/00000{0,1}"],
    }


@pytest.mark.parametrize(
    ("split", "warning"),
    [
        ("split_parts:\n  train:\n  - '{0000..0002}.tar'  # All.\n", None),
        ('---\r\nsplit_parts:\r\n  a: [0000.tar, "000{1,2}.tar"] # All.\r\n', None),
        ("split_parts:\n  train:\n    - 000{0,{1..3}}.tar\nexclude: [0003.tar]", None),
        ("split_parts:\n  train: [0000.tar, 0001.tar]\nexclude:\n  - 0002.tar", None),
        ("split_parts:\n  train:\n  - 0000.tar\n  # - 0001.tar\n", "2 of the 3 shards"),
        ("split_parts:\n  train:\n  - 000{0..4}.tar\n", "fail: 2, such as '0003.tar'"),
        ("split_parts:\n  train: &all\n  - 0000.tar\n", "2 of the 3 shards"),
        ("split_parts:\n  train:\n  - x{0..9999999}.tar\n", "cannot read"),
    ],
)
def test_a_kept_split_is_compared_with_the_shards(split, warning, tmp_path):
    (write_numbered(tmp_path, [1, 1, 1]) / ".nv-meta").mkdir()
    (tmp_path / SPLIT).write_bytes(split.encode())
    said = export(tmp_path, "energon", status=int(warning == "2 of the 3 shards")).err
    assert warning in said if warning else said == ""
    assert (tmp_path / SPLIT).read_bytes() == split.encode()


def test_a_split_that_cannot_be_read_is_not_replaced_by_halves(tmp_path):
    export(write_numbered(tmp_path, [1]), "energon")
    (tmp_path / SPLIT).write_text("exclude: *others\n")
    assert "`exclude`" in refusal(tmp_path, "energon", "--split", "1")


def test_a_split_in_json_is_not_hidden_and_an_older_info_file_is_kept_in_step(tmp_path):
    (write_numbered(tmp_path, [1, 2]) / ".nv-meta").mkdir()
    (tmp_path / ".nv-meta/split.json").write_text('{"split_parts": {"train": ["0000.tar"]}}')
    (tmp_path / ".nv-meta/.info.yaml").write_text("shard_counts: {}\n")
    assert "split.json leaves out 1 of the 2" in refusal(tmp_path, "energon")
    (tmp_path / ".nv-meta/split.json").write_text('{"split_parts": {"train": ["000{0,1}.tar"]}}')
    export(tmp_path, "energon")
    found = exported(tmp_path)
    assert SPLIT not in found
    assert found[".nv-meta/.info.yaml"] == b"shard_counts:\n  0000.tar: 1\n  0001.tar: 2\n"


def test_a_database_stays_only_while_it_is_current(tmp_path):
    export(write_numbered(tmp_path, [2]), "energon", "--sqlite")
    before = exported(tmp_path)
    assert "which is current" in export(tmp_path, "energon").out
    assert exported(tmp_path) == before

    write_shards(tmp_path, {"new.tar": files("new.txt")})
    assert "--sqlite makes a new one" in export(tmp_path, "energon", "--split", 1).err
    after = exported(tmp_path)
    assert SQLITE not in after
    assert after[".nv-meta/index.uuid"] != before[".nv-meta/index.uuid"]


def test_the_database_of_a_changed_shard_goes_even_on_a_refusal(tmp_path):
    export(write_shards(tmp_path, {"0.tar": files("a.x", "b.x")}), "energon", "--sqlite")
    rewrite(tmp_path / "0.tar", files("a.x", "a.x"))
    assert "shards have changed" in export(tmp_path, "energon", "--sqlite", status=1).err
    assert SQLITE not in exported(tmp_path)


def test_a_shard_of_another_size_is_refused_although_the_manifest_lists_it(tmp_path):
    index_reports(write_shards(tmp_path, {"0.tar": files("a.x")}))
    rewrite(tmp_path / "0.tar", files("a.x", "b.x"))
    assert "ultar-index" in refusal(tmp_path, "dali")


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_shard_of_the_same_size_is_indexed_again_with_its_options(is_apart, tmp_path):
    data = write_shards(tmp_path / "data", {"sub/0.tar": entry("a.json", b"{}".ljust(1500))})
    index_dir = tmp_path / "indexes" if is_apart else None
    ultar.index(data, out_dir=index_dir, meta_rule=".json:.n")
    rewrite(data / "sub/0.tar", entry("b.json", b'{"n": 1}') + entry("c.json", b'{"n": 2}'))

    export(data, "energon", *(["--index-dir", index_dir] if is_apart else []))
    assert exported(data)["sub/0.tar.idx"] == array("Q", [0, 1024, 2048]).tobytes()
    assert list(ultar.Dataset(data, index_dir=index_dir).metadata(".n")) == [1, 2]


def test_a_shard_without_rows_is_left_out_and_loses_its_index(tmp_path):
    export(write_shards(tmp_path, {"0.tar": files("a.x"), "1.tar": files("b.x")}), "energon")
    rewrite(tmp_path / "0.tar", files("README"))
    assert "0.tar, which has no rows" in export(tmp_path, "energon").err
    assert counts_of(tmp_path) == {"1.tar": 1}
    assert "0.tar.idx" not in exported(tmp_path)


@pytest.mark.parametrize(
    ("data", "folder", "names"),
    [
        (".", ".", ["a/0.tar", "b/0.tar", "b/1.tar"]),
        ("*/0.tar", ".", ["a/0.tar", "b/0.tar"]),
        ("b/{1,0}.tar", "b", ["1.tar", "0.tar"]),
        ("a/0.tar", "a", ["0.tar"]),
    ],
)
def test_the_dataset_is_the_folder_that_holds_the_shards(
    data, folder, names, tmp_path, monkeypatch
):
    write_shards(tmp_path, dict.fromkeys(["a/0.tar", "b/0.tar", "b/1.tar"], files("a.x")))
    monkeypatch.chdir(tmp_path)
    export(data, "energon")
    assert list(counts_of(tmp_path / folder)) == names


def test_linked_shards_get_their_files_beside_the_links(tmp_path):
    source = write_numbered(tmp_path / "source", [2])
    links = tmp_path / "links? 100%"
    links.mkdir()
    (links / "0.tar").symlink_to(source / "0000.tar")
    export(f"{tmp_path}/links*/0.tar", "energon", "--sqlite")
    assert exported(links)[SQLITE].startswith(b"SQLite")
    assert exported(source) == {}


def test_files_that_are_copied_in_pieces_come_out_the_same(tmp_path, monkeypatch):
    small, large = (write_numbered(tmp_path / name, [1, 30, 30]) for name in ("small", "large"))
    export(small, "dali")
    monkeypatch.setattr("ultar_dataloader.export.destination._COPY_BYTES", 100)
    export(large, "dali")
    assert exported(large) == exported(small)


def test_a_plain_export_imports_nothing_heavy(tmp_path):
    index_reports(write_numbered(tmp_path, [2]))
    code = """if True:
        import sys
        from ultar_dataloader.cli import main
        assert main(["export", sys.argv[1], "--to", "energon"]) == 0
        heavy = {"importlib.metadata", "numpy", "sqlite3", "tarfile", "tqdm"}
        print(heavy & sys.modules.keys())
    """
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert output.splitlines()[-1] == "set()"


@pytest.mark.parametrize("tool", ["dali", "wids", "energon"])
def test_an_export_into_a_copy_of_links_leaves_the_original_alone(tmp_path, tool):
    original = write_shards(tmp_path / "original", {"a.tar": files("a.x"), "b.tar": files("b.x")})
    export(original, tool)
    before = {path: path.read_bytes() for path in original.rglob("*") if path.is_file()}
    subprocess.run(["cp", "-rs", original, tmp_path / "copy"], check=True)
    (tmp_path / "copy/b.tar").unlink()
    write_shards(tmp_path / "copy", {"b.tar": files("c.x", "d.x")})
    ultar.index(tmp_path / "copy")
    export(tmp_path / "copy", tool)
    assert {path: path.read_bytes() for path in original.rglob("*") if path.is_file()} == before
