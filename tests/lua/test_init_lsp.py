"""`init-lsp` adds to a .luarc.json without disturbing it, or leaves it and says what to add."""

import errno
import importlib.metadata
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import json5
import pytest

from support import run_index
from ultar_dataloader import __version__, cli
from ultar_dataloader.cli import lsp, main

Capture = pytest.CaptureFixture[str]


@pytest.fixture
def stubs(capsys: Capture) -> str:
    assert main(["types-path"]) == 0
    return capsys.readouterr().out.removesuffix("\n")


@pytest.fixture
def luarc(tmp_path: Path) -> Path:
    return tmp_path / ".luarc.json"


def init_lsp(luarc: Path) -> int:
    return main(["init-lsp", "--dir", str(luarc.parent)])


def expand(template: str, stubs: str) -> bytes:
    """Spell out the placeholders that keep the tables below readable."""
    text = template.replace("LIBRARY", '"workspace.library": [STUBS]')
    text = text.replace("VERSION", '"runtime.version": "LuaJIT"')
    text = text.replace("STUBS", json.dumps(stubs, ensure_ascii=False))
    return text.encode(errors="surrogateescape")


def assert_refused(luarc: Path, capsys: Capture, *, stubs: str, cause: str) -> None:
    entries = sorted(luarc.parent.iterdir())
    content = luarc.read_bytes() if luarc.is_file() else None

    assert init_lsp(luarc) == 1

    message = capsys.readouterr().err
    assert f"{luarc}: " in message
    assert cause in message
    assert message.endswith(expand("  LIBRARY,\n  VERSION\n", stubs).decode())
    assert sorted(luarc.parent.iterdir()) == entries
    assert (luarc.read_bytes() if luarc.is_file() else None) == content


def test_types_path_prints_the_folder_of_the_stubs(stubs: str) -> None:
    assert Path(stubs).is_absolute()
    names = {path.stem for path in Path(stubs, "ultar").glob("*.lua")}
    assert names >= {"loader", "scandir", "shuffle", "utix"}


def test_stubs_inside_the_package_are_found_and_their_absence_is_reported(
    stubs: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: Capture
) -> None:
    package = tmp_path / "site-packages" / "ultar_dataloader"
    monkeypatch.setattr(lsp, "__file__", str(package / "cli" / "lsp.py"))
    assert main(["types-path"]) == 1
    assert "reinstall" in capsys.readouterr().err

    shutil.copytree(stubs, package / "lua-types")
    assert main(["types-path"]) == 0
    assert capsys.readouterr().out == f"{package / 'lua-types'}\n"


def test_the_package_runs_as_a_module_and_passes_on_the_status(tmp_path: Path) -> None:
    result = subprocess.run(
        [sys.executable, "-m", "ultar_dataloader", "init-lsp", "-d", tmp_path / "absent"],
        env={**os.environ, "PYTHONPATH": str(Path(cli.__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.startswith(f"ultar-dataloader: {tmp_path / 'absent'} is not a folder")


def test_the_package_its_command_and_the_binary_have_one_version(capsys: Capture) -> None:
    assert importlib.metadata.version("ultar-dataloader") == __version__
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"ultar-dataloader {__version__}\n"
    assert run_index("--version").stdout.split() == ["ultar-index", __version__]


@pytest.mark.parametrize("argv", [[], ["no-such-command"], ["init-lsp", "--dir"]])
def test_wrong_usage_gives_status_2(argv: list[str], capsys: Capture) -> None:
    assert main(argv) == 2
    assert capsys.readouterr().err.startswith("usage: ultar-dataloader")


def test_a_new_file_goes_into_the_current_folder(
    luarc: Path, stubs: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(luarc.parent)
    umask = os.umask(0o027)
    try:
        assert main(["init-lsp"]) == 0
    finally:
        os.umask(umask)

    assert json.loads(luarc.read_bytes()) == {
        "$schema": "https://raw.githubusercontent.com/LuaLS/vscode-lua/master/setting/schema.json",
        "workspace.library": [stubs],
        "runtime.version": "LuaJIT",
    }
    assert stat.S_IMODE(luarc.stat().st_mode) == 0o640
    assert list(luarc.parent.iterdir()) == [luarc]


FILES = {
    "empty object": "{}\n",
    "only a comment inside": "{\n  // c\n}",
    "trailing comma": '{\n "a": 1, // c\n}',
    "comments": '// {\n{\n    "a": "//" // b, }\n    /* "workspace.library": [] */\n} // z',
    "bom and crlf": '\ufeff{\r\n  "a": 1 // c\r\n}\r\n',
    "latin-1 comment": "{VERSION} // caf\udce9",
    "empty library": '{"a": [], "workspace.library": [], VERSION}',
    "library on one line": '{VERSION, "workspace.library": ["x" /* [ */] // d\n}',
    "nested library": '{\n  "workspace": {\n    "library": [\n      "x"\n    ]\n  }\n}',
    "nested sections": '{"workspace": {"maxPreload": 9}, "runtime": {}}',
    "dotted prefix": '{"Lua.workspace.library": ["x"]}',
    "nested prefix": '{"Lua": {"workspace": {"library": []}}}',
    "repeated key, of which the last counts": '{LIBRARY, "workspace.library": [], VERSION}',
    "same name in another section": '{"a": {"runtime.version": 1}}',
}


def settings_of(value, name=""):
    """By their dotted names, as the server reads them."""
    if not isinstance(value, dict):
        return {name[1:].removeprefix("Lua."): value}
    return {k: v for key in value for k, v in settings_of(value[key], f"{name}.{key}").items()}


@pytest.mark.parametrize("template", FILES.values(), ids=FILES)
def test_settings_are_added_once_and_no_byte_is_lost(
    luarc: Path, stubs: str, template: str
) -> None:
    luarc.write_bytes(before := expand(template, stubs))
    assert init_lsp(luarc) == 0
    after, inode = luarc.read_bytes(), luarc.stat().st_ino
    rest = iter(after)
    assert all(byte in rest for byte in before)
    assert (b"\r" in before) == (after.count(b"\r\n") == after.count(b"\n") > 0)
    old, new = (settings_of(json5.loads(x.decode("utf-8-sig", "replace"))) for x in (before, after))
    library = [stubs, *old.get("workspace.library", [])]
    assert new == old | {"workspace.library": library, "runtime.version": "LuaJIT"}

    assert init_lsp(luarc) == 0
    assert (luarc.read_bytes(), luarc.stat().st_ino) == (after, inode)


@pytest.mark.parametrize(("before", "kept"), [("", ""), ("\ufeff", "\ufeff"), ("// c", "// c\n")])
def test_a_file_without_settings_gets_them(luarc: Path, stubs: str, before: str, kept: str) -> None:
    luarc.write_bytes(before.encode())
    assert init_lsp(luarc) == 0
    after = luarc.read_bytes().decode()
    assert after.startswith(kept)
    assert json.loads(after.removeprefix(kept))["workspace.library"] == [stubs]


@pytest.mark.parametrize(
    "entry", ["types", "./types/", "~/types", "${workspaceFolder}/types", "${env:HOME}/types"]
)
def test_another_spelling_of_the_stubs_folder_is_recognised(
    luarc: Path, stubs: str, entry: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("HOME", str(luarc.parent))
    luarc.with_name("types").symlink_to(stubs)
    content = expand("{LIBRARY, VERSION}", entry)
    luarc.write_bytes(content)
    assert init_lsp(luarc) == 0
    assert luarc.read_bytes() == content


def test_a_symlink_and_the_mode_of_its_target_are_kept(luarc: Path, stubs: str) -> None:
    target = luarc.with_name("shared.json")
    target.write_text("{}")
    target.chmod(0o660)
    luarc.symlink_to(target.name)

    assert init_lsp(luarc) == 0

    assert luarc.readlink() == Path(target.name)
    assert json.loads(target.read_bytes())["workspace.library"] == [stubs]
    assert stat.S_IMODE(target.stat().st_mode) == 0o660


REFUSALS = {
    "missing comma": (b'{\n  "a": 1\n  "b": 2\n}', ":3 "),
    "cut short": (b'{"a": [', "JSON"),
    "two values": (b"{} {}", "JSON"),
    "nested too deep": (b"[" * 5000, "JSON"),
    "utf-16": ("{}".encode("utf-16"), "save it as UTF-8"),
    "list at the top": (b"[]", "not an object"),
    "library is a string": (b'{"workspace.library": "x"}', "not a list"),
    "library is an object": (b'{"workspace": {"library": {"x": true}}}', "not a list"),
    "two libraries": (
        b'{"workspace.library": [],\n"workspace": {"library": []}}',
        "more than once",
    ),
    "another runtime": (b'{"Lua.runtime": {"version": "Lua 5.4"}}', 'version is "Lua 5.4"'),
}


@pytest.mark.parametrize(("content", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_content_that_is_unsafe_to_edit_is_left(
    luarc: Path, stubs: str, capsys: Capture, content: bytes, cause: str
) -> None:
    luarc.write_bytes(content)
    assert_refused(luarc, capsys, stubs=stubs, cause=cause)


def test_a_jsonc_file_is_not_hidden(luarc: Path, stubs: str, capsys: Capture) -> None:
    jsonc = luarc.with_suffix(".jsonc")
    jsonc.write_text("{}")
    assert_refused(jsonc, capsys, stubs=stubs, cause="would hide")

    jsonc.write_bytes(expand("{LIBRARY, VERSION}", stubs))
    assert init_lsp(luarc) == 0
    assert not luarc.exists()


def test_a_read_only_file_is_left(luarc: Path, stubs: str, capsys: Capture) -> None:
    luarc.write_text("{}")
    luarc.chmod(0o444)
    assert_refused(luarc, capsys, stubs=stubs, cause="read-only")


def test_hard_links_are_not_parted(luarc: Path, stubs: str, capsys: Capture) -> None:
    luarc.write_text("{}")
    luarc.with_name("twin.json").hardlink_to(luarc)
    assert_refused(luarc, capsys, stubs=stubs, cause="hard links")


def test_a_dangling_symlink_is_left(luarc: Path, stubs: str, capsys: Capture) -> None:
    luarc.symlink_to("absent.json")
    assert_refused(luarc, capsys, stubs=stubs, cause="neither a file nor a link to one")


def test_a_failed_write_leaves_the_old_file_and_no_other(
    luarc: Path, stubs: str, capsys: Capture, monkeypatch: pytest.MonkeyPatch
) -> None:
    def fail(descriptor: int) -> None:
        raise OSError(errno.ENOSPC, "No space left on device")

    luarc.write_text("{}")
    monkeypatch.setattr(os, "fsync", fail)
    assert_refused(luarc, capsys, stubs=stubs, cause="No space left on device")
