"""What `ultar-index` prints, and its exit status."""

import contextlib
import os
import pty
import re
import struct
import subprocess
import tarfile
from importlib.metadata import version

import pytest
from handmade import END, header, index_of, index_one, member, members, put

from support import BINARY, index_reports, run_index, write_numbered


def on_terminal(*arguments):
    """All that the command writes to a terminal."""
    reader, writer = pty.openpty()
    output = b""
    with subprocess.Popen([BINARY, *arguments], stdout=writer, stderr=writer):
        os.close(writer)
        with contextlib.suppress(OSError):
            while data := os.read(reader, 4096):
                output += data
    os.close(reader)
    return output.decode()


def test_a_report_has_the_documented_keys(tmp_path, backend):
    shard = put(tmp_path / "a.tar", members("a.x a.y b.x"), END)
    report = index_one(shard, "--io", backend)
    assert report.pop("bytes_read") >= 3 * 512
    assert report == {
        "path": str(shard),
        "index": str(index_of(shard)),
        "status": "indexed",
        "rows": 2,
        "bytes": 4096,
        "io": backend,
        "warnings": [],
        "notices": [],
        "skipped": {},
        "error": None,
    }


def test_a_failed_shard_gives_status_1_and_the_others_are_indexed(tmp_path):
    write_numbered(tmp_path, [2, 3, 4])
    index_one(tmp_path / "0000.tar")
    put(tmp_path / "0001.tar", b"junk")
    result = run_index(tmp_path)
    assert result.returncode == 1
    assert result.stdout.startswith("1 indexed, 1 current, 1 failed: 6 rows in ")
    assert result.stderr.startswith(f"error: {tmp_path}/0001.tar: at byte 0")


def test_an_index_that_cannot_be_written_fails_with_its_path(tmp_path):
    shard = put(tmp_path / "a.tar", member("a.x"), END)
    error = index_one(shard, "--out-dir", put(tmp_path / "file"), status=1)["error"]
    assert f"{tmp_path}/file/a.tar.utix cannot be written" in error


def test_reports_that_cannot_be_stored_are_not_lost_in_silence(tmp_path):
    with open("/dev/full", "w") as full:
        command = [BINARY, "--json", write_numbered(tmp_path, [1])]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no shard"),
        ("a.tar --fast", "no option --fast"),
        ("a.tar --fmt csv", "msgpack, rows, jsonl"),
        ("a.tar --out-dir", "needs a value"),
        ("a.tar --out-dir --force", "needs a value"),
        ("a.tar --force=no", "takes no value"),
        ("a.tar --queue-depth 0", "from 1 to"),
        ("a.tar --part 3/2", "I/N"),
        ("a.tar --part 0/0", "I/N"),
        ("--files-from absent", "cannot read the list absent"),
        ("--files-from a.tar", "it is a tar"),
        ("--files-from /dev/null", "empty"),
        ("a.tar.utix", "give the shard"),
        ("{0..99999999999}.tar", "limit"),
    ],
)
def test_wrong_usage_gives_status_2_and_writes_nothing(tmp_path, arguments, cause):
    put(tmp_path / "a.tar", member("a.x"), END)
    result = run_index(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert os.listdir(tmp_path) == ["a.tar"]


def test_help_and_version_go_to_standard_output():
    assert run_index("--help", check=True).stdout.startswith("Usage: ultar-index")
    expected = f"ultar-index {version('ultar-dataloader')}\n"
    assert run_index("--version", check=True).stdout == expected


def test_quiet_prints_warnings_but_no_notices(tmp_path):
    shard = put(tmp_path / "a.tar", members("a.x README"))
    assert re.findall(r"^\w+", run_index(shard).stderr, re.M) == ["warning", "notice"]
    result = run_index(shard, "--quiet")
    assert (result.stdout, re.findall(r"^\w+", result.stderr, re.M)) == ("", ["warning"])


def test_the_progress_bar_is_drawn_only_on_a_terminal_and_then_cleared(tmp_path):
    write_numbered(tmp_path, [2, 3])
    bar = r"\r\[[#-]{20}\] \d/2 shards, \d rows, \d+ MB/s, [-\d]+:[-\d]{2} left\x1b\[K"
    assert re.match(rf"({bar})+\r\x1b\[K2 indexed", on_terminal(tmp_path))
    assert on_terminal(tmp_path, "--quiet") == ""
    assert run_index(tmp_path, "--force").stderr == ""


@pytest.mark.parametrize("options", [[], ["--json"], ["--salvage"], ["--\x1b[2J"]], ids=repr)
def test_names_cannot_steer_the_terminal(tmp_path, options):
    name = "\x1b[2J\x07\x9b\u202e"
    put(tmp_path / f"{name}1.tar", header(name, type=tarfile.SYMTYPE), member(name), END)
    put(tmp_path / f"{name}2.tar", member(f"{name}.x")[:513])
    result = run_index(tmp_path, *options)
    assert "\\x1b[2J" in result.stderr
    assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def test_a_reader_that_has_gone_leaves_no_shard_unindexed(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([BINARY, "--json", write_numbered(tmp_path, [1] * 5)], stdout=writer, check=True)
    os.close(writer)
    assert [report["status"] for report in index_reports(tmp_path)] == ["current"] * 5


def test_the_binary_is_static():
    elf = BINARY.read_bytes()
    assert elf.startswith(b"\x7fELF\x02")
    offset, size, count = struct.unpack_from("<Q14xHH", elf, 32)
    kinds = {struct.unpack_from("<I", elf, offset + i * size)[0] for i in range(count)}
    load, dynamic, interpreter = 1, 2, 3
    assert kinds & {load, dynamic, interpreter} == {load}
