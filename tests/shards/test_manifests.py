"""A folder's manifest is a cache: it saves work, and never changes the answer."""

import shutil

import pytest
from handmade import FORMATS, index_of, put

import ultar_dataloader as ultar
from format_reader import read_index, read_manifest
from support import index_reports, numbered_members, numbers_of, write_numbered, write_tar


@pytest.fixture
def folder(tmp_path):
    index_reports(write_numbered(tmp_path / "data", [2, 3, 4]))
    return tmp_path / "data"


def test_a_manifest_lists_each_shard_with_its_size_rows_and_digest(folder):
    write_tar(folder / "sub/0000.tar", numbered_members([9]))
    put(folder / "bad.tar", b"junk")
    index_reports(folder, status=1)
    expected = {}
    for name in ["0000.tar", "0001.tar", "0002.tar", "sub/0000.tar"]:
        header = read_index(index_of(folder / name))[0]
        expected[name] = ((folder / name).stat().st_size, header["row_count"], header["digest"])
    assert list(read_manifest(folder / "ultar.manifest").items()) == list(expected.items())


def test_an_index_is_not_opened_before_its_shard_is_used(folder):
    put(folder / "0001.tar.utix", b"junk")
    dataset = ultar.Dataset(folder)
    assert (len(dataset), numbers_of([dataset[8]])) == (9, [8])
    with pytest.raises(ultar.DamagedIndexError, match=r"0001\.tar\.utix"):
        dataset[2]


def test_an_added_shard_is_noticed(folder):
    write_tar(folder / "sub/0003.tar", numbered_members([9]))
    with pytest.raises(ultar.MissingIndexError, match=r"0003\.tar"):
        ultar.Dataset(folder, build_index=False)
    assert numbers_of(ultar.Dataset(folder)) == list(range(10))
    assert "sub/0003.tar" in read_manifest(folder / "ultar.manifest")


def test_a_removed_shard_is_noticed(folder):
    (folder / "0001.tar").unlink()
    assert numbers_of(ultar.Dataset(folder)) == [0, 1, 5, 6, 7, 8]


def test_a_removed_index_is_built_again(folder):
    (folder / "0001.tar.utix").unlink()
    assert numbers_of(ultar.Dataset(folder)) == list(range(9))


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    "arguments", ["data", "data/0001.tar", "data --part 1/3", "alias/0001.tar", "."]
)
def test_a_shard_that_was_indexed_again_gives_its_new_rows(folder, arguments, fmt):
    if arguments.startswith("alias"):
        (folder.parent / "alias").symlink_to("data")
    write_tar(folder / "0001.tar", numbered_members([77]))
    index_reports(*arguments.split(), "--fmt", fmt, cwd=folder.parent)
    assert numbers_of(ultar.Dataset(folder, build_index=False)) == [0, 1, 77, 5, 6, 7, 8]


def test_a_shard_replaced_with_its_index_is_stale_until_the_folder_is_indexed(folder, tmp_path):
    index_reports(write_tar(tmp_path / "new/0001.tar", numbered_members([70, 71, 72])))
    shutil.copytree(tmp_path / "new", folder, dirs_exist_ok=True)
    with pytest.raises(ultar.StaleIndexError, match=r"0001\.tar.*ultar-index"):
        list(ultar.Dataset(folder))
    index_reports(folder)
    assert numbers_of(ultar.Dataset(folder)) == [0, 1, 70, 71, 72, 5, 6, 7, 8]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-20],
        lambda data: data.replace(b"\x00\x01\x02", b"\x02\x01\x00"),
    ],
    ids=["emptied", "cut", "row counts"],
)
def test_a_manifest_that_cannot_be_used_is_ignored_and_replaced(folder, damage):
    manifest = folder / "ultar.manifest"
    data = manifest.read_bytes()
    assert put(manifest, damage(data)).read_bytes() != data
    assert numbers_of(ultar.Dataset(folder)) == list(range(9))
    index_reports(folder)
    assert manifest.read_bytes() == data


def test_with_out_dir_the_manifest_lies_with_the_indexes(tmp_path):
    folder = write_numbered(tmp_path / "data", [2, 3])
    index_reports(folder, "--out-dir", tmp_path / "out")
    dataset = ultar.Dataset(folder, index_dir=tmp_path / "out", build_index=False)
    assert numbers_of(dataset) == list(range(5))
    assert list(read_manifest(tmp_path / "out/ultar.manifest")) == ["0000.tar", "0001.tar"]
    assert sorted(path.name for path in folder.iterdir()) == ["0000.tar", "0001.tar"]


def test_a_newer_manifest_is_named_in_a_warning_and_left_as_it_is(folder):
    manifest = folder / "ultar.manifest"
    newer = manifest.read_bytes().replace(b"version\x02", b"version\x03")
    put(manifest, newer)
    with pytest.warns(ultar.UltarWarning, match=r"ultar\.manifest.*newer"):
        assert numbers_of(ultar.Dataset(folder)) == list(range(9))
    assert manifest.read_bytes() == newer
