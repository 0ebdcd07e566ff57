"""A dataset has the shards, rows and fields that the user means, or says why it has not."""

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered, write_tar


@pytest.mark.parametrize("span", ["[0..11]", "(0..11)", "<0..11>", "_OP_0..11_CL_"])
def test_a_range_in_another_tool_s_spelling_opens_every_shard(tmp_path, span):
    for n in range(12):
        write_tar(tmp_path / f"audio_{n}.tar", [(f"{n}.wav", b"")])
    keys = [sample["__key__"] for sample in ultar.Dataset(f"{tmp_path}/audio_{span}.tar")]
    assert keys == list(map(str, range(12)))


@pytest.mark.parametrize("span", ["[00-11]", "[0:11]"])
def test_a_range_that_could_be_a_glob_is_referred_to_braces(tmp_path, span):
    write_tar(tmp_path / "audio_1.tar", [("1.wav", b"")])
    with pytest.raises((ultar.UltarError, ValueError), match=r"\{0+\.\.1[01]\}|brace"):
        ultar.Dataset(f"{tmp_path}/audio_{span}.tar")


@pytest.mark.parametrize("target", ["march", "march/0000.tar"])
def test_a_shard_that_is_found_twice_through_a_link_is_refused(tmp_path, target):
    write_numbered(tmp_path / "march", [2])
    (tmp_path / target.replace("march", "latest").replace("/", "-")).symlink_to(target)
    for paths in (tmp_path, tmp_path / "*"):
        with pytest.raises(ultar.DamagedShardError, match=r"(?=.*/march)(?=.*/latest).*twice"):
            ultar.Dataset(paths)


def test_paths_that_overlap_are_refused(tmp_path):
    write_numbered(tmp_path / "march", [2])
    with pytest.raises(ultar.DamagedShardError, match=r"0000\.tar.*twice"):
        ultar.Dataset([tmp_path, tmp_path / "march"])


def test_what_is_named_or_stored_twice_comes_twice(tmp_path):
    shard = write_numbered(data := tmp_path / "data", [2]) / "0000.tar"
    (again := tmp_path / "again.tar").symlink_to(shard)
    for paths in ([shard, shard], [data, data], [shard, again]):
        assert numbers_of(ultar.Dataset(paths)) == [0, 1, 0, 1]
    (data / "copy.tar").hardlink_to(shard)
    assert numbers_of(ultar.Dataset(data)) == [0, 1, 0, 1]


@pytest.mark.parametrize("part", ["a.tar.00", "a.tar.partaa"])
def test_a_part_of_a_split_tar_is_refused(tmp_path, part):
    write_tar(write_numbered(tmp_path, [2]) / part, [("a.txt", b"")])
    for _ in range(2):
        with pytest.raises(ultar.DamagedShardError, match=f"{part}.*`cat`"):
            ultar.Dataset(tmp_path)
    assert numbers_of(ultar.Dataset(tmp_path / "*.tar")) == [0, 1]


def test_skipping_every_shard_is_an_error(tmp_path):
    (tmp_path / "0.tar").write_text("<html>Access denied</html>" * 50)
    with pytest.raises(ultar.DamagedShardError, match="every shard is damaged"):
        ultar.Dataset(tmp_path, skip_damaged=True)


@pytest.mark.parametrize("fields", [["text"], ["json", "text"]])
def test_a_mistyped_field_is_answered_with_those_that_exist(tmp_path, fields):
    with pytest.raises(ValueError, match=r"names 'text'.*'json', 'txt'"):
        ultar.Dataset(write_numbered(tmp_path, [3]), fields=fields)[0]


def test_files_that_collapse_into_one_row_are_referred_to_the_key_rule(tmp_path):
    write_tar(tmp_path / "0.tar", [(f"utt.{n}.wav", b"") for n in range(1, 41)])
    with pytest.warns(ultar.UltarWarning, match="key_rule"):
        ultar.Dataset(tmp_path)


def test_a_file_url_opens(tmp_path):
    data = write_numbered(tmp_path / "my data", [2, 1])
    for url in (data.as_uri(), f"file://{data}/000{{0..1}}.tar"):
        assert numbers_of(ultar.Dataset(url)) == [0, 1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_lists_shards_in_its_own_order(tmp_path, encoding):
    data = write_numbered(tmp_path / "data", [2, 1])
    listing = tmp_path / "data.list"
    listing.write_text(f"# shards\r\n{data}/0001.tar \r\n\r\ndata/0000.tar", encoding)
    assert numbers_of(ultar.Dataset(listing)) == [2, 0, 1]


@pytest.mark.parametrize("keys", [False, True])
def test_in_tells_whether_a_row_has_the_key(tmp_path, keys):
    ultar.index(write_numbered(tmp_path, [3]), keys=keys)
    subset = ultar.Dataset(tmp_path).select([0, 2])
    assert [f"{n:06d}" in subset for n in range(4)] == [True, False, True, False]
