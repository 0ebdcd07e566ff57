"""Where there are no locks and no hard links, no writer undoes another."""

import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import ultar_dataloader as ultar
from support import write_numbered
from ultar_dataloader.util import atomic
from ultar_dataloader.versions import excision
from versions_support import run


def failing(number):
    def call(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return call


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    monkeypatch.setattr(atomic, "_CLAIM_SECONDS", 0.05)
    run("commit", folder := write_numbered(tmp_path / "data", [3, 3]))
    return folder


def meanwhile(monkeypatch, owner, name, rival):
    """Have `rival` run once, just before the first call of that function."""
    real, results = getattr(owner, name), []

    def overtaken(*arguments, **options):
        monkeypatch.setattr(owner, name, real)
        results.append(rival())
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, overtaken)
    return results


def test_of_many_writers_of_one_name_one_succeeds(data, monkeypatch):
    def create(place):
        number, writer = divmod(place, 4)
        try:
            atomic.create_atomically(str(data / str(number)), b"%d" % writer)
        except FileExistsError:
            return None
        return number, writer

    monkeypatch.setattr(atomic, "_CLAIM_SECONDS", 60)
    with ThreadPoolExecutor(4) as pool:
        winners = [x for x in pool.map(create, range(80)) if x]
    assert winners == [(n, int((data / str(n)).read_bytes())) for n in range(20)]
    assert not list(data.glob(".ultar-*"))


@pytest.mark.parametrize(
    ("first", "second"),
    [(["delete", "000001"], ["delete", "000004"]), (["tag", "paper"], ["tag", "paper"])],
)
def test_the_second_of_two_writers_is_refused_and_can_try_again(data, monkeypatch, first, second):
    words = [second[0], data, second[1]]
    said = meanwhile(monkeypatch, os, "rename", lambda: run(*words, status=1))
    run(first[0], data, first[1])
    assert "another writer" in said[0] and ".claim" in said[0]
    run(*words)
    assert len(ultar.Dataset(data)) == (4 if first[0] == "delete" else 6)


@pytest.mark.parametrize("rival", ["purge", "pull"])
def test_nothing_replaces_shards_beside_a_purge(data, tmp_path, monkeypatch, rival):
    run("delete", data, "000001")
    run("push", data, tmp_path / "store")
    words = [rival, *[tmp_path / "store"] * (rival == "pull"), data]
    said = meanwhile(monkeypatch, excision, "write_without", lambda: run(*words, status=1))
    run("purge", data)
    assert "another run is changing this folder" in said[0]
    assert len(ultar.Dataset(data, version=0)) == 5
    assert not list(data.glob(".ultar/claims/*"))


def test_a_lock_clears_the_claim_of_this_host_alone(tmp_path, monkeypatch):
    def stop(*arguments, **options):
        left.update((x, x.read_bytes()) for x in data.glob(".ultar/claims/*"))
        raise KeyboardInterrupt

    left, data = {}, write_numbered(tmp_path / "data", [3])
    run("delete", data, "000001")
    with monkeypatch.context() as patch:
        patch.setattr(excision, "write_without", stop)
        run("purge", data, status=130)
    ((claim, content),) = left.items()
    claim.with_name("other-host.lock").write_bytes(content)
    assert "other-host.lock" in run("purge", data, status=1)
    claim.with_name("other-host.lock").rename(claim)
    run("purge", data)
    assert not claim.exists()
