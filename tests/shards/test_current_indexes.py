"""When an index is kept, and when its shard is scanned again."""

import os

import pytest
from handmade import END, FORMATS, index_of, index_one, layout_of, member, members, put, rows_of

import ultar_dataloader as ultar
from format_reader import read_index
from support import index_reports, write_numbered


@pytest.fixture
def shard(tmp_path):
    return put(tmp_path / "a.tar", members("a.x b.x"), END)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("names", ["a.x b.x", "README"])
def test_a_current_index_is_left_alone_unless_forced(tmp_path, names, fmt):
    shard = put(tmp_path / "a.tar", members(names), END)
    first = index_one(shard, "--fmt", fmt)
    inode = index_of(shard).stat().st_ino
    second = index_one(shard, "--fmt", fmt, "--io", "threads", "--queue-depth", 3)
    assert first["status"] == "indexed"
    assert second["rows"] == first["rows"]
    # An older format cannot hold the reason why a shard has no rows; only a new scan can say it.
    if first["rows"] or fmt == "msgpack":
        assert (second["status"], index_of(shard).stat().st_ino) == ("current", inode)
    assert second["warnings"] == first["warnings"]
    assert index_one(shard, "--fmt", fmt, "--force")["status"] == "indexed"


@pytest.mark.parametrize("fmt", ["msgpack", "rows"])
@pytest.mark.parametrize(
    "option", ["--group=adjacent", "--salvage", "--fmt=jsonl", "--meta-rule=x:.a"]
)
def test_changed_options_lead_to_a_new_scan(shard, option, fmt):
    runs = [[], [option], [option], ["--reset"]]
    statuses = [index_one(shard, "--fmt", fmt, *options)["status"] for options in runs]
    assert statuses == ["indexed", "indexed", "current", "indexed"]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    ("names", "later_ns"),
    [("a.x c.x", 1), ("c.x b.x", 0), ("a.x b.x c.x", 0)],
    ids=["mtime", "first header", "size"],
)
def test_a_rewritten_shard_is_stale_until_it_is_indexed_again(shard, names, later_ns, fmt):
    index_one(shard, "--fmt", fmt)
    mtime_ns = shard.stat().st_mtime_ns + later_ns * 10**9
    os.utime(put(shard, members(names), END), ns=(mtime_ns, mtime_ns))
    # The older formats do not know the shard's size, and the rows that they have are still true.
    if fmt == "msgpack" or len(names.split()) == 2:
        with pytest.raises(ultar.StaleIndexError, match=r"a\.tar.*ultar-index"):
            rows_of(shard)
    assert index_one(shard, "--fmt", fmt)["status"] == "indexed"
    assert layout_of(shard) == names.split()


def test_members_appended_within_the_padding_make_the_index_stale(shard):
    put(shard, member("a.x").ljust(10240, b"\0"))
    index_one(shard)
    put(shard, members("a.x b.x").ljust(10240, b"\0"))
    with pytest.raises(ultar.StaleIndexError, match=r"a\.tar"):
        rows_of(shard)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: b"\xc1" + data[1:]],
    ids=["emptied", "cut", "first byte"],
)
def test_a_damaged_index_is_an_error_until_it_is_replaced(shard, damage, fmt):
    index_one(shard, "--fmt", fmt)
    put(index_of(shard), damage(index_of(shard).read_bytes()))
    with pytest.raises(ultar.DamagedIndexError, match=r"a\.tar\.utix.*ultar-index"):
        rows_of(shard)
    assert index_one(shard, "--fmt", fmt)["status"] == "indexed"
    assert layout_of(shard) == ["a.x", "b.x"]


def test_no_changed_byte_of_an_index_gives_wrong_rows_or_passes_for_current(shard):
    ultar.index(shard)
    data, rows = index_of(shard).read_bytes(), rows_of(shard)
    for offset in range(0, len(data), 3):
        changed = bytearray(data)
        changed[offset] ^= 0x81
        put(index_of(shard), changed)
        try:
            assert rows_of(shard) == rows
        except ultar.DamagedIndexError as error:
            assert "a.tar.utix" in str(error)
        assert ultar.index(shard)[0]["status"] == "indexed", offset


def test_an_index_keeps_the_options_that_a_later_run_leaves_out(tmp_path):
    data = write_numbered(tmp_path, [3])
    index_reports(data, "--meta-rule", ".json:.n", "--checksums", "--group", "adjacent")
    assert index_reports(data, "--keys")[0]["status"] == "current"
    write_numbered(data, [4])
    ultar.index(data, keys=True)
    assert list(ultar.Dataset(data).metadata(".n")) == [0, 1, 2, 3]
    kept = {"group": "adjacent", "checksums": True}
    assert read_index(data / "0000.tar.utix")[2].items() >= kept.items()
    ultar.index(data, meta_rule=())
    assert read_index(data / "0000.tar.utix")[2].items() >= (kept | {"meta_rules": []}).items()
