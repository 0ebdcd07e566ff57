"""The real lua-language-server, set up by `init-lsp`, accepts the examples and flags misuse."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import REPOSITORY
from ultar_dataloader.cli import main

EXAMPLES = REPOSITORY / "examples" / "lua"

PRELUDE = """\
local loader = require("ultar.loader")
local scandir = require("ultar.scandir")
local shuffle = require("ultar.shuffle")
local utix = require("ultar.utix")
"""

# Each is the body of a script, with the diagnostic that it must draw.
MISTAKES = {
    "path_as_file": ('loader:add_entry("a.tar", ".jpg", 0, 1)', "param-type-mismatch"),
    "dot_for_colon": ("loader.finish_row()", "missing-parameter"),
    "key_as_row_number": ('print(utix.open("a"):row("000123"))', "param-type-mismatch"),
    "unknown_row_field": (
        'for row in utix.open("a"):iter() do print(row.size) end',
        "undefined-field",
    ),
    "unchecked_metadata": (
        'local metadata = utix.open("a"):row(0).metadata; print(metadata[".width"])',
        "need-check-nil",
    ),
    "listed_path_as_file": (
        'for path in scandir.open("a"):iter() do loader:close_file(path) end',
        "param-type-mismatch",
    ),
    "length_as_path": ("print(utix.open(#shuffle.permutation(9)))", "param-type-mismatch"),
    "config_string_as_seed": (
        "---@type ultar.Script\n"
        "return { row_generator = print,\n"
        "  init_ctx = function(_, _, config) return shuffle.permutation(9, config.seed) end }",
        "param-type-mismatch",
    ),
    "no_row_generator": (
        "---@type ultar.Script\nlocal script = { init_ctx = function() end }",
        "missing-fields",
    ),
}

Diagnostics = dict[str, set[str]]


@pytest.fixture(scope="module")
def server() -> str:
    path = shutil.which("lua-language-server")
    if path is None:
        if os.environ.get("CI"):
            pytest.fail("CI must have lua-language-server on PATH; conda-forge has it")
        pytest.skip("lua-language-server is not on PATH")
    return path


def check(server: str, workspace: Path) -> Diagnostics:
    """Run `init-lsp` and then the server; give the codes that each faulty script drew."""
    assert main(["init-lsp", "--dir", str(workspace)]) == 0
    report = workspace.parent / "report.json"
    result = subprocess.run(
        [
            server,
            f"--check={workspace}",
            "--checklevel=Hint",
            f"--check_out_path={report}",
            # By default the server writes these into its own installation.
            f"--logpath={workspace.parent / 'log'}",
            f"--metapath={workspace.parent / 'meta'}",
        ],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert report.exists(), result.stdout + result.stderr
    # An empty report is written as a list.
    files = json.loads(report.read_bytes()) or {}
    return {Path(uri).stem: {found["code"] for found in files[uri]} for uri in files}


@pytest.fixture(scope="module")
def mistakes(server: str, tmp_path_factory: pytest.TempPathFactory) -> Diagnostics:
    workspace = tmp_path_factory.mktemp("mistakes") / "workspace"
    workspace.mkdir()
    for name, (body, _) in MISTAKES.items():
        (workspace / f"{name}.lua").write_text(f"{PRELUDE}{body}\n")
    # Starting from a file of the user's also proves that the server reads what we add to one.
    (workspace / ".luarc.json").write_bytes(
        b'\xef\xbb\xbf{\r\n\t"Lua": {"workspace": {"library": ["other",]}}, // mine\r\n}\r\n'
    )
    return check(server, workspace)


def test_the_examples_draw_no_diagnostics(server: str, tmp_path: Path) -> None:
    workspace = shutil.copytree(
        EXAMPLES, tmp_path / "workspace", ignore=shutil.ignore_patterns(".luarc.*")
    )
    assert list(workspace.glob("*.lua"))
    assert check(server, workspace) == {}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_flagged(mistakes: Diagnostics, name: str) -> None:
    _, code = MISTAKES[name]
    assert code in mistakes[name]
