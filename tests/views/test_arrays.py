"""Fields by other names, and a dataset as arrays."""

import gzip
import json
import random

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.cli import main

MEMBERS = {
    "a.JPG": b"12",
    "a.txt": b"",
    "a.json": b'{"w": 1}',
    "b.png": b"123",
    "b.jpg": b"1234",
    "b.json": b'{"w": 2}',
    "c.png": b"12345",
    "c.txt": b"c",
    "c.json": b'{"w": 3}',
    "d.txt": b"dd",
}


@pytest.fixture
def data(tmp_path):
    ultar.index(write_tar(tmp_path / "data/0.tar", MEMBERS).parent, meta_rule=".json:.w")
    return tmp_path / "data"


def keys_of(dataset):
    return "".join(dataset.metadata("__key__"))


def test_a_dict_of_fields_gives_the_first_that_a_row_has(data):
    dataset = ultar.Dataset(data, fields={"image": "jpg; .png;webp", "txt": "txt"})
    assert [x.get("image") for x in dataset] == [b"12", b"1234", b"12345", None]
    assert list(dataset[0]) == ["__key__", "__url__", "image", "txt"]
    assert dataset.sizes("image").tolist() == [2, 4, 5, -1]
    (batch,) = dataset.stream(batch_size=4, columns=True)
    assert batch["image"][1] == b"1234"
    with pytest.raises(ValueError, match=r"'image', which no row has.*'jpg'"):
        ultar.Dataset(data, fields={"image": "webp;gif"})[0]
    for fields in ({"Image": "jpg"}, {"__key__": "txt"}, {"a": "jpg", "b": "png;jpg"}):
        with pytest.raises(ValueError, match="name"):
            ultar.Dataset(data, fields=fields)


def test_sizes_and_having_come_from_the_indexes(data):
    dataset = ultar.Dataset(data)
    (data / "0.tar").unlink()
    assert dataset.sizes("txt").tolist() == [0, -1, 1, 2]
    assert dataset.select([2, 1, 2]).sizes("png;jpg").tolist() == [5, 3, 5]
    assert keys_of(dataset.select(having=["jpg;png", "txt"])) == "ac"
    assert keys_of(dataset.select(having="png")) == "bc"
    with pytest.raises(ValueError, match=r"'jpeg', which no row has.*'jpg'"):
        dataset.select(having="jpeg")


def test_arrays_see_deletions_and_overlays(data, tmp_path):
    (tmp_path / "fix.jsonl").write_text(
        '{"key": "c", "json": {"w": 0.5}}\n{"key": "b", "txt": "new"}'
    )
    assert main(["delete", str(data), "a"]) == 0
    assert main(["commit", str(data), "--overlay", str(tmp_path / "fix.jsonl")]) == 0
    dataset = ultar.Dataset(data)
    assert keys_of(dataset) == "bcd" and dataset.sizes("txt").tolist() == [3, 1, 2]
    for each in (dataset, ultar.Dataset(data, fields="txt")):
        np.testing.assert_equal(each.metadata("w"), [2, 0.5, np.nan])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", " 3", "4"], np.array([1, -2, 3, 4])),
        (["1.5", "", "1e3", "NA"], np.array([1.5, np.nan, 1000, np.nan])),
        (["True", "false", "TRUE", "true"], np.array([True, False, True, True])),
        (["007", "1", "", "3"], np.array(["007", "1", "", "3"], object)),
        (["1", "2", "1_0", "é"], np.array(["1", "2", "1_0", "é"], object)),
    ],
)
def test_a_joined_column_is_numeric_where_it_has_numbers(data, tmp_path, cells, expected):
    rows = [f"{key},{cell}\n" for key, cell in zip("abcd", cells, strict=True)]
    (tmp_path / "t.csv").write_text("".join(["key,Value\n", *rows[::-1]]))
    found = ultar.Dataset(data).join(tmp_path / "t.csv").metadata("Value")
    np.testing.assert_array_equal(found, expected, strict=True)


def test_the_table_has_keys_sizes_and_all_metadata(data, tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "t.csv").write_text("key,score\nd,0.5\n")
    joined = ultar.Dataset(data, fields=["txt"]).join(tmp_path / "t.csv", how="left")
    assert joined.select([3, 1]).table().to_pydict() == {
        "__key__": ["d", "b"],
        "__url__": [str(data / "0.tar")] * 2,
        "txt_bytes": [2, None],
        "score": [0.5, None],
        "w": [None, 2],
    }
    assert joined.select([]).table().num_rows == 0


@pytest.mark.filterwarnings("ignore:.*invalid JSON")
def test_a_meta_rule_reads_gzipped_json_and_takes_damage_for_null(tmp_path):
    rng, members, expected = random.Random(0), {}, []
    for number in range(3000):
        text = json.dumps(
            {"n": number, "words": rng.choices(["a", "bcd", "ef"], k=rng.choice([0, 900]))}
        )
        packed = bytearray(gzip.compress(text.encode(), rng.choice([0, 1, 9])))
        if number % 3 == 1:
            del packed[rng.randrange(2, len(packed)) :]
        elif number % 3 == 2:
            packed[rng.randrange(10, len(packed) - 4)] ^= 1 << rng.randrange(8)
        members[f"{number}.json.gz"] = bytes(packed)
        expected.append(number if _is_sound(packed) else np.nan)
    ultar.index(write_tar(tmp_path / "0.tar", members), meta_rule=".json.gz:.n")
    np.testing.assert_equal(ultar.Dataset(tmp_path).metadata("n"), expected)


def _is_sound(packed):
    try:
        return bool(gzip.decompress(packed))
    except Exception:
        return False
