"""Versions of a dataset in a bucket, and on a web server."""

import pytest
from remote_support import Status

import ultar_dataloader as ultar
from support import numbered_members, numbers_of, run_index, write_numbered, write_tar
from ultar_dataloader.cli import main
from ultar_dataloader.shards.markers import SIGN
from ultar_dataloader.storage.remote.objects import Objects
from ultar_dataloader.versions.history import History


@pytest.fixture
def data(tmp_path):
    write_numbered(tmp_path / "data/train", [3, 3])
    run_index(tmp_path / "data")
    return tmp_path / "data"


def run(s3, command, *words):
    options = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
    assert main([command, s3.url + "data", *map(str, words), *options]) == 0


def dataset(s3, path="data", **arguments):
    return ultar.Dataset(s3.url + path, storage_options=s3.options, **arguments)


def test_commits_and_fixes_read_no_media(s3, data, tmp_path, capsys):
    s3.upload(data, "data/")
    (tmp_path / "fix.csv").write_text("key,cls\n000004,7\n")
    run(s3, "commit", "-m", "first")
    run(s3, "delete", "000001")
    run(s3, "commit", "--overlay", tmp_path / "fix.csv")
    run(s3, "commit")
    run(s3, "diff", 1, 4)
    assert "removed\tkey\t000001\nchanged\tkey\t000004\n" in capsys.readouterr().out
    assert not [x for x in s3.proxy.log if x.path.endswith(".tar") and x.method == "GET"]
    assert (dataset(s3).version, dataset(s3)[3]["cls"]) == (4, b"7")
    assert len(dataset(s3, version=1)) == 6
    for path in ["data/", "", "data/train/", "data/train/000{0..1}.tar", "data/train/*.tar"]:
        assert numbers_of(dataset(s3, path)) == [0, 2, 3, 4, 5], path


def test_a_replaced_object_is_noticed_by_its_etag(s3, data, capsys):
    s3.upload(data, "data/")
    run(s3, "commit")
    run(s3, "delete", "000004")
    s3.put("data/train/0001.tar", write_tar(data / "x", numbered_members([4, 9, 3])).read_bytes())
    with pytest.raises(ultar.VersionError, match=r"0001\.tar' has changed.*pull"):
        dataset(s3, version=1)
    run(s3, "commit")
    assert numbers_of(dataset(s3, version=3)) == [0, 1, 2, 9, 3]
    run(s3, "diff", 2, 3)
    assert "added\tkey\t000009\nremoved\tkey\t000005\n" in capsys.readouterr().out


@pytest.mark.parametrize("rival", ["another commit", "its own first attempt"])
def test_a_commit_that_finds_its_number_taken(s3, data, rival, monkeypatch):
    s3.upload(data, "data/")
    run(s3, "commit")
    if rival == "another commit":
        run(s3, "delete", "000000")
        winner = s3.get("data/.ultar/versions/00000002")
        for name in (".ultar/versions/00000002", *(x + SIGN.decode() for x in ("", "train/"))):
            s3.delete(f"data/{name}")

    put = Objects.put

    def late_put(objects, url, content, errand, **options):
        if url.endswith("00000002"):
            s3.put(url.removeprefix(s3.url), winner if rival == "another commit" else content)
        return put(objects, url, content, errand, **options)

    monkeypatch.setattr(Objects, "put", late_put)
    run(s3, "delete", "000001")
    expected = (3, 4) if rival == "another commit" else (2, 5)
    assert (dataset(s3).version, len(dataset(s3))) == expected


def test_a_plain_bucket_costs_no_request_for_versions(s3, data):
    s3.upload(data, "data/")
    assert dataset(s3).version is None
    assert not [x for x in s3.proxy.log if ".ultar" in x.path + x.query or ".store" in x.path]


def test_a_web_server_shows_the_versions_of_its_folder(http, data):
    for words in (["commit"], ["delete", "000001"], ["delete", "000002"]):
        assert main([words[0], str(data), *words[1:]]) == 0
    http.upload(data)
    assert numbers_of(ultar.Dataset(http.url)) == [0, 3, 4, 5]
    assert len(ultar.Dataset(http.url, version=2)) == 5


@pytest.mark.parametrize("status", [400, 401, 403])
def test_a_history_that_cannot_be_looked_into_is_named(http, data, status):
    assert main(["delete", str(data), "000001"]) == 0
    http.upload(data)
    http.proxy.rule = lambda exchange: Status(status) if "/.ultar/" in exchange.path else None
    with pytest.raises(ultar.VersionError, match=r"\.ultar/versions.*hidden"):
        ultar.Dataset(http.url + "train/000{0..1}.tar")


def test_deletions_hold_for_shards_in_many_folders(http, data):
    assert main(["delete", str(data), "000001"]) == 0
    for number in range(12):
        http.upload(data, f"sets/{number}/")
    urls = [f"{http.url}sets/{number}/train/0000.tar" for number in range(12)]
    assert numbers_of(ultar.Dataset(urls)) == [0, 2] * 12


def test_a_web_page_in_place_of_a_record_means_no_versions(http, data):
    http.upload(data)
    answer = Status(200, body=b"<html>" * 9)
    http.proxy.rule = lambda exchange: answer if "/.ultar/" in exchange.path else None
    assert len(ultar.Dataset(http.url + "train/000{0..1}.tar")) == 6


def test_a_bucket_is_purged_and_tagged(s3, data):
    s3.upload(data, "data/")
    run(s3, "commit")
    run(s3, "tag", "first")
    run(s3, "delete", "000001")
    run(s3, "purge")
    assert not [name for name in s3.names() if b"row 1" in s3.get(name)]
    assert numbers_of(dataset(s3)) == numbers_of(dataset(s3, version="first")) == [0, 2, 3, 4, 5]
    assert dataset(s3).version == 3


def test_no_deletion_is_lost_without_conditional_writes(s3, data, tmp_path, monkeypatch, capsys):
    def delete(key):
        options = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
        return main(["delete", s3.url, key, *options])

    def overtaken(*arguments):
        monkeypatch.setattr(History, "append", append)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "of-another-machine"))
        assert delete("000004") == 1
        append(*arguments)

    put, append = Objects.put, History.append
    monkeypatch.setattr(Objects, "put", lambda *arguments, is_new=False: put(*arguments))
    monkeypatch.setattr(History, "append", overtaken)
    s3.upload(data)
    assert delete("000001") == delete("000004") == 0
    assert "another run is changing" in capsys.readouterr().err
    assert numbers_of(ultar.Dataset(s3.url, storage_options=s3.options)) == [0, 2, 3, 5]


def test_an_upload_that_leaves_out_the_history_is_an_error_until_that_follows(s3, data):
    assert main(["delete", str(data), "000001"]) == 0
    s3.upload(data, "data/")
    for name in (x for x in s3.names() if "/." in x):
        s3.delete(name)
    paths = ["data/", "data/train/", "data/train/0000.tar"]
    for path in paths:
        with pytest.raises(ultar.VersionError, match=r"\.ultar/versions/00000001"):
            dataset(s3, path)
    s3.upload(data, "data/")
    assert [numbers_of(dataset(s3, path))[:2] for path in paths] == [[0, 2]] * 3
