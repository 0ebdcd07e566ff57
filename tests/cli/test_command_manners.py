"""What all subcommands share: statuses, messages, pipes and terminals."""

import contextlib
import os
import pty
import re
import shlex
import subprocess
import sys
import tty

import pytest
from command_support import PROGRAM, keyed, numbered, run

from support import write_tar
from ultar_dataloader import cli

COMMANDS = [["info"], ["ls"], ["cat", "a", "txt"], ["extract", "out"], ["verify"]]


@pytest.fixture(autouse=True)
def _buffered_in_own_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(
    "data",
    [[""], ["absent"], ["absent.tar"], ["."], ["*.tar"], ["{0..99999999}.tar"], ["\x1b[2J"]],
)
def test_wrong_data_fails_with_a_message(command, data):
    result = run(command[0], *data, *command[1:])
    assert result.status == 1
    assert result.err.startswith("ultar-dataloader: ") or "1 bad" in result.out
    assert result.is_harmless
    assert os.listdir() == []


@pytest.mark.parametrize(
    "words",
    [
        "info",
        "ls d -n -1",
        "cat d k",
        "extract d o --fields ,",
        "extract d o --overwrite --skip-existing",
    ],
)
def test_wrong_usage_has_status_2(words):
    result = run(*words.split())
    assert (result.status, result.err[:6]) == (2, "usage:")


def test_a_warning_is_a_plain_line(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.txt", b"1")])
    os.truncate(shard, 1024)
    result = run("ls", shard)
    assert (result.status, result.err.count("\n")) == (0, 1)
    assert result.err.startswith(f"warning: '{shard}': ")


@pytest.mark.parametrize("words", ["ls data", "cat data 000000 txt", "types-path", "--help"])
def test_a_closed_pipe_is_quiet(tmp_path, words):
    numbered(tmp_path, keys=True)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run([*PROGRAM, *words.split()], stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_pipe_that_closes_during_an_unbuffered_write_is_no_success(tmp_path):
    data = keyed(tmp_path, {"a.bin": bytes(2**20)})
    command = [sys.executable, "-u", *PROGRAM[1:], "cat", data, "a", "bin"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_output_that_cannot_be_written_is_one_message(tmp_path):
    with open("/dev/full", "wb") as full:
        command = [*PROGRAM, "ls", numbered(tmp_path)]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr


@pytest.mark.parametrize("words", ["ls data >&-", "extract data out --keys-from - <&-"])
def test_a_closed_standard_stream_is_one_message(tmp_path, words):
    numbered(tmp_path)
    command = f"{shlex.join(PROGRAM)} {words}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "is closed" in result.stderr


def on_terminal(*words):
    """The status, and all that the terminal is sent."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    shown = b""
    with subprocess.Popen([*PROGRAM, *words], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while more := terminal.read(4096):
                shown += more
    return process.returncode, shown


def test_cat_shows_only_text_on_a_terminal(tmp_path):
    members = {"a.txt": "é\tb\r\nc".encode(), "a.esc": b"\x1b[2J", "a.c1": b"\x9b2J"}
    data = keyed(tmp_path, members)
    assert on_terminal("cat", data, "a", "txt") == (0, members["a.txt"] + b"\n")
    for field in ("esc", "c1"):
        status, shown = on_terminal("cat", data, "a", field)
        assert (status, b"2J" in shown, b"redirect" in shown) == (1, False, True)


def test_work_that_shows_progress_runs_on_a_terminal(tmp_path):
    status, shown = on_terminal("verify", numbered(tmp_path, keys=True))
    assert (status, shown.endswith(b"5 rows, 0 bad\n")) == (0, True)


def test_starting_imports_nothing_heavy():
    code = "import sys, ultar_dataloader.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "ultar_dataloader.cli.extract" in modules
    assert {"numpy", "tqdm", "filelock", "lupa"}.isdisjoint(modules)


def test_the_help_explains_every_argument_in_the_manuals_words():
    commands = cli._build_parser()._subparsers._group_actions[0].choices
    assert len(commands) > 10
    for name, parser in commands.items():
        assert [x.dest for x in parser._actions if not x.help] == [], name
        strays = r"(?i)\b(checkpoint|director|entry|entries|indices|revision|snapshot|tarball)"
        assert not re.search(strays, parser.format_help()), name
