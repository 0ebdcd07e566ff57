"""`ultar-dataloader info`."""

import os
import tarfile

import pytest
from command_support import STEERING, flip, keyed, numbered, run, snapshot

import ultar_dataloader as ultar
from support import numbered_members, write_numbered, write_tar


def test_it_counts_rows_and_the_sizes_of_each_field(tmp_path):
    data = keyed(tmp_path, {"a.jpg": b"1" * 4096, "a.cls": b"1"}, {"b.JPG": b"", "c.jpg": b"12"})
    facts = run("info", data, "--json").json
    assert (facts["rows"], facts["shards"]) == (3, 2)
    assert facts["bytes"] == sum(path.stat().st_size for path in data.glob("*.tar"))
    assert facts["fields"] == {
        "jpg": {"rows": 3, "bytes": 4098, "bytes_min": 0, "bytes_max": 4096},
        "cls": {"rows": 1, "bytes": 1, "bytes_min": 1, "bytes_max": 1},
    }
    lines = [" ".join(line.split()) for line in run("info", data).out.splitlines()]
    assert {"rows 3", "indexes 2 current", "jpg 3 4.0 KiB 0 B 1.3 KiB 4.0 KiB"} <= set(lines)
    assert any(line.startswith("key index current, 1 segment,") for line in lines)


def test_it_repeats_what_the_indexer_has_reported(tmp_path):
    members = [("a.json", b"{"), ("README", b""), ("b.json", b"{}"), ("a.txt", b"")]
    shard = write_tar(tmp_path / "a.tar", members)
    with pytest.warns(ultar.UltarWarning):
        [report] = ultar.index(shard, meta_rule='.json:.n;."a:b"')
    facts = run("info", shard, "--json").json
    assert facts["metadata"] == {".n": 1, '."a:b"': 1}
    assert facts["skipped"] == {"no_field": 1}
    text = run("info", shard).out
    for kind in ("warnings", "notices"):
        assert report[kind]
        assert facts[kind] == [{"shard": str(shard), "text": each} for each in report[kind]]
        assert report[kind][0] in text
    assert "1 no_field" in text


def test_it_tells_each_state_of_an_index_and_counts_the_rest(tmp_path):
    data = numbered(tmp_path, [1, 2, 3, 4, 5, 6, 7])
    (data / "0000.tar.utix").unlink()
    write_tar(data / "0001.tar", numbered_members(range(50)))
    flip(data / "0002.tar.utix", 30)
    flip(data / "0003.tar.utix", 330)
    with tarfile.open(data / "0004.tar", "a") as tar:
        tar.addfile(tarfile.TarInfo("late.txt"))
    ultar.index(data / "0005.tar", fmt="jsonl")

    result = run("info", data, "--json")
    assert (result.status, result.json["rows"], result.json["shards"]) == (0, 13, 7)
    assert result.json["fields"]["txt"]["rows"] == 13
    states = {x["shard"][-5]: x["state"] for x in result.json["problems"]}
    assert states == {"0": "missing", "1": "stale", "2": "damaged", "3": "damaged", "4": "stale"}
    text = run("info", data).out
    assert "2 current, 1 missing, 2 stale, 2 damaged; 1 in an older format" in text
    assert "13 in the 2 shards with a current index" in text


@pytest.mark.parametrize("command", ["info", "verify"])
def test_nothing_changes_on_disk(tmp_path, command):
    data = numbered(tmp_path, keys=True)
    (data / "ultar.manifest").unlink()
    (data / "0000.tar.utix").unlink()
    before = snapshot(tmp_path)
    assert "0000.tar" in run(command, data).out
    assert "0001.tar" in run(command, data, "--index-dir", tmp_path / "elsewhere").out
    assert snapshot(tmp_path) == before


def test_it_follows_the_key_index_through_its_states(tmp_path):
    data = write_numbered(tmp_path / "data", [300])

    def state():
        return run("info", data, "--json").json["key_index"]

    assert state()["state"] == "unknown"
    ultar.index(data)
    assert (state()["state"], state()["error"]) == ("missing", f"run `ultar-index --keys {data}`")
    ultar.index(data, keys=True)
    write_tar(data / "new.tar", [("new.txt", b"")])
    for _ in ("without its index", "with it"):
        assert state()["state"] == "outdated"
        assert f"`ultar-index --keys {data}`" in state()["error"]
        ultar.index(data)
    ultar.index(data, keys=True)
    assert (state()["state"], state()["segments"]) == ("current", 2)
    min(data.glob("ultar.keys.*"), key=os.path.getsize).unlink()
    assert state()["state"] == "damaged"


def test_it_finds_indexes_in_another_folder_and_in_the_cache(tmp_path, monkeypatch):
    data = write_numbered(tmp_path / "data", [2, 2])
    ultar.index(data, out_dir=tmp_path / "indexes", keys=True)
    facts = run("info", data, "--index-dir", tmp_path / "indexes", "--json").json
    assert (facts["rows"], facts["key_index"]["state"]) == (4, "current")

    assert run("info", data, "--json").json["indexes"]["missing"] == 2
    with monkeypatch.context() as read_only:
        read_only.setattr(os, "access", lambda *_: False)
        ultar.Dataset(data)
    facts = run("info", data, "--json").json
    assert facts["indexes"]["current"] == 2
    assert "or --index-dir" in facts["key_index"]["error"]


def test_a_field_for_each_row_does_not_flood_the_screen(tmp_path):
    data = keyed(tmp_path, {f"k{n}.{n}.jpg": b"" for n in range(80)})
    assert "and 30 more" in run("info", data).out
    assert len(run("info", data, "--json").json["fields"]) == 80


def test_names_cannot_steer_the_terminal(tmp_path):
    data = keyed(tmp_path, {f"k.{STEERING}": b""})
    write_tar(data / f"{STEERING}.tar", [("a.txt", b"")])
    for words in (["info"], ["info", "--json"], ["verify"], ["verify", "--json"]):
        result = run(*words, data)
        assert "[2J" in result.out
        assert result.is_harmless
