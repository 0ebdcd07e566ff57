"""A history that is out of reach is an error, and shards without one open in silence."""

import shutil
import subprocess
from pathlib import Path

import pytest

import ultar_dataloader as ultar
from storage.remote_support import FileServer, Proxy, Status
from support import REPOSITORY, write_numbered
from ultar_dataloader.versions.history import History
from versions_support import numbers, run

SIGN = "ultar.history.tar.utix"
GOLDEN = Path(__file__).parent / "golden"
LEFT = [0, 2, 3, 4, 5]


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Version 2 deletes row 1."""
    monkeypatch.chdir(tmp_path)
    write_numbered(tmp_path / "data", [3, 3])
    run("commit", "data")
    run("delete", "data", "000001")
    return tmp_path / "data"


@pytest.fixture
def web(tmp_path):
    with FileServer(tmp_path) as server, Proxy(server.url) as proxy:
        yield proxy


def shell(command):
    subprocess.run(command, shell=True, check=True)


def refused(*arguments, **options):
    with pytest.raises(ultar.VersionError, match=r"\.ultar/versions") as error:
        ultar.Dataset(*arguments, **options)
    return str(error.value)


@pytest.mark.parametrize("status", [400, 403, 404])
@pytest.mark.parametrize("name", ["data/", "data/0000.tar", "data/000{0..1}.tar"])
def test_a_server_that_hides_dot_files_is_an_error(data, web, status, name):
    web.rule = lambda x: Status(status) if "/." in x.path else None
    assert "version=0" in refused(f"{web.url}/{name}")
    assert 1 in numbers(ultar.Dataset(f"{web.url}/{name}", version=0))


def test_a_script_is_refused_there_too(data, web):
    script = REPOSITORY / "examples/lua/read_shard.lua"
    loader = ultar.DataLoader.from_file(script, {"tar_path": f"{web.url}/data/0000.tar"})
    with pytest.raises(ultar.VersionError, match="deleted or corrected samples"):
        list(loader)
    web.rule = lambda x: Status(404) if "/." in x.path else None
    with pytest.raises(ultar.VersionError, match="missing, hidden"):
        list(loader)


def test_an_outage_is_not_taken_for_the_absence_of_a_history(data, web):
    web.rule = lambda x: None if "/0000" in x.path and ".tar" in x.path else Status(500)
    with pytest.raises(ultar.UnavailableError, match="500"):
        ultar.Dataset(f"{web.url}/data/0000.tar", storage_options={"max_retries": 0})


def test_it_is_so_with_indexes_of_the_readers_own(data, web):
    web.rule = lambda x: Status(404) if "/." in x.path else None
    refused(f"{web.url}/data/0000.tar", index_dir="elsewhere")


@pytest.mark.parametrize(
    "url", ["http://me:pw@{}/data/0000.tar", "http://{}/data/0000.tar?token=a"]
)
def test_the_history_is_looked_for_with_the_login_of_the_shard(data, web, url):
    web.rule = lambda x: None if x.query or "authorization" in x.headers else Status(401)
    assert numbers(ultar.Dataset(url.format(web.url.removeprefix("http://")))) == [0, 2]


@pytest.mark.parametrize("status", [400, 403])
def test_a_server_that_refuses_the_absent_gives_what_it_has(data, web, status):
    ultar.index(write_numbered(data.parent / "plain", [3]))
    web.rule = lambda x: None if Path(x.path[1:]).is_file() else Status(status)
    assert numbers(ultar.Dataset(f"{web.url}/plain/")) == [0, 1, 2]
    if status == 403:
        assert numbers(ultar.Dataset(f"{web.url}/data/")) == LEFT


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("hidden", [2, 3])
@pytest.mark.parametrize("name", ["data/", "store"])
def test_a_hidden_version_is_not_taken_for_the_end(data, web, name, hidden, status):
    run("delete", data, "000002")
    run("push", data, "store")
    record = f"versions/{hidden:08d}"
    web.rule = lambda x: (
        None if Path(x.path[1:]).is_file() and not x.path.endswith(record) else Status(status)
    )
    with pytest.raises(ultar.VersionError, match=record):
        ultar.Dataset(f"{web.url}/{name}")
    if name == "store":
        assert record in run("pull", f"{web.url}/store", "copy", "--version", 1, status=1)


@pytest.mark.parametrize("copy", ["cp data/*", "cp data/*.tar*", "cp data/*.tar data/*.utix"])
def test_a_copy_without_the_history_is_an_error_until_its_sign_is_removed(data, copy):
    shell(f"mkdir copy && {copy} copy")
    for paths in ("copy", "copy/*", "copy/0000.tar"):
        assert f"remove each {SIGN}" in refused(paths)
    for words in (["commit"], ["delete", "000000"], ["ls"], ["info"], ["verify"], ["pack", "out"]):
        assert ".ultar/versions/00000002" in run(words[0], "copy", *words[1:], status=1)
    Path("copy", SIGN).unlink()
    assert len(ultar.Dataset("copy")) == 6


def test_a_copy_with_the_history_and_a_folder_of_links_are_read(data):
    shell(f"cp -r data copy && mkdir links && cp -s {data}/* links")
    assert numbers(ultar.Dataset("copy")) == numbers(ultar.Dataset("links")) == LEFT


def test_a_history_that_is_behind_or_another_is_an_error(data):
    shell("cp -r data mirror")
    run("delete", data, "000002")
    shell("cp data/* mirror")
    assert "00000003" in refused("mirror")
    assert "00000003" in run("push", "mirror", "store", status=1)
    assert "00000003" in run("purge", "mirror", status=1)
    Path("mirror", SIGN).unlink()
    run("delete", "mirror", "000003")
    shell("cp data/* mirror")
    refused("mirror")


@pytest.mark.parametrize("name", [".ultar", ".ultar/versions"])
def test_a_broken_link_is_an_error_even_without_a_sign(data, name):
    (data / SIGN).unlink()
    shutil.rmtree(data / name)
    (data / name).symlink_to("/not/mounted")
    assert "leads nowhere" in refused(data)


def test_only_the_subfolders_with_edits_need_the_history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data/train/a", "data/val", "shared"):
        write_numbered(tmp_path / name, [3])
    Path("data/linked").symlink_to("../shared")
    for shard in ("train/a/0000.tar", "linked/0000.tar"):
        run("delete", "data", "000001", "--shard", shard)
    shell("cp -r data/train/a data/val .")
    refused("a")
    assert len(ultar.Dataset("val")) == len(ultar.Dataset("shared")) == 3


def test_histories_in_histories_share_a_sign(data):
    run("delete", ".", "000002")
    run("delete", data, "000003")
    assert numbers(ultar.Dataset(data)) == [0, 4, 5]
    shutil.rmtree(".ultar")
    Path(SIGN).unlink()
    assert "00000001" in refused(data)


@pytest.mark.parametrize("words", [["purge"], ["revert", 1]])
def test_shards_that_are_right_as_they_stand_have_no_sign(data, words):
    run(words[0], data, *words[1:])
    shell("mkdir copy && cp data/* copy")
    assert numbers(ultar.Dataset("copy")) == numbers(ultar.Dataset(data))


@pytest.mark.parametrize("words", [["commit"], ["delete", "000001", "--missing-ok"]])
def test_a_folder_without_a_sign_opens_and_gains_one(data, words):
    (data / SIGN).unlink()
    assert numbers(ultar.Dataset(data)) == LEFT
    run(words[0], data, *words[1:])
    assert (data / SIGN).exists()


def test_the_sign_has_the_golden_form(tmp_path):
    from ultar_dataloader.shards.markers import read_sign
    from ultar_dataloader.storage.location import LocalLocation
    from ultar_dataloader.versions import signs

    golden = LocalLocation(bytes(GOLDEN))
    signs.put(LocalLocation(bytes(tmp_path)), History(golden))
    kept = LocalLocation(bytes(GOLDEN.with_name("golden-sign")))
    assert (tmp_path / SIGN).read_bytes() == kept.read()
    (need,) = read_sign(kept)
    assert need.number == 3 and need.is_met_by(golden / "versions")


def test_a_damaged_or_newer_sign_is_an_error(data):
    whole = (data / SIGN).read_bytes()
    for content, said in [(b"", "damaged"), (whole[:-9], "damaged"), (b"ultar-history 2\n", "upg")]:
        (data / SIGN).write_bytes(content)
        with pytest.raises(ultar.VersionError, match=said):
            ultar.Dataset(data)


def test_the_slower_of_two_writers_leaves_the_sign_of_the_later_version(data, monkeypatch):
    from ultar_dataloader.versions import signs

    def overtaken(*arguments):
        monkeypatch.setattr(signs, "write_sign", write_sign)
        run("delete", data, "000003")
        write_sign(*arguments)

    write_sign = signs.write_sign
    monkeypatch.setattr(signs, "write_sign", overtaken)
    run("delete", data, "000002")
    assert [x[:8] for x in (data / SIGN).read_text().splitlines()[1:]] == ["00000004"]


def test_a_pull_brings_the_history_before_the_shards(data, monkeypatch):
    from ultar_dataloader.store.checkout import Checkout

    def interrupted(self, partial, name, mtime_ns, install=Checkout.install):
        if name == "0001.tar":
            raise KeyboardInterrupt
        install(self, partial, name, mtime_ns)

    run("push", data, "store")
    monkeypatch.setattr(Checkout, "install", interrupted)
    run("pull", "store", "copy", status=130)
    assert numbers(ultar.Dataset("copy")) == [0, 2]
    assert Path("copy", SIGN).read_bytes() == (data / SIGN).read_bytes()
