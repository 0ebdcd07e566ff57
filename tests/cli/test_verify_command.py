"""`ultar-dataloader verify`."""

import pytest
from command_support import flip, numbered, run

import ultar_dataloader as ultar
from support import numbered_members, write_tar

ROW_BYTES = 2048


def problems(data):
    result = run("verify", data, "--json")
    assert (result.status, result.json["ok"]) == (1, False)
    for problem in result.json["problems"]:
        assert problem["shard"] in problem["error"]
    return {int(x["shard"][-8:-4]): x["state"] for x in result.json["problems"]}


@pytest.mark.parametrize("keys", [False, True])
def test_sound_data_passes_with_or_without_a_key_index(tmp_path, monkeypatch, keys):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    result = run("verify", numbered(tmp_path, [300, 0, 2], keys=keys))
    assert (result.status, result.err) == (0, "")
    assert ("\nkey index current" if keys else "\nkey index missing") in result.out
    assert "0001.tar': the shard has no rows" in result.out
    assert "payloads not checked in 3 shards" in result.out
    assert result.out.endswith("ok: 3 good shards with 302 rows, 0 bad\n")


@pytest.mark.parametrize("row", [0, 63, 64, 69])
def test_a_changed_header_is_blamed_on_its_own_shard(tmp_path, row):
    data = numbered(tmp_path, [70, 70, 70, 0, 70, 70])
    for shard in (1, 2, 5):
        flip(data / f"{shard:04d}.tar", row * ROW_BYTES + 1024)
    assert problems(data) == {1: "stale", 2: "stale", 5: "stale"}
    assert run("verify", data).out.endswith("failed: 3 good shards with 140 rows, 3 bad\n")


def test_it_goes_on_after_every_kind_of_failure(tmp_path):
    data = numbered(tmp_path, [2, 2, 600, 2, 2, 2])
    (data / "0000.tar.utix").unlink()
    (data / "0001.tar").write_bytes((data / "0001.tar").read_bytes()[:1024])
    flip(data / "0002.tar.utix", -200)
    flip(data / "0003.tar.utix", -2)
    flip(data / "0005.tar", 0)
    assert problems(data) == {0: "missing", 1: "stale", 2: "damaged", 3: "damaged", 5: "stale"}
    assert run("verify", data).out.count(".tar") >= 5


def test_a_row_that_python_cannot_load_fails_its_shard(tmp_path):
    write_tar(tmp_path / "0000.tar", [("a.é", b""), ("a.É", b"")])
    write_tar(tmp_path / "0001.tar", [("b.txt", b"")])
    ultar.index(tmp_path)
    assert problems(tmp_path) == {0: "unreadable"}


def test_a_manifest_that_would_fail_a_dataset_is_reported(tmp_path):
    data = numbered(tmp_path)
    old = (data / "ultar.manifest").read_bytes()
    write_tar(data / "0001.tar", numbered_members(range(7)))
    ultar.index(data)
    (data / "ultar.manifest").write_bytes(old)
    with pytest.raises(ultar.UltarError):
        list(ultar.Dataset(data))
    (data / "ultar.manifest").write_bytes(old)
    assert problems(data) == {1: "stale"}
    ultar.index(data)
    assert run("verify", data).status == 0


def test_damage_anywhere_in_the_key_index_is_found(tmp_path):
    data = numbered(tmp_path, [3000], keys=True)
    [segment] = data.glob("ultar.keys.*")
    size = segment.stat().st_size
    for path, offset in [
        (data / "ultar.keys", 40),
        *((segment, size * i // 8) for i in range(1, 8)),
    ]:
        flip(path, offset)
        result = run("verify", data, "--json")
        assert (result.status, result.json["key_index"]["state"]) == (1, "damaged")
        assert result.json["problems"] == []
        flip(path, offset)


def test_an_outdated_key_index_fails(tmp_path):
    data = numbered(tmp_path, keys=True)
    ultar.index(write_tar(data / "new.tar", [("new.txt", b"")]))
    result = run("verify", data)
    assert result.status == 1
    assert result.out.startswith("key index outdated")
    assert f"`ultar-index --keys {data}`" in result.out


def test_older_indexes_are_checked_as_far_as_they_can_be(tmp_path):
    data = numbered(tmp_path, fmt="rows")
    result = run("verify", data)
    assert result.status == 0
    assert "without checksums: 2 shards" in result.out
    flip(data / "0001.tar", 0)
    assert problems(data) == {1: "stale"}
