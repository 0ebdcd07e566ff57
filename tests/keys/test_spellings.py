"""A key is found in another Unicode normal form, and with the dots that `pack` has replaced."""

import pytest

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.cli import main

NFC, NFD = "caf\xe9", "cafe\u0301"
PAIRS = [
    (NFC, NFD),
    (NFD, NFC),
    (f"{NFC}/{NFD}", f"{NFC}/{NFC}"),
    ("2301_00001", "2301.00001"),
    ("v1_0/a_b", "v1.0/a.b"),
    (f"v1.0/{NFD}_1", f"v1.0/{NFC}.1"),
]
MIXED = (NFC + NFD, NFC + NFC)


def dataset_of(folder, *keys):
    write_tar(folder / "data/0.tar", {f"{key}.txt": key.encode() for key in ("plain", *keys)})
    ultar.index(folder / "data", keys=True)
    return ultar.Dataset(folder / "data")


@pytest.mark.parametrize(("stored", "given"), PAIRS)
def test_lookups_find_it(tmp_path, stored, given):
    dataset = dataset_of(tmp_path, stored)
    assert given in dataset and dataset.get(given, shard=0)["__key__"] == stored
    assert [x["__key__"] for x in dataset.select(keys=[given, "plain"])] == [stored, "plain"]
    assert given not in dataset.select([0]) and given + "x" not in dataset


@pytest.mark.parametrize(("stored", "given"), [*PAIRS, MIXED])
def test_joins_find_it(tmp_path, stored, given):
    dataset = dataset_of(tmp_path, stored)
    for cell, key in [(given, None), (given + ".txt", None), (given, str)]:
        (table := tmp_path / f"{len(cell)}.csv").write_text(f"key,n\nplain,0\n{cell},1\n")
        joined = dataset.join(table, key=key, prefer="right")
        assert [(x["__key__"], x["n"]) for x in joined] == [("plain", b"0"), (stored, b"1")]
    other = ultar.Dataset(write_tar(tmp_path / "b.tar", {f"{given}.n": b"1"}), key_rule="last-dot")
    assert [(x["__key__"], x["n"]) for x in dataset.join(other)] == [(stored, b"1")]
    assert [x["__key__"] for x in other.join(dataset)] == [given]


@pytest.mark.parametrize(("stored", "given"), [*PAIRS[1::2], MIXED])
def test_commands_find_it_or_say_how_it_is_spelled(tmp_path, stored, given, capsys):
    dataset_of(tmp_path, stored)
    data = str(tmp_path / "data")
    assert main(["extract", data, str(tmp_path / "files"), given]) == 0
    assert (tmp_path / f"files/{stored}.txt").exists()
    (tmp_path / "fix.csv").write_text(f"key,txt\n{given},new\n")
    assert main(["commit", data, "--overlay", str(tmp_path / "fix.csv")]) == 1
    assert f"spell {given!a} as {stored!a}" in capsys.readouterr().err
    assert main(["delete", data, f' "{given}"', "absent", "--missing-ok"]) == 0
    assert [x["__key__"] for x in ultar.Dataset(data).select(keys=[given, "plain"])] == ["plain"]
    assert main(["purge", data]) == 0
    assert stored.encode() not in (tmp_path / "data/0.tar").read_bytes()


def test_a_key_that_a_row_has_never_means_another(tmp_path):
    dataset = dataset_of(tmp_path, NFC, NFD)
    assert [dataset.index_of(key) for key in (NFC, NFD)] == [1, 2]
    assert NFC not in dataset.select([2])
    (tmp_path / "t.csv").write_text(f"key,n\n{NFD},1\n")
    assert [x["__key__"] for x in dataset.join(tmp_path / "t.csv")] == [NFD]
    for _ in range(2):
        assert main(["delete", str(tmp_path / "data"), NFC, "--missing-ok"]) == 0
    assert [x["__key__"] for x in ultar.Dataset(tmp_path / "data")] == ["plain", NFD]


def test_a_deletion_does_not_miss_a_shard_that_is_not_committed(tmp_path, capsys):
    dataset_of(tmp_path)
    assert main(["commit", str(tmp_path / "data")]) == 0
    write_tar(tmp_path / "data/1.tar", {"a_1.txt": b""})
    assert main(["delete", str(tmp_path / "data"), "a.1", "--missing-ok"]) == 1
    assert "not committed" in capsys.readouterr().err


def test_a_takedown_list_finds_the_ids_of_packed_records(tmp_path):
    (tmp_path / "docs.csv").write_text("id,text\n10.1/a.1,gone\n10.1/a.2,kept\n")
    data = str(tmp_path / "data")
    pack = ["pack", str(tmp_path / "docs.csv"), data, "--records", "--key-column=id"]
    for words in ([*pack, "--dots-in-keys"], ["delete", data, "10.1/a.1"], ["purge", data]):
        assert main(words) == 0
    assert main([*pack, "--dots-in-keys"]) == 0
    assert [x["text"] for x in ultar.Dataset(data)] == [b"kept"]
