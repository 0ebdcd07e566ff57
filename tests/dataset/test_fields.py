"""`fields=` chooses the members to read."""

import pickle

import pytest
from reading_support import by_iteration, by_number

import ultar_dataloader as ultar
from support import write_numbered, write_tar
from ultar_dataloader._core import Lister
from ultar_dataloader.views import fields as field_names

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
        (["png;jpg"], {"jpg": b"1"}, {}),
        (["__key__", "jpg"], {"jpg": b"1"}, {}),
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


@pytest.mark.parametrize(
    ("fields", "words"), [("jpg,cls", "as a list"), ("png", "names 'png'.*'seg.png'")]
)
def test_a_name_that_only_looks_like_a_field_is_refused(tmp_path, fields, words):
    with pytest.raises(ValueError, match=words):
        ultar.Dataset(write_tar(tmp_path / "a.tar", MEMBERS), fields=fields)[0]


@pytest.mark.parametrize(
    "read",
    [
        list,
        lambda x: x[0],
        lambda x: x.open(0, "cls"),
        lambda x: x.split([1])[0].stream(),
        lambda x: pickle.loads(pickle.dumps(x)).take([0]),
        lambda x: ultar.mix([x, x]),
        lambda x: x.derive(list, x.shards[0] + ".out"),
    ],
)
def test_a_misspelt_field_is_refused_at_every_first_read(tmp_path, read):
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", MEMBERS), fields=["cls", "jgp"])
    with pytest.raises(ValueError, match=r"fields= names 'jgp'.*a.tar.*'jpg'"):
        read(dataset)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, name: x.sizes(name),
        lambda x, name: x.select(having=["cls", name]),
        lambda x, name: x.stream(decode={name: bytes}),
        lambda x, name: ultar.mix([x]).stream(decode={name: bytes}),
    ],
)
def test_a_name_must_be_in_some_sample_of_the_whole_dataset(tmp_path, use):
    shard = write_tar(tmp_path / "a.tar", MEMBERS)
    use(ultar.Dataset(shard).select([1]), "jpg")
    for fields, name in [(None, "jgp"), ("cls", "jpg"), ({"cls": "cls", "image": "jpg"}, "jpg")]:
        with pytest.raises(ValueError, match=f"names '{name}'"):
            use(ultar.Dataset(shard, fields=fields), name)


@pytest.mark.filterwarnings("ignore:.*no rows")
def test_an_empty_dataset_or_split_lacks_no_field(tmp_path):
    full = ultar.Dataset(write_tar(tmp_path / "a.tar", MEMBERS), fields="jpg")
    for empty in (
        full.split([1, 0])[1],
        ultar.Dataset(write_numbered(tmp_path / "b", [0]), fields="jpg"),
    ):
        assert list(empty.select(having="jpg").stream(decode={"jpg": bytes})) == []
        assert len(empty.sizes("jpg")) == 0


def test_a_mix_or_a_join_may_bring_a_field(tmp_path):
    shards = [write_tar(tmp_path / f"{x}.tar", {f"a.{x}": b"1"}) for x in ("cls", "txt", "jpg")]
    first, second, third = (ultar.Dataset(x, fields=["cls", "txt"]) for x in shards)
    mixed = ultar.mix([first, second], decode={"cls": int}, limit=2)
    assert {x.get("cls") or x["txt"] for x in mixed} == {1, b"1"}
    assert first.join(shards[1])[0]["txt"] == b"1"
    with pytest.raises(ValueError, match=r"names 'cls;txt'.*jpg.tar"):
        ultar.mix([first, second, third])


def test_all_indexes_are_searched_only_for_a_rare_field_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(field_names, "_RUN_ROWS", 2)
    monkeypatch.setattr(field_names, "_RUN_COUNT_MAX", 2)
    members = {f"{number}.txt": b"x" for number in range(300)} | {"last.rare": b"1"}
    write_tar(tmp_path / "a.tar", members)
    counts, listings = [], Lister.listings
    monkeypatch.setattr(
        Lister, "listings", lambda self, x, **y: counts.append(len(x)) or listings(self, x, **y)
    )
    common, rare = (ultar.Dataset(tmp_path, fields=x) for x in ("txt", "rare"))
    assert counts == [] and common[0]["txt"] and counts == [1]
    assert rare[300]["rare"] == b"1" and 301 in counts
    counts.clear()
    assert ultar.Dataset(tmp_path, fields="rare")[300] and max(counts) == 4
    with pytest.raises(ValueError, match="'rarer'"):
        ultar.Dataset(tmp_path, fields="rarer")[0]
