"""A dataset is a folder, a shard, a pattern or a list, wherever it has moved."""

import os
import shutil

import pytest
from reading_support import FORMATS

import ultar_dataloader as ultar
from support import numbered_members, numbers_of, write_numbered, write_tar


@pytest.fixture
def folder(tmp_path):
    return write_numbered(tmp_path / "data", [2, 2, 2])


@pytest.mark.parametrize(
    ("paths", "numbers"),
    [
        ("data", [0, 1, 2, 3, 4, 5]),
        (b"./data/", [0, 1, 2, 3, 4, 5]),
        (".", [0, 1, 2, 3, 4, 5]),
        ("data/0001.tar", [2, 3]),
        ("data/{0001..0002}.tar", [2, 3, 4, 5]),
        (["data/0002.tar", "data/0000.tar"], [4, 5, 0, 1]),
        (("data/0002.tar", "data/{0000..0001}.tar"), [4, 5, 0, 1, 2, 3]),
    ],
    ids=str,
)
def test_relative_paths_keep_their_meaning_after_chdir(folder, monkeypatch, paths, numbers):
    monkeypatch.chdir(folder.parent)
    dataset = ultar.Dataset(paths)
    monkeypatch.chdir(folder)
    assert numbers_of(dataset) == numbers_of(dataset[:]) == numbers


def test_a_folder_is_searched_in_depth_and_sorted(tmp_path):
    names = ["a/z.tar", "b.tar", "c/d/\udcff.tar"]
    for number, name in reversed(list(enumerate(names))):
        write_tar(tmp_path / name, numbered_members([number]))
    (tmp_path / "notes.txt").write_text("not a shard")
    dataset = ultar.Dataset(tmp_path)
    assert numbers_of(dataset) == [0, 1, 2]
    assert dataset.shards == [x["__url__"] for x in dataset] == [str(tmp_path / x) for x in names]


def test_added_and_removed_shards_are_noticed(folder):
    assert len(ultar.Dataset(folder)) == 6
    (folder / "0001.tar").unlink()
    write_tar(folder / "0003.tar", numbered_members([9]))
    assert numbers_of(ultar.Dataset(folder)) == [0, 1, 4, 5, 9]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("how", ["move", "copy"])
def test_a_dataset_elsewhere_keeps_its_indexes_and_identity(folder, tmp_path, how, fmt):
    ultar.index(folder, fmt=fmt)
    identity = ultar.Dataset(folder).identity
    if how == "move":
        os.rename(folder, tmp_path / "other")
    else:
        # This keeps no mtime.
        shutil.copytree(folder, tmp_path / "other", copy_function=shutil.copyfile)
    dataset = ultar.Dataset(tmp_path / "other", build_index=False)
    assert (numbers_of(dataset), dataset.identity) == (list(range(6)), identity)


def test_the_order_of_shards_is_part_of_the_identity(folder):
    shards = sorted(folder.glob("*.tar"))
    assert ultar.Dataset(shards).identity == ultar.Dataset(folder).identity
    assert ultar.Dataset(shards[::-1]).identity != ultar.Dataset(folder).identity


@pytest.mark.parametrize(
    ("paths", "error", "words"),
    [
        ([], ValueError, "no shard"),
        ({"a.tar"}, TypeError, "set"),
        ("a\0.tar", ValueError, "NUL"),
        ("absent.tar", ultar.DamagedShardError, r"absent\.tar"),
        ("data/{0001..0003}.tar", ultar.DamagedShardError, r"0003\.tar"),
        ("empty", (ValueError, ultar.UltarError), "empty"),
    ],
    ids=str,
)
def test_paths_that_name_no_dataset_are_refused(folder, monkeypatch, paths, error, words):
    monkeypatch.chdir(folder.parent)
    os.mkdir("empty")
    with pytest.raises(error, match=words):
        ultar.Dataset(paths)


@pytest.mark.parametrize(
    ("path", "remedy"), [("pipe:cat a.tar", "own path or URL"), ("a.tar::b.tar", "as a list")]
)
def test_webdatasets_own_spellings_are_refused_with_the_way_out(path, remedy):
    with pytest.raises(ultar.DamagedShardError, match=remedy):
        ultar.Dataset(path)
