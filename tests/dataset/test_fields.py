"""`fields=` chooses the members to read."""

import pytest
from reading_support import by_iteration, by_number

import ultar_dataloader as ultar
from support import write_tar

MEMBERS = [("a.JPG", b"1"), ("a.cls", b"2"), ("a.seg.png", b"3"), ("b.cls", b"4"), ("b.Été", b"5")]


@pytest.mark.parametrize("way", [by_number, by_iteration])
@pytest.mark.parametrize(
    ("fields", "first", "second"),
    [
        (["jpg", "cls"], {"jpg": b"1", "cls": b"2"}, {"cls": b"4"}),
        ("cls", {"cls": b"2"}, {"cls": b"4"}),
        ([".jpg"], {"jpg": b"1"}, {}),
        (["CLS", "cls"], {"cls": b"2"}, {"cls": b"4"}),
        (["seg.png"], {"seg.png": b"3"}, {}),
        ([], {}, {}),
        (["Été"], {}, {"été": b"5"}),
        (["été"], {}, {"été": b"5"}),
    ],
    ids=str,
)
def test_only_the_chosen_fields_are_in_a_sample(tmp_path, way, fields, first, second):
    shard = write_tar(tmp_path / "a.tar", MEMBERS)
    assert list(way(shard, fields=fields)) == [
        {"__key__": "a", "__url__": str(shard), **first},
        {"__key__": "b", "__url__": str(shard), **second},
    ]


def test_other_fields_are_not_read(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.cls", b"7"), ("a.jpg", bytes(1 << 20))])
    stream = ultar.Dataset(shard, fields="cls").stream()
    assert [sample["cls"] for sample in stream] == [b"7"]
    assert 0 < stream.stats()["bytes_fetched"] < 4096


@pytest.mark.filterwarnings("ignore:fields= names")
@pytest.mark.parametrize(("fields", "error"), [([b"jpg"], TypeError), (["a\0b"], ValueError)])
def test_a_field_that_cannot_be_one_is_refused(tmp_path, fields, error):
    with pytest.raises(error, match="field"):
        ultar.Dataset(write_tar(tmp_path / "a.tar", MEMBERS), fields=fields)[0]


def test_rows_may_have_more_fields_than_are_cached(tmp_path):
    payloads = {f"f{i}": str(i).encode() for i in range(300)}
    members = [(f"{key}.{field}", x) for key in "ab" for field, x in payloads.items()]
    shard = write_tar(tmp_path / "a.tar", members)
    expected = [{"__key__": key, "__url__": str(shard), **payloads} for key in "ab"]
    assert list(ultar.Dataset(shard)) == expected


@pytest.mark.filterwarnings("ignore::ultar_dataloader.UltarWarning")
def test_fields_that_collide_in_a_sample_are_refused_with_the_shards_name(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("row.é", b""), ("row.É", b"")])
    with pytest.raises((ValueError, ultar.UltarError), match=r"a\.tar"):
        ultar.Dataset(shard)[0]


def test_a_member_cannot_replace_a_samples_own_items(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.x", b"1"), ("a.__url__", b"2"), ("a.__KEY__", b"3")])
    assert ultar.index(shard)[0]["skipped"] == {"reserved": 2}
    assert ultar.Dataset(shard)[0] == {"__key__": "a", "__url__": str(shard), "x": b"1"}


@pytest.mark.parametrize("fields", ["jpg,cls", "jpg;png"])
def test_several_fields_in_one_string_are_warned_of(tmp_path, fields):
    with pytest.warns(ultar.UltarWarning, match="taken as one field") as caught:
        ultar.Dataset(write_tar(tmp_path / "a.tar", MEMBERS), fields=fields)
    assert caught[0].filename == __file__


def test_the_end_of_a_field_s_name_is_no_field(tmp_path):
    with pytest.warns(ultar.UltarWarning, match="names 'png'.*'seg.png'"):
        dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", MEMBERS), fields="png")
    assert dataset[0].keys() == {"__key__", "__url__"}
