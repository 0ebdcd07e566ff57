"""`commit`, `log`, `diff` and the records."""

import os
import shutil
import subprocess
import sys

import pytest

import ultar_dataloader as ultar
from support import REPOSITORY, numbered_members, run_index, write_numbered, write_tar
from ultar_dataloader.versions import folder as folders
from ultar_dataloader.versions import record
from versions_support import diff, log, numbers, overlay, run, start


@pytest.fixture
def data(tmp_path):
    folder = write_numbered(tmp_path / "data", [4, 4])
    (folder / "README").write_text("hello")
    run("commit", folder, "-m", "first")
    return folder


@pytest.fixture
def hashed(monkeypatch):
    names, original = [], folders.sha256_of

    def noting(file):
        names.extend([os.path.basename(file.name).decode()] if hasattr(file, "name") else [])
        return original(file)

    monkeypatch.setattr(folders, "sha256_of", noting)
    return names


def test_a_commit_hashes_and_records_only_the_change(data, hashed):
    write_tar(data / "more/0002.tar", numbered_members([8, 9]))
    run_index(data, "--keys")
    (data / ".git").mkdir()
    (data / ".git/HEAD").touch()
    assert "1 file added" in run("commit", data, "-m", "second")
    assert hashed == ["0002.tar"]
    assert b"0000.tar" not in (data / ".ultar/versions/00000002").read_bytes()
    first, second = log(data)
    assert (second["number"], second["parent"], second["message"]) == (2, first["id"], "second")
    assert numbers(ultar.Dataset(data, version=1)) == list(range(8))
    assert ultar.Dataset(data, version=1).get("000005")["txt"] == b"row 5"
    assert diff(data, 1, 2)["files"]["added"] == ["more/0002.tar"]
    assert diff(data, 2, 1)["keys"] == {"added": [], "removed": ["000008", "000009"], "changed": []}


def test_the_id_depends_on_content_alone(data, tmp_path):
    other = write_numbered(tmp_path / "other", [4, 4])
    (other / "README").write_text("hello")
    run("commit", other, "-m", "another message")
    for folder in (data, other):
        run("commit", folder, "--overlay", write_tar(tmp_path / "fix.tar", [("000001.txt", b"x")]))
        run("revert", folder, 1)
    ids = [version["id"] for version in log(data)]
    assert ids == [version["id"] for version in log(other)]
    assert ids[0] == ids[2] != ids[1]


def test_the_folder_as_it_stands_has_a_version_only_while_it_is_one(data):
    assert ultar.Dataset(data).version == 1
    write_tar(data / "0002.tar", numbered_members([8]))
    (data / "0003.tar").write_bytes(b"half written" * 100)
    assert len(ultar.Dataset(data, version=1)) == 8
    assert "0003.tar" in run("commit", data, status=1)
    (data / "0003.tar").unlink()
    assert (ultar.Dataset(data).version, len(ultar.Dataset(data))) == (None, 9)


def test_commits_at_once_lose_nothing(data):
    processes = [start("delete", data, f"{n:06d}") for n in range(4)]
    processes.append(start("commit", data, "-m", "plain"))
    assert [(x.communicate()[1], x.returncode) for x in processes] == [("", 0)] * 5
    assert len(log(data)) == 6
    assert numbers(ultar.Dataset(data)) == [4, 5, 6, 7]


@pytest.mark.parametrize("change", ["payload", "rewrite", "remove"])
def test_a_version_whose_shard_has_changed_points_to_pull(data, change):
    shard = data / "0001.tar"
    if change == "payload":
        shard.write_bytes(shard.read_bytes().replace(b"row 5", b"ROW 5"))
    elif change == "rewrite":
        write_tar(shard, numbered_members(range(4, 30)))
    else:
        shard.unlink()
    with pytest.raises(ultar.VersionError, match=r"0001\.tar.* since version 1.*pull"):
        ultar.Dataset(data, version=1)
    report = run("verify", data, "--version", 1, status=1)
    assert "since version 1" in report
    assert "by their indexes; 1 version problem\n" in report


def test_a_copy_is_hashed_once(data, tmp_path, hashed):
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copy)
    run("delete", copy, "000001")
    assert not hashed
    assert [len(ultar.Dataset(copy, version=n)) for n in (1, 2)] == [8, 7]
    assert sorted(hashed) == ["0000.tar", "0001.tar"]


def test_a_version_opens_when_its_shard_is_put_back(data):
    before = (data / "0001.tar").read_bytes()
    write_tar(data / "0001.tar", numbered_members(range(4, 30)))
    run("commit", data)
    (data / "0001.tar").write_bytes(before)
    assert numbers(ultar.Dataset(data, version=1)) == list(range(8))


def test_a_commit_keeps_the_meta_rules_of_a_rewritten_shard(data):
    run_index(data, "--meta-rule", ".json:.n")
    write_tar(data / "0001.tar", numbered_members(range(4, 30)))
    run("commit", data)
    assert ultar.Dataset(data).metadata(".n").tolist() == list(range(30))
    overlay(data, 'key,json\n000001,"{""n"": 50}"\n')
    assert ultar.Dataset(data).metadata(".n").tolist() == [0, 50, *range(2, 30)]


def test_diff_knows_the_keys_of_a_shard_that_was_rewritten(data):
    write_tar(data / "0001.tar", [*numbered_members([4, 5, 9]), ("000006.txt", b"longer text")])
    (data / "README").unlink()
    run("commit", data)
    found = diff(data, 1, 2)
    assert found["files"] == {"added": [], "removed": ["README"], "changed": ["0001.tar"]}
    assert found["keys"] == {"added": ["000009"], "removed": ["000007"], "changed": ["000006"]}
    assert "2 of the keys" in found["unknown"][0]
    assert "removed\tkey\t000007\n" in run("diff", data, 1, 2)
    shutil.rmtree(data / ".ultar/indexes")
    found = diff(data, 1, 2)
    assert not any(found["keys"].values())
    assert "'0001.tar' in version 1 cannot be known" in found["unknown"][0]


def test_a_folder_without_shards_has_versions(tmp_path):
    for text in ("a", "bb"):
        (tmp_path / "table.csv").write_text(text)
        run("commit", tmp_path)
    assert diff(tmp_path, 1, 2)["files"]["changed"] == ["table.csv"]
    with pytest.raises(ultar.VersionError, match="no shards"):
        ultar.Dataset(tmp_path, version=1)


def test_indexes_may_lie_elsewhere(tmp_path):
    data, indexes = write_numbered(tmp_path / "data", [2, 2]), tmp_path / "indexes"
    run("commit", data, "--index-dir", indexes)
    run("delete", data, "000002", "--index-dir", indexes)
    assert numbers(ultar.Dataset(data, version=2, index_dir=indexes)) == [0, 1, 3]
    assert not list(data.glob("0*.utix"))


def _with_name(name):
    def change(content):
        body = record.unseal("version", content, dict, "")
        return record.seal("version", body | {"files": {name: body["files"]["README"]}})

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.replace(b"first", b"First"), "checksum"),
        (lambda content: content.replace(b"ultar-version 2", b"ultar-version 3"), "upgrade"),
        (lambda content: b"", "does not start"),
        (_with_name("../outside"), "malformed"),
        (_with_name("/outside"), "malformed"),
        (_with_name("other"), "another history"),
    ],
)
def test_a_damaged_record_is_refused(data, change, message):
    path = data / ".ultar/versions/00000001"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ultar.VersionError, match=f"00000001.*{message}"):
        ultar.Dataset(data)


def test_wrong_requests_are_explained(data, tmp_path):
    with pytest.raises(ultar.VersionError, match="no version 2; the latest is 1"):
        ultar.Dataset(data, version=2)
    with pytest.raises(ultar.VersionError, match="not one folder"):
        ultar.Dataset(data / "0000.tar", version=1)
    assert "no version 5" in run("revert", data, 5, status=1)
    assert "no versions" in run("log", tmp_path, status=1)
    assert "not one folder" in run("commit", tmp_path / "absent", status=1)


def test_the_golden_history_is_read(tmp_path):
    data = write_numbered(tmp_path / "data", [2, 2])
    shutil.copytree(REPOSITORY / "tests/versions/golden", data / ".ultar")
    assert numbers(ultar.Dataset(data, version=2)) == [0, 2, 3]
    assert [x.get("cls") for x in ultar.Dataset(data, version=3)] == [None, b"7", None]


def test_a_plain_folder_imports_nothing_for_versions(tmp_path):
    code = "import sys, ultar_dataloader as u, ultar_dataloader.cli; u.Dataset(sys.argv[1])[0]\n"
    code += "assert not {'numpy', 'ultar_dataloader.versions'} & set(sys.modules)"
    assert not subprocess.call([sys.executable, "-c", code, write_numbered(tmp_path, [2])])


def test_the_golden_record_of_format_2_is_read_and_knows_the_payloads(tmp_path):
    data = write_numbered(tmp_path / "data", [2])
    shutil.copytree(REPOSITORY / "tests/versions/golden-2", data / ".ultar")
    assert ultar.Dataset(data).version == 1
    shard = data / "0000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"row 1", b"ROW 1"))
    run_index(data)
    assert ultar.Dataset(data).version is None
