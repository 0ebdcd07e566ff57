"""`get`, `get_many` and `index_of`."""

import os
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import ultar_dataloader as ultar
from format_reader import encode_segment
from support import numbered_members, numbers_of, write_numbered, write_tar


def opened(folder, **options):
    ultar.index(folder, keys=True)
    return ultar.Dataset(folder, **options)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return opened(write_numbered(tmp_path_factory.mktemp("keys"), [700, 1, 600]))


@pytest.fixture
def repeating(tmp_path):
    """Each shard is numbered from zero, and the last is a copy of the first."""
    write_tar(tmp_path / "a/0.tar", numbered_members(range(3)))
    write_tar(tmp_path / "b/0.tar", numbered_members(range(4), padding=9))
    shutil.copy(tmp_path / "a/0.tar", tmp_path / "copy.tar")
    return opened(tmp_path)


def test_a_key_gives_its_row(dataset):
    assert dataset.get("000700") == dataset.get(b"000700") == dataset[700]
    numbers = random.Random(0).choices(range(len(dataset)), k=20_000)
    assert numbers_of(dataset.get_many(f"{n:06d}" for n in numbers)) == numbers


@pytest.mark.parametrize("key", ["999999", "", "7", "000007 ", "a\0b", "\ud800", "é"])
def test_an_absent_key_raises_key_error(dataset, key):
    for ask in (dataset.get, dataset.index_of, lambda x: dataset.get_many(["000001", x, "000002"])):
        with pytest.raises(KeyError) as error:
            ask(key)
        assert error.value.args == (key,)


def test_a_near_miss_is_pointed_out(tmp_path):
    dataset = opened(write_numbered(tmp_path, [2], prefix="./"))
    for key in ("000001", "./000001.txt"):
        with pytest.raises(KeyError) as error:
            dataset.get(key)
        assert error.value.__notes__ == ["There is a row with the key './000001'."]


def test_a_number_is_no_key_and_a_key_no_list(dataset):
    with pytest.raises(TypeError, match="a key is text"):
        dataset.get(7)
    with pytest.raises(TypeError, match="list of keys"):
        dataset.get_many("000007")


def test_any_name_can_be_a_key(tmp_path):
    keys = ["a", "ab", "a/b", "A", "é", "e\u0301", "caf\udce9", "v1.2/x", "x" * 5000, "a\nb", " "]
    write_tar(tmp_path / "0.tar", [(f"{key}.txt", b"%d" % i) for i, key in enumerate(keys)])
    dataset = opened(tmp_path)
    for _ in ("from the index", "from the cache"):
        assert [int(dataset.get(key)["txt"]) for key in keys] == list(range(len(keys)))


def test_a_hash_collision_gives_no_wrong_sample(tmp_path):
    """The segment is made to say that rows 0 and 2 hash as other keys do."""
    dataset = opened(write_numbered(tmp_path, [3]))
    (path,) = tmp_path.glob("ultar.keys.*")
    path.write_bytes(encode_segment(int(path.suffix[1:], 16), [b"000001", b"000001", b"other"]))
    for _ in ("from the index", "from the cache"):
        with pytest.raises(KeyError):
            dataset.get("other")
        assert dataset.index_of("000001") == 1


def test_a_key_in_several_shards_is_an_error_that_lists_them(repeating):
    assert repeating.index_of("000003") == 6
    for ask in (repeating.get, lambda key: repeating.get_many(["000003", key])):
        with pytest.raises(ultar.AmbiguousKeyError, match="shard=") as error:
            ask("000001")
        assert list(pickle.loads(pickle.dumps(error.value)).shards) == repeating.shards
        assert all(path in str(error.value) for path in repeating.shards)


def test_a_shard_is_chosen_by_path_name_or_place(repeating, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "b")
    for shard in (repeating.shards[1], tmp_path / "b/0.tar", "b/0.tar", "./0.tar", 1, -2):
        assert repeating.index_of("000001", shard=shard) == 4
    assert repeating.get("000001", shard="copy.tar")["__url__"] == repeating.shards[2]
    with pytest.raises(KeyError):
        repeating.get("000003", shard=0)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="2 of the dataset's shards"):
        repeating.get("000001", shard="0.tar")
    with pytest.raises(IndexError):
        repeating.get("000001", shard=3)


def test_a_key_that_repeats_within_a_shard_names_its_rows(tmp_path):
    write_tar(tmp_path / "0.tar", [("a.txt", b"1"), ("b.txt", b""), ("a.txt", b"2")])
    with pytest.warns(ultar.UltarWarning, match="repeats"):
        dataset = opened(tmp_path)
    with pytest.raises(ultar.AmbiguousKeyError, match=r"rows \[0, 2\]"):
        dataset.get("a", shard=0)


def test_a_subset_finds_only_its_own_rows(repeating):
    subset = repeating.select([6, 4, 4, 0])
    assert [subset.index_of(key) for key in ("000003", "000001", "000000")] == [0, 1, 3]
    with pytest.raises(KeyError):
        subset.get("000002")


def test_threads_forks_and_pickles_all_find_keys(dataset):
    keys = [f"{n:06d}" for n in range(len(dataset))]
    fresh = pickle.loads(pickle.dumps(dataset))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fresh.index_of, keys)) == list(range(len(keys)))
    half_warm = pickle.loads(pickle.dumps(fresh))
    assert half_warm.index_of(keys[0]) == 0
    if not (child := os.fork()):
        os._exit(list(map(half_warm.index_of, keys)) != list(range(len(keys))))
    assert os.waitpid(child, 0)[1] == 0
