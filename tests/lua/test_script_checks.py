"""A range that is a member of an index the script has opened is checked; any other is raw."""

import pytest
from lua_support import loader_of, row_numbers

import ultar_dataloader as ultar
from support import numbered_members, write_tar

OPEN = """
    local function open(name)
      return loader:open_file(ctx[name]), utix.open(ctx[name .. "_index"])
    end
"""

# Each reads the shards `a` and `b`, and gives these rows.
SCRIPTS = {
    "in_turn": (
        """for _, name in ipairs({"a", "b"}) do
             local file, index = open(name)
             for row in index:iter() do emit(file, row) end
           end""",
        [0, 1, 2, 3, 4, 5],
    ),
    "collected_by_shard": (
        """for _, name in ipairs({"a", "b"}) do
             local file, index = open(name)
             local rows = {}
             for row in index:iter() do table.insert(rows, 1, row) end
             for _, row in ipairs(rows) do emit(file, row) end
           end""",
        [2, 1, 0, 5, 4, 3],
    ),
    "collected_from_all": (
        """local rows = {}
           for _, name in ipairs({"a", "b"}) do
             local file, index = open(name)
             for row in index:iter() do rows[#rows + 1] = { file, row } end
           end
           collectgarbage()
           for _, pair in ipairs(rows) do emit(pair[1], pair[2]) end""",
        [0, 1, 2, 3, 4, 5],
    ),
}

PLACES = {
    "beside": lambda shard: shard.with_suffix(".tar.utix"),
    "out_dir": lambda shard: shard.parents[2] / "out" / shard.parent.name / "0.tar.utix",
    "other_name": lambda shard: shard.parents[2] / f"{shard.parent.name}.idx",
}


def lay_out(folder, place, *, padding=0):
    """Two shards of one name. Without padding in the first, their members lie alike."""
    config = {
        "a": write_tar(folder / "data/a/0.tar", numbered_members([0, 1, 2], padding=padding)),
        "b": write_tar(folder / "data/b/0.tar", numbered_members([3, 4, 5])),
    }
    ultar.index(folder / "data", out_dir=folder / "out")
    for name, shard in list(config.items()):
        config[f"{name}_index"] = PLACES["out_dir"](shard).rename(PLACES[place](shard))
    return config


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("script", SCRIPTS)
def test_intact_shards_are_not_taken_for_each_other(tmp_path, script, place):
    body, expected = SCRIPTS[script]
    assert row_numbers(loader_of(OPEN + body, lay_out(tmp_path, place))) == expected


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("script", SCRIPTS)
def test_swapped_members_are_noticed(tmp_path, script, place):
    config = lay_out(tmp_path, place, padding=20)
    write_tar(config["a"], numbered_members([0, 2, 1], padding=20))
    with pytest.raises(ultar.StaleIndexError, match=r"a/0\.tar.*ultar-index"):
        list(loader_of(OPEN + SCRIPTS[script][0], config))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('local file = loader:open_file(ctx.a) loader:add_entry(file, "k", 512, 5)', b"row 7"),
        ('local file, index = open("a") loader:add_entry(file, "k", 513, 4)', b"ow 7"),
        ('local f, index = open("a") index:row(0) loader:add_entry(f, "k", 512, 4)', b"row "),
        ('local f, index = open("a") index:row(0) loader:add_entry(f, "k", 0, 6)', b"000007"),
    ],
    ids=["no_index", "part", "start_of_latest_row", "header"],
)
def test_any_other_range_is_raw(tmp_path, body, expected):
    config = lay_out(tmp_path, "beside")
    write_tar(config["a"], numbered_members([7, 8, 9]))
    (row,) = loader_of(f"{OPEN}{body} loader:finish_row()", config)
    assert row["k"] == expected


@pytest.mark.parametrize("name", ["other.tar", "0.tar"])
def test_an_index_beside_its_shard_says_nothing_of_another_file(tmp_path, name):
    config = lay_out(tmp_path, "beside")
    config["twin"] = write_tar(tmp_path / "labels" / name, numbered_members([7, 8, 9]))
    body = """
        local twin, _, index = loader:open_file(ctx.twin), open("a")
        for row in index:iter() do emit(twin, row) end
    """
    assert row_numbers(loader_of(OPEN + body, config)) == [7, 8, 9]


def test_a_script_cannot_catch_staleness_of_a_member_and_its_rows_stop_there(tmp_path):
    config = lay_out(tmp_path, "beside")
    write_tar(config["a"], numbered_members([0, 7, 2]))
    body = 'local file, index = open("a") for row in index:iter() do pcall(emit, file, row) end'
    rows = []
    with pytest.raises(ultar.StaleIndexError, match=r"byte \d+"):
        rows.extend(loader_of(OPEN + body, config))
    assert row_numbers(rows) == [0]
