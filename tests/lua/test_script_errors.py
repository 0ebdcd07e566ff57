"""A script's error becomes `ScriptError`, with its place, after the rows before it."""

import os
import pickle

import pytest
from lua_support import loader_of, said, source_of

import ultar_dataloader as ultar
from support import write_numbered

COUNT = "must be a whole number"

MISTAKES = {
    'error("mine")': "mine",
    'error("bare", 0)': "bare",
    'error(setmetatable({}, {__tostring = function() return "object" end}))': "object",
    'error("\\255\\27")': r"\\xff\\x1b",
    "local x = ctx.absent.field": "absent",
    'require("absent")': "absent",
    'loader:add_entry(ctx.shard, "k", 0, 1)': "file must be an ultar.File, not a string",
    'loader:add_entry(index, "k", 0, 1)': "file must be an ultar.File",
    'loader:add_entry(nil, "k", 0, 1)': "not nil",
    "loader:close_file(0)": "file must be",
    'loader:close_file(file) loader:add_entry(file, "k", 0, 1)': r"0000\.tar.* has been closed",
    "loader:close_file(file) loader:close_file(file)": "has been closed",
    "loader.finish_row()": "colon",
    "index.row(0)": "colon",
    "index.iter()": "colon",
    "loader:add_entry(file, 1, 0, 1)": "key must be a string",
    'loader:add_entry_bytes("k", 1)': "bytes must be a string",
    'loader:add_entry(file, "k", 0.5, 1)': f"offset {COUNT}.*0.5",
    'loader:add_entry(file, "k", -1, 1)': f"offset {COUNT}.*-1",
    'loader:add_entry(file, "k", -1LL, 1)': f"offset {COUNT}",
    'loader:add_entry(file, "k", 0/0, 1)': f"offset {COUNT}.*nan",
    'loader:add_entry(file, "k", "0", 1)': f"offset {COUNT}",
    'loader:add_entry(file, "k", 0, math.huge)': f"size {COUNT}",
    'loader:add_entry(file, "k", 0)': f"size {COUNT}",
    'loader:add_entry(file, "k", 10239, 2)': r"0000\.tar: 2 bytes at offset 10239 .* 10240",
    'loader:add_entry(file, "k", 10241, 0)': "past the end",
    'loader:add_entry(file, "k", 513, -1ULL)': "past the end",
    'loader:add_entry(file, "k", -1ULL, 2)': "past the end",
    'loader:open_file("absent.tar")': r"absent\.tar: cannot be opened",
    "loader:open_file(ctx.folder)": "cannot be opened",
    'loader:open_file(ctx.folder .. "/pipe")': "pipe: cannot be opened",
    'loader:open_file(ctx.shard .. "\\0")': "NUL",
    'loader:open_file("")': "cannot be opened",
    'utix.open("absent.tar.utix")': r"absent\.tar\.utix.*ultar-index",
    "utix:open(ctx.shard)": "path must be a string",
    "index:row(2)": r"0000\.tar\.utix: there is no row 2",
    "index:row(-1)": COUNT,
    "scandir.open(ctx.shard)": r"0000\.tar: cannot be listed",
    "shuffle.permutation(3):at(3)": "no position 3",
    "shuffle.permutation(3, 1.5)": f"seed {COUNT}",
}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("errors"), [2])
    ultar.index(folder)
    os.mkfifo(folder / "pipe")
    return {"folder": folder, "shard": folder / "0000.tar"}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_line_after_the_rows_before_it(config, mistake):
    body = f"""local file, index = loader:open_file(ctx.shard), utix.open(ctx.shard .. ".utix")
        emit(file, index:row(0)) add(file, index:row(1))
        {mistake}
        say("too late")
    """
    rows = []
    with pytest.raises(ultar.ScriptError) as caught:
        rows.extend(loader_of(body, config))
    assert [row[".txt"] for row in rows] == [b"row 0"]
    assert (caught.value.file, caught.value.line) == ("<script>", 3)
    assert caught.match(rf"^<script>:3: (?!<script>|ultar\.\w+:\d).*{MISTAKES[mistake]}")


@pytest.mark.parametrize("name", ["a.lua", "long" * 30 + ".lua", "100%-é.lua"])
def test_the_error_has_file_line_and_traceback_even_when_pickled(tmp_path, name):
    body = "\nlocal function inner() error('boom') end\nlocal function outer() inner() end\nouter()"
    (tmp_path / name).write_text(source_of(body))
    with pytest.raises(ultar.ScriptError) as caught:
        list(ultar.DataLoader.from_file(tmp_path / name))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file, error.line) == (str(tmp_path / name), 2)
    assert str(error) == f"{tmp_path / name}:2: boom\n{error.traceback}"
    assert ":3: in function 'outer'" in error.traceback
    assert "ultar.host" not in error.traceback


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("\n\nlocal = 1", 3, "expected"),
        ("\nerror('at load')", 2, "at load"),
        ("return { row_generator = print,\ninit_ctx = function() error('early') end }", 2, "early"),
        ("", None, "init_ctx and row_generator"),
        ("return { init_ctx = print }", None, "init_ctx and row_generator"),
        ("return { init_ctx = 1, row_generator = 2 }", None, "init_ctx and row_generator"),
        (source_of("loader:add_entry_bytes('k', '')"), None, "finish_row"),
        (b"\x1bLJ\x02", None, "mode"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_malformed_script_is_refused(source, line, words):
    with pytest.raises(ultar.ScriptError, match=words) as caught:
        list(ultar.DataLoader(source))
    assert caught.value.line == line


def test_endless_recursion_is_a_script_error():
    with pytest.raises(ultar.ScriptError, match="stack overflow"):
        said("local function f() return 1 + f() end f()")


def test_a_script_can_catch_an_error_and_go_on(config):
    body = """
        local file = loader:open_file(ctx.shard)
        say((pcall(utix.open, ctx.shard)), (pcall(loader.add_entry, loader, file, "k", 1e9, 1)))
    """
    assert said(body, **config) == ["false false"]


def test_a_caught_failure_does_not_lend_its_type_to_a_later_error(config):
    with pytest.raises(ultar.ScriptError, match="mine"):
        said("pcall(utix.open, ctx.shard) error('mine')", **config)


def test_a_file_that_shrinks_after_it_was_opened_gives_no_short_bytes(tmp_path, backend):
    (tmp_path / "raw").write_bytes(bytes(100))
    body = """
        local file = loader:open_file(ctx.path)
        io.open(ctx.path, "w"):close()
        loader:add_entry(file, "k", 50, 50) loader:finish_row()
    """
    with pytest.raises(ultar.DamagedShardError, match="raw: its size has changed"):
        list(loader_of(body, {"path": tmp_path / "raw"}, io=backend))


def test_a_syntax_error_has_no_traceback():
    with pytest.raises(ultar.ScriptError) as caught:
        list(ultar.DataLoader("\nreturn {{"))
    assert (caught.value.line, caught.value.traceback) == (2, "")
    assert "\n" not in str(caught.value)


def test_a_script_s_error_is_a_runtime_error_that_comes_with_the_iteration():
    loader = loader_of("error('no')")
    with pytest.raises(RuntimeError, match="no"):
        list(loader)
