"""`ultar-dataloader extract`."""

import errno
import os
import signal

import pytest
from command_support import STEERING, files_in, flip, keyed, numbered, run

from support import numbered_members
from ultar_dataloader.cli._target import RefusedError, Target


@pytest.fixture
def out(tmp_path):
    return tmp_path / "deep" / "out"


def test_all_rows_become_files_as_spelled_with_no_key_index(tmp_path, out, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert run("extract", numbered(tmp_path, [300, 0, 2]), out) == (0, b"wrote 604 files\n", "")
    assert files_in(out) == dict(numbered_members(range(302)))


def test_folders_and_odd_names_are_kept(tmp_path, out):
    members = {"x/y/a.JPG": b"1", "x/y/a.É": b"", "x/b.s.png": b"2", f"{STEERING}.t": b"3"}
    members["n" * 251 + ".txt"] = b"as long as a name can be"
    assert run("extract", keyed(tmp_path, members), out).status == 0
    assert files_in(out) == members


def test_keys_come_from_arguments_and_lists_in_any_place(tmp_path, out):
    data = numbered(tmp_path, keys=True)
    words = ["--fields", ".TXT", "--keys-from", "-", "000004", "000001"]
    assert run("extract", data, out, *words, stdin=b"000001\n000003\n").status == 0
    assert files_in(out) == {f"00000{n}.txt": b"row %d" % n for n in (1, 3, 4)}


def test_an_empty_list_extracts_nothing(tmp_path, out):
    result = run("extract", numbered(tmp_path, keys=True), out, "--keys-from", "-")
    assert result == (0, b"wrote 0 files\n", "warning: standard input has no keys\n")
    assert files_in(out) == {}


def test_absent_keys_are_reported_and_the_others_extracted(tmp_path, out):
    result = run("extract", keyed(tmp_path, {"a.txt": b"1"}), out, "a", *range(12))
    assert (result.status, files_in(out)) == (1, {"a.txt": b"1"})
    assert result.err.startswith("12 not extracted: no row has the key")
    assert result.err.endswith("  '9'\n  and 2 more\n")


def test_keys_need_the_key_index(tmp_path, out):
    result = run("extract", numbered(tmp_path), out, "000000")
    assert (result.status, out.exists()) == (1, False)
    assert "ultar-index --keys" in result.err


def test_fields_that_rows_lack_do_not_go_unnoticed(tmp_path, out):
    data = keyed(tmp_path, {"a.jpg": b"1", "a.cls": b"2", "a.txt": b"3"}, {"a.png": b""})
    result = run("extract", data, out, "--fields", "jpg,jgp")
    assert (result.status, out.exists()) == (1, False)
    assert "the field 'jgp'" in result.err
    result = run("extract", data, out, "--fields", "jpg, cls", "--fields", "jpg")
    assert (result.status, files_in(out)) == (0, {"a.jpg": b"1", "a.cls": b"2"})
    assert result.err == "warning: left out for having none of the fields: 1 row\n"


@pytest.mark.parametrize("name", ["../x", "a/../../x", "../out/x"])
def test_a_name_that_climbs_is_refused_until_rows_are_numbered(tmp_path, out, name):
    data = keyed(tmp_path, {f"{name}.txt": b"bad", "ok.txt": b"ok"})
    result = run("extract", data, out)
    assert (result.status, files_in(out.parent)) == (1, {"out/ok.txt": b"ok"})
    assert f"outside TARGET; use --numbered\n  '{name}' in '{data}/0.tar'" in result.err
    assert run("extract", data, out, "--numbered").status == 0
    assert (out / "0.txt").read_bytes() == b"bad"


def test_an_absolute_name_lands_inside(tmp_path, out):
    name = f"{tmp_path}/victim.txt"
    result = run("extract", keyed(tmp_path, {name: b"1"}), out)
    assert (result.status, files_in(out), os.path.exists(name)) == (0, {name[1:]: b"1"}, False)
    assert result.err.startswith("warning: the leading '/' is dropped")


@pytest.mark.parametrize("options", [[], ["--overwrite"], ["--skip-existing"]])
def test_links_in_the_target_are_never_followed(tmp_path, out, options):
    data = keyed(tmp_path, dict.fromkeys(["d/a.txt", "soft.txt", "hard.txt", "loose.txt"], b"new"))
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"old")
    out.mkdir(parents=True)
    (out / "d").symlink_to(outside)
    (out / "soft.txt").symlink_to(outside / "file")
    (out / "hard.txt").hardlink_to(outside / "file")
    (out / "loose.txt").symlink_to(outside / "absent")
    result = run("extract", data, out, *options)
    assert (result.status, files_in(outside)) == (1, {"file": b"old"})
    assert "1 not extracted: a folder on the way is a symbolic link" in result.err
    assert (out / "soft.txt").read_bytes() == (b"new" if "--overwrite" in options else b"old")


def test_the_target_itself_may_be_a_link_but_not_a_file(tmp_path):
    data = keyed(tmp_path, {"a.txt": b"1"})
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    assert run("extract", data, tmp_path / "link").status == 0
    result = run("extract", data, tmp_path / "real" / "a.txt")
    assert (result.status, files_in(tmp_path / "real")) == (1, {"a.txt": b"1"})
    assert "it is not a folder" in result.err


@pytest.mark.parametrize("second", ["x/a.txt", "./x//a.txt", "/x/a.cls"])
def test_rows_of_one_name_stop_it_before_anything_is_written(tmp_path, out, second):
    data = keyed(tmp_path, {"x/a.txt": b"0"}, {second: b"1"})
    result = run("extract", data, out, "--overwrite")
    assert (result.status, out.exists()) == (1, False)
    assert all(word in result.err for word in ("0.tar", "1.tar", "--by-shard", "--numbered"))
    assert run("extract", data, out, "--by-shard").status == 0
    assert files_in(out) == {"0/x/a.txt": b"0", f"1/x/a{second[-4:]}": b"1"}


def test_shards_of_one_name_get_folders_of_their_own(tmp_path, out):
    keyed(tmp_path / "all" / "p", {"a.txt": b"p", "b.txt": b""})
    keyed(tmp_path / "all" / "q", {"a.txt": b"q"})
    assert run("extract", tmp_path / "all", out, "a", "--by-shard").status == 0
    assert files_in(out) == {"p/data/0/a.txt": b"p", "q/data/0/a.txt": b"q"}


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ([], 1, {"a.txt": b"old"}),
        (["--overwrite"], 0, {"a.jpg": b"new", "a.txt": b"new"}),
        (["--skip-existing"], 0, {"a.jpg": b"new", "a.txt": b"old"}),
    ],
)
def test_an_existing_file_changes_only_when_told(tmp_path, out, options, status, expected):
    out.mkdir(parents=True)
    (out / "a.txt").write_bytes(b"old")
    data = keyed(tmp_path, dict.fromkeys(["a.jpg", "a.txt", "b.txt"], b"new"))
    result = run("extract", data, out, *options)
    assert (result.status, files_in(out)) == (status, expected | {"b.txt": b"new"})
    assert ("--overwrite" in result.err) == bool(status)


def test_overwriting_spares_the_files_of_the_same_run(out):
    """A file system that ignores case would ask this of two rows."""
    with Target(str(out), "overwrite") as target:
        target.write(b"a", [(b"txt", b"first")])
        with pytest.raises(RefusedError, match="another row's"):
            target.write(b"a", [(b"txt", b"second")])
    assert files_in(out) == {"a.txt": b"first"}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.d", "a.d/b.txt"], "both a file and a folder"),
        (["a.d/b.txt", "a.d"], "both a file and a folder"),
        (["a.txt", "b.x", "b." + "n" * 254], "too long"),
        (["a.txt", "n" * 256 + "/b.txt"], "too long"),
        (["a.txt", "n/" * 2048 + "b.txt"], "too long"),
        (["a.txt", f"../{STEERING}.txt"], "outside"),
    ],
)
def test_a_row_that_cannot_be_written_is_reported_and_leaves_no_file(tmp_path, out, names, cause):
    data = keyed(tmp_path, dict.fromkeys([*names, "z/z.txt"], b"1"))
    result = run("extract", data, out, "--overwrite")
    assert (result.status, set(files_in(out))) == (1, {names[0], "z/z.txt"})
    assert cause in result.err
    assert result.is_harmless


def _fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        (_fill_disk, 1),
        (lambda: signal.raise_signal(signal.SIGTERM), 143),
        (lambda: signal.default_int_handler(signal.SIGINT, None), 130),
    ],
)
def test_a_stop_in_the_middle_of_a_row_leaves_none_of_it(tmp_path, out, monkeypatch, stop, status):
    data = keyed(tmp_path, {"a.txt": b"ab", "b.jpg": b"cd", "b.txt": b"e!"})
    opened, real_open = [], os.open

    def open_or_stop(path, flags, *rest, **options):
        opened.extend([path] if flags & os.O_EXCL and "dir_fd" in options else [])
        return stop() if len(opened) == 3 else real_open(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", open_or_stop)
    result = run("extract", data, out)
    assert (result.status, files_in(out)) == (status, {"a.txt": b"ab"})
    assert ("No space left" in result.err) == (status == 1)


def test_a_changed_shard_stops_it(tmp_path, out):
    data = numbered(tmp_path)
    flip(data / "0001.tar", 0)
    result = run("extract", data, out)
    assert (result.status, files_in(out)) == (1, dict(numbered_members(range(3))))
    assert "0001.tar" in result.err
