"""Deletions and overlays: in datasets, in checkpoints and in the other commands."""

import json
import pickle

import pytest

import ultar_dataloader as ultar
from support import numbered_members, run_index, write_numbered, write_tar
from versions_support import diff, log, numbers, overlay, run, start


@pytest.fixture(params=["with a key index", "without"])
def data(tmp_path, request):
    """Version 2 deletes rows 1 and 5, and version 3 corrects row 6."""
    folder = write_numbered(tmp_path / "data", [4, 4])
    if request.param != "without":
        run_index(folder, "--keys")
    run("commit", folder)
    run("delete", folder, "000001", "000005")
    overlay(folder, "key,txt,cls\n000006,fixed,3\n")
    return folder


def texts(dataset):
    return {int(x["__key__"]): x["txt"] for x in dataset}


EDITED = {n: b"row %d" % n for n in (0, 2, 3, 4, 7)} | {6: b"fixed"}


def test_each_version_has_its_own_rows(data):
    assert [len(ultar.Dataset(data, version=n)) for n in (1, 2, 3)] == [8, 6, 6]
    dataset = pickle.loads(pickle.dumps(ultar.Dataset(data)))
    assert (dataset.version, texts(dataset)) == (3, EDITED)
    assert dataset[4]["__url__"] == str(data / "0001.tar")
    assert ultar.Dataset(data, fields="cls")[4].keys() == {"__key__", "__url__", "cls"}
    run_index(data, "--keys")
    assert dataset.get("000006")["cls"] == b"3"
    with pytest.raises(KeyError):
        dataset.get("000005")
    expected = {"added": [], "removed": ["000001", "000005"], "changed": ["000006"]}
    assert (diff(data, 1, 3)["keys"], diff(data, 1, 3)["unknown"]) == (expected, [])


def test_later_overlays_win_and_revert_undoes_them(data, tmp_path):
    fix = write_tar(tmp_path / "fix.tar", [("000006.txt", b"again"), ("000000.png", b"new")])
    run("commit", data, "--overlay", fix)
    fix.unlink()
    overlay(data, "id,cls\n000002,9\n", "--on", "id")
    dataset = ultar.Dataset(data)
    assert (dataset[4]["txt"], dataset[4]["cls"]) == (b"again", b"3")
    assert (dataset[0]["png"], dataset[1]["cls"]) == (b"new", b"9")
    assert len(dataset._view.parts) == 3
    run("revert", data, 1)
    assert ultar.Dataset(data).identity == ultar.Dataset(data, version=1).identity
    run("revert", data, 3)
    assert texts(ultar.Dataset(data)) == EDITED


@pytest.mark.parametrize("change", ["rename", "rewrite", "repack"])
def test_edits_follow_their_samples(data, change):
    if change == "rename":
        (data / "0001.tar").rename(data / "a.tar")
    elif change == "rewrite":
        write_tar(data / "0001.tar", numbered_members([7, 6, 5, 4]))
        run_index(data)
    else:
        for shard in data.glob("*.tar"):
            shard.unlink()
        write_tar(data / "all.tar", numbered_members(range(8)))
    assert texts(ultar.Dataset(data)) == EDITED
    assert "commit" in run("delete", data, "000000", status=1)
    run("commit", data)
    assert texts(ultar.Dataset(data, version=4)) == EDITED
    assert not any(diff(data, 3, 4)["keys"].values())
    run("revert", data, 2)
    assert texts(ultar.Dataset(data)) == EDITED | {6: b"row 6"}


def test_edits_wait_for_a_shard_that_comes_back(data, tmp_path):
    (data / "0001.tar").rename(tmp_path / "away")
    assert numbers(ultar.Dataset(data)) == [0, 2, 3]
    run("commit", data)
    (tmp_path / "away").rename(data / "0001.tar")
    assert texts(ultar.Dataset(data)) == EDITED


def test_a_key_that_is_added_again_is_a_new_sample(data):
    write_tar(data / "0002.tar", [("000001.txt", b"retaken")])
    run("commit", data)
    assert texts(ultar.Dataset(data)) == EDITED | {1: b"retaken"}


def test_edits_apply_however_the_shards_are_named(data, monkeypatch):
    monkeypatch.chdir(data)
    for paths in ["000{0..1}.tar", data.parent, ".", f"{data}//", ["0001.tar", "0000.tar"]]:
        assert texts(ultar.Dataset(paths)) == EDITED
    assert numbers(ultar.Dataset("0000.tar")) == [0, 2, 3]
    assert ultar.Dataset("0000.tar").version is None
    assert texts(ultar.Dataset(f"{data}//", version=3)) == EDITED


def test_unknown_and_ambiguous_keys_are_refused_by_name(data):
    write_tar(data / "0002.tar", numbered_members([0]))
    run("commit", data)
    message = run("delete", data, "000002", "nowhere", "000000", "000001", status=1)
    assert all(x in message for x in ["'nowhere'", "'000000'", "already: '000001'", "'0002.tar'"])
    assert "'nowhere'" in overlay(data, "key,cls\nnowhere,1\n", status=1)
    assert "'000002'" in overlay(data, "key,cls\n000002,1\n000002,2\n", status=1)
    assert len(log(data)) == 4
    run("delete", data, "000000", "--shard", "0002.tar")
    assert numbers(ultar.Dataset(data)) == [0, 2, 3, 4, 6, 7]


def test_a_list_of_keys_may_come_from_a_spreadsheet(data, tmp_path):
    (tmp_path / "keys").write_text('"000000"\r\n000002 \r\n000002\r\n', encoding="utf-16")
    run("delete", data, "--keys-from", tmp_path / "keys")
    assert numbers(ultar.Dataset(data)) == [3, 4, 6, 7]


def test_a_refused_resume_says_which_version_to_open(data):
    stream = ultar.Dataset(data).stream(shuffle=True)
    next(stream)
    state, rest = json.loads(json.dumps(stream.state_dict())), numbers(stream)
    blend = ultar.mix([ultar.Dataset(data)]).state_dict()
    run("delete", data, "000000")
    with pytest.raises(ultar.CheckpointError, match="version=3"):
        ultar.Dataset(data).stream(shuffle=True).load_state_dict(state)
    with pytest.raises(ultar.CheckpointError, match="version=3"):
        ultar.mix([ultar.Dataset(data)]).load_state_dict(blend)
    assert state.pop("dataset_version") == 3
    resumed = ultar.Dataset(data, version=3).stream(shuffle=True)
    resumed.load_state_dict(state)
    assert numbers(resumed) == rest


def test_the_other_commands_show_the_edits(data, tmp_path):
    run_index(data, "--keys")
    rows = [json.loads(line) for line in run("ls", data, "--json").splitlines()]
    assert [int(row["key"]) for row in rows] == [0, 2, 3, 4, 6, 7]
    assert f"000006\ttxt:5 json:8 cls:1\t{data}/0001.tar\n" in run("ls", data)
    assert run("cat", data, "000006", "txt") == "fixed"
    assert run("cat", data, "000006", "txt", "--version", 1) == "row 6"
    assert "'000005'" in run("extract", data, tmp_path / "out", "000005", "000006", status=1)
    assert {x.suffix for x in (tmp_path / "out").iterdir()} == {".txt", ".json", ".cls"}
    info = json.loads(run("info", data, "--json"))
    assert [info[x] for x in ("rows", "version", "deleted", "overlaid")] == [6, 3, 2, 1]
    assert (info["fields"]["txt"]["rows"], info["fields"]["cls"]["rows"]) == (6, 1)
    assert "version    1; 0 rows deleted" in run("info", data, "--version", 1)
    assert "pack DATA OUT --version 3" in run("export", data, "--to", "wids", status=1)
    run("verify", data, "--version", 3)
    (cells,) = data.glob(".ultar/overlays/*.cells")
    cells.write_bytes(cells.read_bytes().upper())
    assert cells.name in run("verify", data, status=1)
    cells.unlink()
    with pytest.raises(ultar.VersionError, match=cells.name):
        ultar.Dataset(data)


def test_a_store_has_the_same_versions(data, tmp_path):
    store = tmp_path / "store"
    run("push", data, store)
    shard = data / "0000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"row 2", b"ROW 2"))
    run("commit", data)
    run("push", data, store)
    assert log(store) == log(data)
    assert texts(ultar.Dataset(store, version=3)) == EDITED
    assert (ultar.Dataset(store).version, ultar.Dataset(store)[1]["txt"]) == (4, b"ROW 2")
    assert diff(store, 1, 4)["keys"]["changed"] == ["000002", "000006"]
    assert len(run("ls", store).splitlines()) == 6
    assert "is a store" in run("delete", store, "000000", status=1)


def test_a_copy_of_a_sample_has_its_edits(data):
    write_tar(data / "copy.tar", numbered_members(reversed(range(8))))
    for step in range(3):
        rows = [(int(x["__key__"]), x["txt"]) for x in ultar.Dataset(data)]
        assert sorted(rows) == sorted([*EDITED.items()] * (2 if step < 2 else 1))
        run("commit", data)
        assert texts(ultar.Dataset(data / "copy.tar")) == EDITED
        for shard in data.glob("0*.tar") if step else ():
            shard.unlink()


def in_doubt(data, said):
    with pytest.raises(ultar.VersionError, match=said):
        ultar.Dataset(data)
    count = len(log(data))
    assert "commit --force" in run("commit", data, status=1)
    assert len(log(data)) == count
    run("commit", data, "--force")


@pytest.mark.parametrize(("key", "shard"), [("000001", "0000.tar"), ("000006", "0001.tar")])
def test_an_edited_key_that_outlives_its_shard_is_an_error(data, key, shard):
    write_tar(data / "recoded.tar", [(f"{key}.txt", b"ROW")])
    run("commit", data)
    (data / shard).unlink()
    in_doubt(data, f"may be a copy: '{key}'")
    run("delete", data, key)
    assert int(key) not in numbers(ultar.Dataset(data))


def test_an_overlay_with_two_rows_is_an_error(data):
    (data / "0001.tar").unlink()
    write_tar(data / "a.tar", numbered_members([4, 5, 6]))
    write_tar(data / "b.tar", numbered_members([6, 7]))
    in_doubt(data, "overlay cannot be applied, as several rows now have its key: '000006'")
    assert "--force" in run("revert", data, 3, status=1)
    run("revert", data, 3, "--force")
    run("delete", data, "000006", "--shard", "b.tar")
    overlay(data, "key,txt\n000006,fixed\n")
    assert texts(ultar.Dataset(data)) == EDITED


def test_an_overlay_whose_key_has_changed_is_an_error(data):
    (data / "0001.tar").unlink()
    write_tar(data / "renamed.tar", [("6.txt", b"row 6")])
    in_doubt(data, "its sample is not found: '000006'")
    assert numbers(ultar.Dataset(data)) == [0, 2, 3, 6]


def test_a_deletion_from_one_shard_whose_key_has_moved_is_an_error(data):
    run("delete", data, "000002", "--shard", "0000.tar")
    (data / "0000.tar").unlink()
    write_tar(data / "moved.tar", numbered_members([2, 3]))
    in_doubt(data, "deleted sample has left its shard.*'000002'")


@pytest.mark.parametrize("key", ["000002", "000009"])
def test_a_key_in_a_shard_that_is_not_committed_is_not_passed_over(data, key):
    write_tar(data / "new.tar", [(f"{key}.txt", b"new")])
    assert "not committed" in run("delete", data, key, "--missing-ok", status=1)
    assert "not committed" in overlay(data, f"key,txt\n{key},fixed\n", status=1)
    assert len(log(data)) == 3


def test_a_null_in_a_table_leaves_the_field_as_it_is(data, tmp_path):
    (tmp_path / "fix.jsonl").write_text('{"key":"000000","txt":""}\n{"key":"000002","txt":null}\n')
    run("commit", data, "--overlay", tmp_path / "fix.jsonl")
    assert texts(ultar.Dataset(data)) == EDITED | {0: b""}
    assert "000002\ttxt:5 json:8" in run("ls", data)


def test_a_blank_cell_of_an_overlay_leaves_its_field_as_it_is(data):
    overlay(data, "key,txt,json\n000000,,{}\n000002,better, \n")
    rows = [(row["txt"], row["json"]) for row in ultar.Dataset(data)[:2]]
    assert rows == [(b"row 0", b"{}"), (b"better", b'{"n": 2}')]


@pytest.mark.parametrize("column", ["txtt", "text", "jsno"])
def test_a_misspelt_column_of_an_overlay_is_refused(data, column):
    assert "--force" in overlay(data, f"key,{column}\n000000,better\n", status=1)
    overlay(data, f"key,{column}\n000000,better\n", "--force")
    assert ultar.Dataset(data)[0][column] == b"better"


def test_an_overlay_names_a_column_that_its_rows_lack(data, tmp_path):
    (tmp_path / "fix.csv").write_text("key,caption\n000000,better\n")
    _, said = start("commit", data, "--overlay", tmp_path / "fix.csv").communicate()
    assert "adds 'caption'" in said and "'json', 'txt'" in said


def test_a_shard_is_chosen_by_its_number_as_for_cat(tmp_path):
    for name in ("a.tar", "b.tar"):
        write_tar(tmp_path / name, [("1.txt", name.encode())])
    run("delete", tmp_path, "1", "--shard", 0)
    assert texts(ultar.Dataset(tmp_path)) == {1: b"b.tar"}
