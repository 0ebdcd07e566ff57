"""`DataLoader`, `LoadedRow` and `ultar.loader`."""

import os
import pickle

import pytest
from lua_support import WALK, loader_of, row_numbers, said, source_of

import ultar_dataloader as ultar
from support import write_numbered

ECHO = """
local loader = require("ultar.loader")
return {
  init_ctx = function(rank, world_size, config)
    return ("%d %d %q %q"):format(rank, world_size, config.count, tostring(config.path))
  end,
  row_generator = function(ctx) loader:add_entry_bytes("é", ctx) loader:finish_row() end,
}
"""


@pytest.fixture
def row():
    (row,) = loader_of("""
        loader:add_entry_bytes(".JSON", "{}") loader:add_entry_bytes(".bin", "\\0\\255")
        loader:add_entry_bytes("", "") loader:finish_row()
    """)
    return row


def test_init_ctx_gets_rank_world_size_and_config_as_strings(tmp_path):
    (row,) = ultar.DataLoader(ECHO, {"count": 3, "path": tmp_path}, 1, 4)
    assert row["é"].decode() == f'1 4 "3" "{tmp_path}"'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_from_file_takes_the_same_keywords(tmp_path, encoding):
    path = tmp_path / "echo.lua"
    path.write_text("#!/usr/bin/env luajit" + ECHO, encoding=encoding, newline="\r\n")
    (row,) = ultar.DataLoader.from_file(path, config={"count": "x"}, world_size=2, debug=False)
    assert row["é"] == b'0 2 "x" "nil"'


@pytest.mark.parametrize("name", ["plain", "odd?;name"])
def test_a_script_requires_its_neighbours_even_after_chdir(tmp_path, monkeypatch, name):
    (tmp_path / name / "lib").mkdir(parents=True)
    (tmp_path / name / "lib" / "helper.lua").write_text("return ...")
    (tmp_path / name / "main.lua").write_text(source_of('say((require("lib.helper")))'))
    monkeypatch.chdir(tmp_path)
    loader = ultar.DataLoader.from_file(f"{name}/main.lua")
    monkeypatch.chdir("/")
    assert [row[0] for row in loader] == [b"lib.helper"]


@pytest.mark.parametrize(
    "options",
    [{"rank": 1}, {"rank": -1}, {"world_size": 0}, {"budget_bytes": 0}, {"io": "x"}],
    ids=str,
)
def test_an_argument_out_of_range_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        loader_of("", **options)


def test_a_path_in_place_of_the_text_points_to_from_file(tmp_path):
    with pytest.raises(TypeError, match="from_file"):
        ultar.DataLoader(tmp_path / "a.lua")


def test_a_row_is_a_mapping_of_bytes(row):
    entries = {".JSON": b"{}", ".bin": b"\0\xff", "": b""}
    assert isinstance(row, ultar.LoadedRow)
    assert row.to_dict() == dict(row) == pickle.loads(pickle.dumps(row)).to_dict() == entries
    assert (row.keys(), list(row), row.items()) == ([*entries], [*entries], [*entries.items()])
    assert (len(row), ".bin" in row, ".json" in row) == (3, True, False)
    assert (row[".JSON"], row[1], row[-1]) == (b"{}", b"\0\xff", b"")


@pytest.mark.parametrize(("key", "error"), [(".json", KeyError), (3, IndexError), (1.0, TypeError)])
def test_a_row_refuses_what_it_lacks(row, key, error):
    with pytest.raises(error):
        row[key]


def test_a_repeated_key_loses_no_entry():
    (row,) = loader_of('loader:add_entry_bytes("1", "a") say("b")')
    assert (row["1"], row.items()) == (b"a", [("1", b"a"), ("1", b"b")])
    with pytest.raises(ValueError, match="repeats"):
        row.to_dict()


def test_there_may_be_no_rows_and_rows_without_entries():
    assert (said(""), said("say() say(1) say()")) == ([], ["", "1", ""])


def test_each_iteration_has_a_fresh_lua_state():
    loader = loader_of("runs = (runs or 0) + 1 say(runs)")
    assert [row[0] for row in (*loader, *loader)] == [b"1", b"1"]


def test_a_row_joins_ranges_of_several_files_and_bytes(tmp_path, backend):
    (tmp_path / "a").write_bytes(b"0123456789")
    (tmp_path / "b").write_bytes(b"abcdef")
    (tmp_path / "c").write_bytes(b"")
    body = """
        local a, b = loader:open_file(ctx.folder .. "/a"), loader:open_file(ctx.folder .. "/b")
        loader:add_entry(a, "end", 7, 3) loader:add_entry(b, "all", 0LL, 6ULL)
        loader:add_entry_bytes("own", "x") loader:add_entry(a, "overlap", 5, 4)
        loader:add_entry(a, "none", 10, 0)
        loader:add_entry(loader:open_file(ctx.folder .. "/c"), "empty", 0, 0)
        loader:close_file(a) loader:close_file(b) loader:finish_row()
    """
    (row,) = loader_of(body, {"folder": tmp_path}, io=backend)
    assert row.values() == [b"789", b"abcdef", b"x", b"5678", b"", b""]


def test_an_empty_range_may_be_all_that_is_read(backend):
    body = 'loader:add_entry(loader:open_file(ctx.path), "k", 3, 0) loader:finish_row()'
    assert [row["k"] for row in loader_of(body, {"path": __file__}, io=backend)] == [b""]


@pytest.mark.parametrize("budget_bytes", [1, 100_000, 1 << 28])
def test_a_file_can_be_closed_and_reopened_with_reads_in_flight(tmp_path, backend, budget_bytes):
    shard = write_numbered(tmp_path, [300], padding=5000) / "0000.tar"
    ultar.index(shard)
    rows = list(loader_of(WALK * 3, {"shard": shard}, io=backend, budget_bytes=budget_bytes))
    assert row_numbers(rows) == list(range(300)) * 3


def test_an_open_file_is_not_lost_by_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(write_numbered(tmp_path, [50]))
    ultar.index(".")
    rows = iter(loader_of(WALK, {"shard": "0000.tar"}, budget_bytes=1))
    first = next(rows)
    os.chdir("/")
    assert row_numbers([first, *rows]) == list(range(50))


def test_debug_traces_the_calls(capfd):
    assert [row[0] for row in loader_of('say("a\\27")', debug=True)] == [b"a\x1b"]
    trace = "ultar: loader:add_entry_bytes(1, a?)\nultar: loader:finish_row()\n"
    assert capfd.readouterr().err == trace
