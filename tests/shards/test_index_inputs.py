"""Which shards a command line names, and where their indexes go."""

import os
from pathlib import Path

import pytest
from handmade import END, files_under, index_one, layout_of, member, put

from support import index_reports, write_tar

NAMES = ["d/t-08.tar", "d/t-09.tar", "d/t-10.tar", "d/v/t-08.tar", "e/é [1].tar"]


@pytest.fixture(autouse=True)
def _shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        put(tmp_path / name, member(name), END)


def paths_of(*arguments, **options):
    return [report["path"] for report in index_reports(*arguments, **options)]


@pytest.mark.parametrize(
    ("arguments", "chosen"),
    [
        (["d"], [0, 1, 2, 3]),
        (["e/", "d/v"], [4, 3]),
        (["d/t-{08..10}.tar"], [0, 1, 2]),
        (["d/{v/,}t-08.tar"], [3, 0]),
        (["d/t-0?.tar"], [0, 1]),
        (["*/*.tar"], [0, 1, 2, 4]),
        (["e/é [1].tar"], [4]),
        (["-f", NAMES[1], f"--file={NAMES[0]}", "--", NAMES[2]], [1, 0, 2]),
    ],
)
def test_files_folders_and_patterns_name_shards_in_order(tmp_path, arguments, chosen):
    expected = [NAMES[i] for i in chosen]
    assert paths_of(*arguments) == expected
    indexes = [name for name in files_under(tmp_path) if name.endswith(".utix")]
    assert indexes == sorted(f"{name}.utix" for name in expected)


@pytest.mark.parametrize(
    ("path", "cause"),
    [("d/x-*.tar", "no shard matches"), ("empty", "no .tar file"), ("d/t-{10..11}.tar", "t-11")],
)
def test_an_input_that_names_no_shard_fails(path, cause):
    os.mkdir("empty")
    assert cause in index_reports(path, status=1)[-1]["error"]


def test_a_folder_is_searched_past_litter_and_link_loops():
    for name in ["d/._t-08.tar", "d/__MACOSX/a.tar", "d/README.md"]:
        put(Path(name), b"not a tar")
    os.symlink("..", "d/v/up")
    assert paths_of("d") == NAMES[:4]


def test_a_folder_named_like_a_shard_needs_a_slash_only_deep_in_a_list():
    put(Path("f.tar/a.tar"), member("a.x"), END)
    assert paths_of("f.tar") == paths_of(*NAMES * 4, "f.tar/")[-1:] == ["f.tar/a.tar"]
    assert "end its path with a slash" in index_reports(*NAMES * 4, "f.tar", status=1)[-1]["error"]


def test_a_wildcard_passes_over_the_files_of_an_earlier_run():
    index_reports("d")
    assert paths_of("d/*") == NAMES[:4]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\0", " \n\t\n\n"])
def test_files_from_takes_any_line_ends_and_blank_lines(line_end, encoding):
    put(Path("list"), line_end.join(NAMES[::-1]).encode(encoding))
    assert paths_of("--files-from", "list") == NAMES[::-1]


def test_files_from_reads_standard_input():
    assert paths_of("--files-from", "-", input="\n".join(NAMES) + "\n") == NAMES


def test_a_path_that_is_not_utf_8_survives_the_report():
    shard = put(Path(os.fsdecode(b"caf\xe9.tar")), member("a.x"), END)
    assert index_one(shard)["path"] == str(shard)
    assert layout_of(shard) == ["a.x"]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("count", [1, 3, 7])
def test_the_parts_cover_every_shard_once(first, count):
    parts = [paths_of("d", "e", "--part", f"{i + first}/{count}") for i in range(count)]
    assert parts == [NAMES[(i + first) % count :: count] for i in range(count)]


@pytest.mark.parametrize(
    ("inputs", "stems"),
    [
        (["d"], ["t-08.tar", "t-09.tar", "t-10.tar", "v/t-08.tar"]),
        (["d/v/t-08.tar"], ["t-08.tar"]),
        (["d/t-08.tar", "d/v/t-08.tar"], ["t-08.tar", "v/t-08.tar"]),
        (["d/v", "d/../e"], ["d/v/t-08.tar", "e/é [1].tar"]),
        (["d/t-08.tar", "d/v/t-08.tar", "--part", "1/2"], ["v/t-08.tar"]),
    ],
)
def test_out_dir_mirrors_the_folders_of_the_input(tmp_path, inputs, stems):
    reports = index_reports(*inputs, "--out-dir", "out/new")
    indexes = [f"out/new/{stem}.utix" for stem in stems]
    assert [report["index"] for report in reports] == indexes
    written = [name for name in files_under(tmp_path) if not name.endswith("ultar.manifest")]
    assert written == NAMES + indexes


def test_a_later_run_does_not_replace_the_index_of_another_shard_of_that_name():
    first = write_tar(Path("x/s.tar"), [("a.x", b"")])
    second = write_tar(Path("y/s.tar"), [("b.x", b"")])
    index_reports(first, "--out-dir", "o")
    if not os.listxattr("o/s.tar.utix"):
        pytest.skip("this file system has no extended attributes")
    (report,) = index_reports(second, "--out-dir", "o", status=1)
    assert f"belongs to {first.absolute()}" in report["error"]
    assert index_reports(first, "--out-dir", "o")[0]["status"] == "current"

    write_tar(first, [("c.x", b"")])
    assert index_reports(first, "--out-dir", "o")[0]["status"] == "indexed"
    first.unlink()
    assert index_reports(second, "--out-dir", "o")[0]["status"] == "indexed"
