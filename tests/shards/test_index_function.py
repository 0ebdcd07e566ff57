"""`ultar.index` does what the command does."""

import pytest
from handmade import END, files_under, members, put

import ultar_dataloader as ultar
from support import index_reports, write_numbered


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, ""),
        ({"fmt": "jsonl", "group": "adjacent"}, "--fmt jsonl --group adjacent"),
        ({"meta_rule": ".json:.n", "salvage": True}, "--meta-rule .json:.n --salvage"),
        ({"meta_rule": [".json:.n"], "fmt": "rows"}, "--meta-rule .json:.n --fmt rows"),
        ({"part": (1, 2), "io": "threads"}, "--part 1/2 --io threads"),
        ({"part": "2/2", "queue_depth": 1}, "--part 2/2 --queue-depth 1"),
    ],
)
def test_it_gives_the_reports_and_files_of_the_command(tmp_path, options, arguments):
    folder, out = write_numbered(tmp_path / "data", [2, 3, 4]), tmp_path / "out"
    expected = index_reports(folder, "--out-dir", out, *arguments.split())
    before = out.rename(tmp_path / "before")
    assert ultar.index(folder, out_dir=out, **options) == expected
    assert files_under(out) == files_under(before)
    for name in files_under(out):
        assert (out / name).read_bytes() == (before / name).read_bytes()


def test_it_takes_paths_patterns_and_lists_and_skips_what_is_current(tmp_path):
    write_numbered(tmp_path, [1, 1])

    def statuses(paths, **options):
        return [report["status"] for report in ultar.index(paths, **options)]

    assert statuses(tmp_path / "0000.tar") == ["indexed"]
    assert statuses(f"{tmp_path}/{{0000..0001}}.tar") == ["current", "indexed"]
    assert statuses(sorted(tmp_path.glob("*.tar")), force=True) == ["indexed", "indexed"]


def test_a_failure_is_raised_after_the_other_shards_are_indexed(tmp_path):
    put(write_numbered(tmp_path, [1, 1]) / "0000.tar", b"junk")
    with pytest.raises(ultar.DamagedShardError, match=r"0000\.tar: at byte 0"):
        ultar.index(tmp_path)
    with pytest.warns(ultar.UltarWarning, match=r"0000\.tar: at byte 0"):
        reports = ultar.index(tmp_path, skip_damaged=True)
    assert [report["status"] for report in reports] == ["failed", "current"]


def test_an_unwritable_index_is_not_skipped_as_damage(tmp_path):
    shard = put(tmp_path / "a.tar", members("a.x"), END)
    with pytest.raises(ultar.UltarError, match="cannot be written"):
        ultar.index(shard, out_dir=put(tmp_path / "file"), skip_damaged=True)


def test_a_warning_names_the_shard_and_points_at_the_caller(tmp_path):
    with pytest.warns(ultar.UltarWarning, match=r"a\.tar.*no end marker") as caught:
        ultar.index(put(tmp_path / "a.tar", members("a.x")))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fmt", "csv"),
        ("group", "name"),
        ("io", "aio"),
        ("part", (3, 2)),
        ("part", (0, 0)),
        ("part", "half"),
        ("queue_depth", 0),
        ("queue_depth", 2**31),
        ("meta_rule", "label"),
        ("out_dir", ""),
        ("out_dir", "a\0b"),
    ],
)
def test_a_wrong_option_is_a_value_error(tmp_path, monkeypatch, name, value):
    monkeypatch.chdir(tmp_path)
    # The shard is missing, so an option that is wrongly accepted cannot write anywhere.
    with pytest.raises(ValueError, match=name.replace("_", ".") + "|NUL|null"):
        ultar.index("absent.tar", **{name: value})
