"""Joins whose sides spell their keys or fields in other ways."""

import pytest

import ultar_dataloader as ultar
from support import write_tar


@pytest.fixture
def join(tmp_path):
    def run(names, cells, **options):
        write_tar(tmp_path / "data/0.tar", dict.fromkeys(names, b""))
        rows = [f"{cell},{number}\n" for number, cell in enumerate(cells)]
        (tmp_path / "t.csv").write_text("".join(["file,n\n", *rows]))
        dataset = ultar.Dataset(
            tmp_path / "data", fields=[], key_rule=options.pop("key_rule", None)
        )
        joined = dataset.join(tmp_path / "t.csv", on="file", **options)
        return {x["__key__"]: int(x["n"]) for x in joined}

    return run


@pytest.mark.parametrize("prefer", [None, "right"])
@pytest.mark.parametrize("in_tar", ["", "./"])
@pytest.mark.parametrize("cell", ["{}.wav", "./{}.wav", "./{}", "{}"])
def test_a_table_may_name_members(join, in_tar, cell, prefer):
    names = [f"{in_tar}{name}" for name in ("7.wav", "7.txt", "8.wav", "9.flac")]
    cells = [cell.format(8), cell.format(7), "9.wav", "absent.wav", "absent.wav"]
    assert join(names, cells, prefer=prefer) == {f"{in_tar}7": 1, f"{in_tar}8": 0}


@pytest.mark.parametrize(("rule", "key"), [("last-dot", "a/b.1"), ("folder", "a")])
def test_names_are_split_by_the_datasets_rule(join, rule, key):
    assert join(["a/b.1.wav"], ["a/b.1.wav"], key_rule=rule) == {key: 0}


@pytest.mark.parametrize(
    ("names", "cells", "candidates"),
    [
        (["7.wav", "7.txt"], ["7.wav", "7.txt"], "'7.wav' in .* and '7.txt' in"),
        (["7.wav"], ["7.wav", "7"], "'7' in .* and '7.wav' in"),
        (["7.wav", "./7.wav"], ["7.wav"], "'7' in .* and './7' in"),
    ],
)
def test_an_ambiguous_match_shows_both_candidates(join, names, cells, candidates):
    with pytest.raises(ultar.AmbiguousKeyError, match=f"matches both {candidates}"):
        join(names, cells)


def test_a_function_gives_the_keys_and_is_never_cached(join):
    names, cells = ["img_007.jpg", "img_008.jpg"], ["8", "7"]
    assert join(names, cells, key=lambda x: f"img_{x:0>3}") == {"img_007": 1, "img_008": 0}
    assert join(names, cells, key={"8": "img_007"}.get) == {"img_007": 0}
    with pytest.raises(TypeError, match="gave 8 for '8'"):
        join(names, cells, key=int)


def test_rename_keeps_the_field_of_both_sides(tmp_path):
    noisy = ultar.Dataset(write_tar(tmp_path / "n.tar", {"0.jpg": b"n0", "1.jpg": b"n1"}))
    clean = write_tar(tmp_path / "c.tar", {"1.png": b"c1", "1.cls": b"5", "0.JPG": b"c0"})
    with pytest.raises(ultar.FieldClashError, match="rename="):
        noisy.join(clean)
    pairs = noisy.join(clean, rename={"jpg;png": "target"})
    assert [(x["jpg"], x["target"], x.get("cls")) for x in pairs] == [
        (b"n0", b"c0", None),
        (b"n1", b"c1", b"5"),
    ]
    assert list(noisy.join(pairs, fields="target", rename={"target": "y"})[1])[2:] == ["jpg", "y"]
    with pytest.raises(ultar.FieldClashError, match="'cls' already"):
        noisy.join(clean, rename={"jpg": "cls"})
    with pytest.raises(ValueError, match="rename= names 'gif'"):
        noisy.join(clean, rename={"gif": "target"})
