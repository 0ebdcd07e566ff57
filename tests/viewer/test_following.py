"""The viewer while its data changes, or its server hangs."""

import html
import json
import re
import threading

import pytest
from viewer_support import REMOTE_KINDS, served, viewing

import ultar_dataloader as ultar
from storage.remote_support import FileServer, Proxy, forget_clouds, is_payload
from support import write_tar
from ultar_dataloader.cli import main


def run(command, folder, *words):
    assert main([command, str(folder), *map(str, words)]) == 0


@pytest.fixture
def folder(tmp_path):
    """The key `twin` is in both shards, whose own names are the same too."""
    for part, keys in [("train", ["a", "twin", "tab\tbed"]), ("val", ["b", "twin", "c"])]:
        write_tar(
            tmp_path / f"data/{part}/0.tar", {f"{x}.txt": f"{part} {x}".encode() for x in keys}
        )
    run("commit", tmp_path / "data")
    return tmp_path / "data"


def test_links_and_ticks_keep_their_samples_through_a_deletion_and_a_purge(folder, tmp_path):
    with viewing(folder) as viewer:
        ticks, link = viewer.get("/").ticks, viewer.get("/sample", row=4).headers["location"]
        assert viewer.get("/sample", key="twin").rows == [1, 4]
        (listed := tmp_path / "keys.txt").write_bytes(viewer.post("/keys", ticks[:3]).body)
        assert listed.read_text() == "a\ntwin\ttrain/0.tar\ntab\tbed\ttrain/0.tar\n"
        run("delete", folder, "--keys-from", listed)
        assert viewer.post("/keys", ticks[:4]).text == "b\n"
        assert viewer.post("/gone", ticks).text.split("\n") == ticks[:3]
        assert "Version 2 deleted" in viewer.get(link.replace("val", "train")).text
        assert viewer.get("/", version=1).rows == [*range(6)]
        run("purge", folder)
        assert "val twin" in viewer.get(link).text
        assert viewer.get(link.replace("/sample", "/payload")).body == b"val twin"
        assert viewer.get("/").keys == viewer.get("/", version=1).keys == ["b", "twin", "c"]
        assert viewer.get("/", start=5).rows == [0, 1, 2]
        assert "Version 3 purged" in viewer.get("/sample", key="a").text
        write_tar(folder / "val/1.tar", {"d.txt": b"new"})
        assert viewer.get("/").keys[-1] == "d"


def test_a_list_of_one_key_in_two_shards_deletes_both(folder, tmp_path):
    (listed := tmp_path / "keys.txt").write_text("twin\tval/0.tar\ntwin\ttrain/0.tar\ntab\tbed\n")
    run("delete", folder, "--keys-from", listed)
    assert list(ultar.Dataset(folder).metadata("__key__")) == ["a", "b", "c"]


@pytest.mark.full
@pytest.mark.parametrize("kind", REMOTE_KINDS)
def test_history_and_batch_follow_data_that_lies_elsewhere(folder, tmp_path, monkeypatch, kind):
    with served(kind, folder, tmp_path, monkeypatch) as place, viewing(*place.words) as viewer:
        with ultar.Dataset(place.url, **place.options).stream(batch_size=2) as stream:
            next(stream)
            state = json.dumps(stream.state_dict())
        link = viewer.get("/sample", row=4).headers["location"]
        assert link == "/sample?key=twin&shard=val%2F0.tar&row=4"
        (table := tmp_path / "fix.csv").write_text("key,txt\nb,mended\n")
        run("delete", folder, "a")
        run("commit", folder, "--overlay", table)
        place.publish()
        assert "a" not in viewer.get("/").keys and "val twin" in viewer.get(link).text
        before = viewer.get("/sample", key="a").link("See it at version 1")
        assert "train a" in viewer.follow(before).text
        assert viewer.get("/batch", state=state, step=-1).keys == ["a", "twin"]
        run("revert", folder, 1)
        place.publish()
        corrected, reverted = (viewer.get("/history", change=n).text for n in (3, 4))
    assert re.findall("<td>(.*?)</td>", corrected) == ["val b", "mended"]
    assert re.findall("<td>(.*?)</td>", reverted) == ["mended", "val b"]
    assert "Brought back: 1" in reverted and "Corrections undone: 1" in reverted


@pytest.mark.full
def test_a_page_says_that_its_server_hangs_and_ctrl_c_still_ends_the_viewer(folder, monkeypatch):
    forget_clouds(monkeypatch)
    over = threading.Event()
    with FileServer(folder) as server, Proxy(server.url) as proxy:
        try:
            with viewing(f"{proxy.url}/val/0.tar", folder) as viewer:
                proxy.rule = lambda x: over.wait(60) and None if is_payload(x) else None
                answer = viewer.get("/")
                assert answer.status == 504 and "within 8 seconds" in html.unescape(answer.text)
                assert viewer.get("/", data=1).rows == [*range(6)]
        finally:
            over.set()
