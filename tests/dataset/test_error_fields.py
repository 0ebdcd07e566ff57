"""An error about a file has the parts of its message as fields, from whichever layer it comes."""

import pickle

import pytest
from reading_support import WAYS

import ultar_dataloader as ultar
from support import numbered_members, write_numbered, write_tar


def fields_of(kind, action):
    with pytest.raises(kind) as caught:
        action()
    error = pickle.loads(pickle.dumps(caught.value))
    assert f"{error.cause}; {error.remedy}" in str(error) and error.cause and error.remedy
    return error


@pytest.mark.parametrize("way", WAYS)
def test_a_stale_member_gives_its_shard_and_offset(tmp_path, way):
    shard = write_tar(tmp_path / "odd; name\n.tar", numbered_members(range(3)))
    ultar.index(shard)
    shard.write_bytes(shard.read_bytes().replace(b"000001.txt", b"000009.txt"))
    error = fields_of(ultar.StaleIndexError, lambda: list(way(shard)))
    assert (error.path, error.offset) == (str(shard), 2048 + 512)
    assert error.remedy.startswith("run `ultar-index --force`")


def test_the_indexer_s_failures_give_the_first_shard(tmp_path):
    shard = write_numbered(tmp_path, [3, 3]) / "0001.tar"
    error = fields_of(ultar.MissingIndexError, lambda: ultar.Dataset(shard, build_index=False))
    assert (error.path, error.offset) == (str(shard), None)
    shard.write_bytes(shard.read_bytes()[:2562])
    error = fields_of(ultar.DamagedShardError, lambda: ultar.Dataset(tmp_path))
    assert (error.path, error.offset) == (str(shard), 2562)
    shard.write_text("<html>")
    assert "not a tar" in fields_of(ultar.DamagedShardError, lambda: ultar.index(shard)).cause


def test_what_an_index_lacks_gives_the_command_that_adds_it(tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path, [1]))
    assert "--keys" in fields_of(ultar.MissingKeyIndexError, lambda: dataset.get("a")).remedy
    error = fields_of(ultar.MissingMetadataError, lambda: dataset.metadata(".n"))
    assert error.path == f"{tmp_path}/0000.tar.utix" and "--meta-rule" in error.remedy


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "key,a\n1,x\n,y\n"), ("a.jsonl", '{"key":1}\n\n{"key":""}')]
)
def test_a_table_gives_its_line(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    dataset = ultar.Dataset(write_numbered(tmp_path / "data", [1]))
    error = fields_of(ultar.TableError, lambda: dataset.join(tmp_path / name))
    assert (error.path, error.line) == (str(tmp_path / name), 3)
    assert error.cause.startswith("the key is empty")
