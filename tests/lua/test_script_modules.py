"""`ultar.utix`, `ultar.scandir` and `ultar.shuffle`, and the stubs of all modules."""

import json
import os
import re
import tarfile

import pytest
from lua_support import said

import ultar_dataloader as ultar
from support import REPOSITORY, write_numbered, write_tar

FORMATS = ["msgpack", "rows", "jsonl"]


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_row_says_where_its_members_are(tmp_path, fmt):
    names = ["./d/a.JPG", "./d/a.seg.png", "l" * 150 + "\udcff.txt"]
    shard = write_tar(tmp_path / "a.tar", [(name, bytes(600 * i)) for i, name in enumerate(names)])
    ultar.index(shard, fmt=fmt)
    body = """
        for row in utix.open(ctx.index):iter() do
          for i, key in ipairs(row.keys) do
            assert(row.offsets[i] >= 0 and row.metadata == nil)
            say(row.iidx, row.str_idx, key, row.offset + row.offsets[i], row.sizes[i])
          end
        end
    """
    rows = ["0 ./d/a .JPG", "0 ./d/a .seg.png", f"1 {names[2][:-4]} .txt"]
    with tarfile.open(shard) as tar:
        expected = [f"{row} {x.offset_data} {x.size}" for row, x in zip(rows, tar, strict=True)]
    assert said(body, index=f"{shard}.utix") == expected


@pytest.mark.filterwarnings("ignore:.*has no rows:ultar_dataloader.UltarWarning")
@pytest.mark.parametrize("fmt", FORMATS)
def test_an_index_has_a_length_and_rows_by_number(tmp_path, fmt):
    ultar.index(write_numbered(tmp_path, [300, 0]), fmt=fmt)
    body = """
        local index = utix.open(ctx.folder .. "/0000.tar.utix")
        local empty = utix.open(ctx.folder .. "/0001.tar.utix")
        local late, early = index:row(299), index:row(255LL)
        say(#index, late.iidx, late.str_idx, early.iidx, early.str_idx, #empty, (empty:iter()()))
        local one, other = index:iter(), index:iter()
        say(one().iidx, one().iidx, other().iidx)
    """
    assert said(body, folder=tmp_path) == ["300 299 000299 255 000255 0 nil", "0 1 0"]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    ("value", "check"),
    [
        ("é\0\n", 'v == "é\\0\\n"'),
        (-7, 'v == -7 and type(v) == "number"'),
        (2**53, 'v == 2^53 and type(v) == "number"'),
        (2**53 + 1, 'tostring(v) == "9007199254740993LL"'),
        (-(2**63), 'tostring(v) == "-9223372036854775808LL"'),
        (2**64 - 1, 'tostring(v) == "18446744073709551615ULL"'),
        (0.1, "v == 0.1"),
        (False, "v == false"),
        (None, "v == nil"),
        ([1, None, [True]], "v[1] == 1 and v[2] == nil and v[3][1] == true"),
        ({"k": {"": []}}, 'next(v.k[""]) == nil'),
    ],
    ids=repr,
)
def test_metadata_values_become_lua_values(tmp_path, value, check, fmt):
    members = [("a.json", json.dumps({"a": {"b": [value]}}).encode()), ("b.txt", b"")]
    shard = write_tar(tmp_path / "a.tar", members)
    ultar.index(shard, fmt=fmt, meta_rule=".json:.a.b[0]")
    body = f"""
        local index = utix.open(ctx.index)
        local v = index:row(0).metadata[".a.b[0]"]
        say({check}, (next(index:row(1).metadata)))
    """
    assert said(body, index=f"{shard}.utix") == ["true nil"]


@pytest.mark.parametrize("ending", ["", "/", "//"])
def test_scandir_gives_full_paths_sorted_by_their_bytes(tmp_path, ending):
    names = ["b", "\udcff", "a.tar", "a", "Z", ".hidden", "é", "10", "9", "new\nline"]
    for name in names:
        (tmp_path / name / "below").mkdir(parents=True)
    body = "for path in scandir.open(ctx.folder):iter() do say(path) end"
    expected = [str(tmp_path / name) for name in sorted(names, key=os.fsencode)]
    assert said(body, folder=f"{tmp_path}{ending}") == expected
    assert said(body, folder=tmp_path / "a" / "below") == []


@pytest.mark.parametrize("count", [0, 1, 2, 257])
def test_a_permutation_has_each_row_once(count):
    body = f"""
        local order = shuffle.permutation({count})
        for position = 0, #order - 1 do say(order:at(position)) end
    """
    assert sorted(map(int, said(body))) == list(range(count))


def test_the_stubs_and_the_runtime_have_the_same_functions(tmp_path):
    ultar.index(write_numbered(tmp_path, [1]))
    body = """
        local function methods(object) return getmetatable(object).__index end
        for owner, functions in pairs({
          Index = methods(utix.open(ctx.folder .. "/0000.tar.utix")),
          Folder = methods(scandir.open(ctx.folder)),
          Permutation = methods(shuffle.permutation(1)),
          File = methods(loader:open_file(ctx.folder .. "/0000.tar")),
          loader = loader, utix = utix, scandir = scandir, shuffle = shuffle,
        }) do
          for name in pairs(functions) do say(owner, name) end
        end
    """
    stubs = {x.stem: x.read_text() for x in (REPOSITORY / "lua-types" / "ultar").glob("*.lua")}
    documented = re.findall(r"(?m)^---.*\nfunction (\w+)[.:](\w+)", "".join(stubs.values()))
    assert sorted(said(body, folder=tmp_path)) == sorted(map(" ".join, documented))
    modules = said('for name in pairs(package.preload) do say(name:match("^ultar%.(.*)")) end')
    assert set(modules) - {"nil", "native"} == stubs.keys()
