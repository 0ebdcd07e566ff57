"""`ultar-dataloader cat`."""

import pytest
from command_support import STEERING, keyed, numbered, run

import ultar_dataloader as ultar
from support import write_tar

ALL_BYTES = bytes(range(256))


def failure(*words):
    """The one line with which the command fails."""
    result = run("cat", *words)
    assert (result.status, result.data, result.err.count("\n")) == (1, b"", 1)
    assert result.is_harmless
    return result.err


@pytest.mark.parametrize("field", ["seg.png", ".seg.png", "SEG.Png"])
def test_it_writes_the_exact_bytes(tmp_path, field):
    data = keyed(tmp_path, {"x/a.txt": b"no", "x/a.Seg.PNG": ALL_BYTES})
    assert run("cat", data, "x/a", field) == (0, ALL_BYTES, "")


def test_odd_keys_and_fields_are_found(tmp_path):
    members = {f"{STEERING}.É": b"1", "-k.txt": b"", "d..x": b"dotted", "d.x": b"plain"}
    data = keyed(tmp_path, members)
    assert run("cat", data, STEERING, "é") == (0, b"1", "")
    assert run("cat", data, "--", "-k", "txt") == (0, b"", "")
    assert [run("cat", data, "d", field).data for field in (".x", "x")] == [b"dotted", b"plain"]


@pytest.mark.parametrize("field", ["png", "__key__", ""])
def test_an_absent_field_lists_those_of_the_row(tmp_path, field):
    data = keyed(tmp_path, {"a.JPG": b"", "a.\x1b": b"", "b.png": b""})
    assert failure(data, "a", field).endswith(f"no field {field!r}; it has 'JPG', '\\x1b'\n")


def test_an_absent_key_names_a_near_one(tmp_path):
    data = keyed(tmp_path, {"./a.txt": b""})
    assert "no row has the key 'b'" in failure(data, "b", "txt")
    assert "There is a row with the key './a'" in failure(data, "a", "txt")


def test_a_shard_settles_an_ambiguous_key(tmp_path):
    data = keyed(tmp_path, {"a.txt": b"0"}, {"a.txt": b"1", "b.txt": b""})
    assert f"'{data}/0.tar', '{data}/1.tar'; choose one with --shard" in failure(data, "a", "txt")
    for shard in (data / "1.tar", "1.tar", "1"):
        assert run("cat", data, "a", "txt", "--shard", shard).data == b"1"
    for shard in ("2.tar", "2", ""):
        assert "exactly one of 2 shards" in failure(data, "a", "txt", "--shard", shard)
    assert "in the shard '0.tar'" in failure(data, "b", "txt", "--shard", "0.tar")


def test_a_key_that_one_shard_repeats_has_a_way_out(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.txt", b"0"), ("a.txt", b"1")])
    with pytest.warns(ultar.UltarWarning):
        ultar.index(tmp_path, keys=True)
    assert "`extract --numbered`" in failure(shard, "a", "txt")
    assert run("extract", shard, tmp_path / "out", "a", "--numbered").out == "wrote 2 files\n"


def test_without_a_key_index_it_gives_the_command(tmp_path):
    data = numbered(tmp_path)
    assert f"run `ultar-index --keys {data}`" in failure(data, "000000", "txt")
