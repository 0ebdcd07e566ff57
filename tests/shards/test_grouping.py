"""Which members form a row."""

import pytest
import webdataset
from handmade import END, FORMATS, index_one, layout_of, member, members, put, rows_of

import ultar_dataloader as ultar


@pytest.mark.parametrize("fmt", FORMATS)
def test_members_that_lie_apart_merge_with_a_notice(tmp_path, fmt):
    shard = put(tmp_path / "a.tar", members("b.y a.x c.x a.y a.z b.x"), END)
    report = index_one(shard, "--fmt", fmt)
    assert layout_of(shard) == ["b.y b.x", "a.x a.y a.z", "c.x"]
    assert report["warnings"] == []
    (notice,) = report["notices"]
    assert "lie apart: 2, such as 'b'; --group adjacent" in notice


def test_group_adjacent_gives_the_rows_of_webdataset(tmp_path):
    names = "b.y a.x a.SEG.png README a.y ./a.z d/.hidden d.e/f.x __meta__/a.x b.x e.d/.x g."
    shard = put(tmp_path / "a.tar", members(names), END)
    index_one(shard, "--group", "adjacent")
    with shard.open("rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        samples = list(webdataset.tariterators.group_by_keys(files))
    expected = [
        (sample["__key__"], {k: v for k, v in sample.items() if not k.startswith("__")})
        for sample in samples
    ]
    assert rows_of(shard) == expected


@pytest.mark.parametrize(
    ("names", "group", "layout"),
    [
        ("a.x b.x a.y b.y a.x", "key", ["a.x", "b.x b.y", "a.y", "a.x"]),
        ("a.x b.x a.X", "key", ["a.x", "b.x", "a.X"]),
        ("a.x a.y a.x a.y a.x", "key", ["a.x a.y", "a.x a.y", "a.x"]),
        ("a.x a.y a.x a.y a.x", "adjacent", ["a.x a.y", "a.x a.y", "a.x"]),
    ],
)
def test_no_run_of_a_key_merges_if_a_field_repeats(tmp_path, names, group, layout):
    shard = put(tmp_path / "a.tar", members(names), END)
    (warning,) = index_one(shard, "--group", group)["warnings"]
    assert "a field that repeats: 1, such as 'a'" in warning
    assert layout_of(shard) == layout


def test_fields_that_only_unicode_makes_equal_are_an_error_that_names_the_shard(tmp_path):
    shard = put(tmp_path / "a.tar", members("a.É a.é"), END)
    index_one(shard)
    with pytest.raises(ultar.UltarError, match=r"a\.tar.*lower case"):
        rows_of(shard)


def test_a_repeat_is_found_in_a_row_of_many_fields(tmp_path):
    names = " ".join(f"a.f{i}" for i in range(100))
    shard = put(tmp_path / "a.tar", members(f"{names} a.F3"), END)
    index_one(shard)
    assert layout_of(shard) == [names, "a.F3"]


@pytest.mark.parametrize("group", ["key", "adjacent"])
def test_archives_joined_with_cat_are_all_read_and_share_no_row(tmp_path, group):
    pieces = [members("a.x b.x"), END, members("b.y a.y"), bytes(10240), members("a.x"), END]
    shard = put(tmp_path / "a.tar", *pieces)
    report = index_one(shard, "--group", group)
    assert layout_of(shard) == ["a.x", "b.x", "b.y", "a.y", "a.x"]
    assert report["warnings"] == []
    assert "3 archives joined" in report["notices"][0]


def test_thousands_of_scattered_rows_each_get_their_own_members(tmp_path):
    keys = [f"{n * 7919 % 3000}" for n in range(3000)]
    names = [f"{key}.x" for key in keys] + [f"{key}.y" for key in sorted(keys)]
    shard = put(tmp_path / "a.tar", *map(member, names), END)
    index_one(shard)
    assert layout_of(shard) == [f"{key}.x {key}.y" for key in keys]
