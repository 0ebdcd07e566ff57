"""The viewer's answers, as any client gets them."""

import gzip
import html
import io
import itertools
import json
import re
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from viewer_support import SVG, jpeg, sound, viewing

import ultar_dataloader as ultar
from storage.remote_support import FileServer
from support import write_numbered, write_tar
from ultar_dataloader.cli import main


def link(answer, label):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{label}', answer.text)[1])


def test_paging_gives_every_row_once(viewer):
    pages = [viewer.get("/")]
    while 'rel="next"' in pages[-1].text:
        pages.append(viewer.get(link(pages[-1], "Next")))
    assert [row for page in pages for row in page.rows] == [*range(125)]
    assert "mended" in pages[0].text and "000007" not in pages[0].text


def test_a_damaged_row_has_its_error_in_its_own_tile(viewer):
    (bad,) = re.findall(r'(?s)<li class="tile bad".*?</li>', viewer.get("/").text)
    assert 'data-row="4"' in bad and "checksum" in bad
    assert viewer.get("/payload", row=4, field=1).status == 422
    assert "the JPEG is cut" in viewer.get("/picture", row=123, field=0).text


@pytest.mark.parametrize(
    ("kind", "typed", "target"),
    [
        ("key", "000009", "/sample?row=8"),
        ("key", " 000009 ", "/sample?row=8"),
        ("key", "caf\udce9", "/sample?row=124"),
        ("row", " 12 ", "/sample?row=12"),
        ("shard", "b.tar", "/?start=59"),
        ("shard", "2", "/?start=120"),
    ],
)
def test_going_to_a_row_a_key_or_a_shard(viewer, kind, typed, target):
    assert viewer.get("/go", kind=kind, to=typed).headers["location"] == target


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("/go?to=000007", 404, "No row has the key"),
        ("/go?kind=row&to=1,000", 400, "from 0 to 124"),
        ("/go?kind=shard&to=../../etc/passwd", 404, "No one shard"),
        ("/?by=.height", 422, "no metadata"),
        ("/?by=.width&least=1,5", 400, "a number such as 0.5"),
        ("/?version=9", 422, "no version 9"),
        ("/?data=1", 400, "from 0 to 0"),
        ("/payload?row=0&field=3", 400, "from 0 to 2"),
        ("/static/../app.py", 404, "no such page"),
        ("/static/%2e%2e/app.py", 404, "no such page"),
        ("/batch?state={'format':1}", 400, "not JSON"),
        ('/batch?state={"format":"ultar-stream","seed":[]}', 400, "seed"),
        ("/batch?step=-1", 400, "does not tell that earlier step"),
        ("/?having=mp4", 200, "No row passes the filter"),
    ],
)
def test_what_cannot_be_shown_is_said_plainly(viewer, target, status, words):
    answer = viewer.get(target)
    assert answer.status == status and words in answer.text


def test_filters_and_random_draws(viewer):
    assert viewer.get("/", having=".WAV").rows == [121]
    assert viewer.get("/", by=".width", least=65, most=69.5).rows == [5, 6, 7, 8]
    url = viewer.get("/draw", by=".width", least=120).headers["location"]
    drawn = viewer.get(url).rows
    assert drawn == viewer.get(url).rows != sorted(drawn)
    assert len(set(drawn)) == 48 and set(drawn) < set(range(59, 120))


def test_a_samples_page_has_the_shard_and_offset_of_each_field(viewer, data):
    page = viewer.get("/sample", row=2).text
    places = re.findall(r"(\d+) bytes at offset ([\d,]+) of (\S+)", page)
    found = set()
    for size, offset, path in places:
        with open(path, "rb") as file:
            file.seek(int(offset.replace(",", "")))
            found.add(file.read(int(size)))
    assert found == {jpeg(2), b"mended", b'{"width": 62}'}


def test_pictures_are_made_small_and_keep_their_shape(viewer):
    small = Image.open(io.BytesIO(viewer.get("/picture", row=99, field=0, side=80).body))
    assert small.size == (80, 20)


@pytest.mark.parametrize(
    ("wanted", "part"),
    [("5-9", slice(5, 10)), ("1000000-", slice(1_000_000, None)), ("-7", slice(-7, None))],
)
def test_a_player_can_seek(viewer, wanted, part):
    answer = viewer.get("/payload", {"Range": f"bytes={wanted}"}, row=121, field=0)
    assert (answer.status, answer.headers["content-type"]) == (206, "audio/wav")
    assert answer.body == sound(90)[part]
    assert viewer.get("/payload", {"Range": "bytes=9999999-"}, row=121, field=0).status == 416


def test_svg_and_html_only_download(viewer):
    answer = viewer.get("/payload", row=120, field=1)
    assert (answer.body, answer.headers["content-type"]) == (SVG, "application/octet-stream")
    assert re.fullmatch(
        r"attachment; filename\*=UTF-8''[\w%.]+", answer.headers["content-disposition"]
    )
    assert "sandbox" in answer.headers["content-security-policy"]


def test_histograms_count_every_row_of_a_small_dataset(viewer):
    chart = viewer.get("/histograms").text.partition("<figcaption>.width")[2]
    assert sum(map(int, re.findall(r": (\d+) rows?</title>", chart))) == 120


def test_history_tells_what_a_version_deleted_or_corrected(viewer):
    assert ">raw<" in viewer.get("/history").text
    deletion, overlay = (viewer.get("/history", change=n) for n in (2, 3))
    assert "Deleted: 1" in deletion.text and "Corrected: 1" in overlay.text
    assert viewer.get(link(deletion, "000007")).headers["location"] == "/sample?version=1&row=7"
    assert "caption number 7." in viewer.get("/sample", version=1, row=7).text


def test_a_part_of_a_folder_shows_nothing_of_the_rest(data):
    with viewing(data / "b.tar") as viewer:
        assert viewer.get("/", version=1).status == 404
        assert "000007" not in viewer.get("/history", change=2).text


def test_nothing_is_answered_without_the_token(viewer):
    assert urlsplit(viewer.url).hostname == "127.0.0.1"
    stranger = viewer._replace(cookie="")
    for path in ("/", "/payload", "/picture", "/history", "/static/absent"):
        assert stranger.get(path, row=0).status == stranger.get(path, token="é").status == 403
    assert stranger.get("/keys", body=b"key=a").status == 403
    assert stranger.get("/", {"Cookie": viewer.cookie + "x"}).status == 403


def test_the_token_becomes_a_cookie_that_serves_under_any_name(viewer):
    answer = viewer._replace(cookie="").get("//evil.invalid", token=viewer.token, row=1)
    assert answer.headers["location"] == "/evil.invalid?row=1"
    assert viewer.get("/", {"Host": "node7:8731"}).rows


@pytest.mark.parametrize("kind", ["store", "url", "empty"])
def test_it_takes_what_a_dataset_takes(tmp_path, kind):
    data = write_numbered(tmp_path / "data", [3])
    write_tar(tmp_path / "empty.tar", [])
    assert main(["commit", str(data)]) == main(["push", str(data), str(tmp_path / "store")]) == 0
    with FileServer(data) as server:
        places = {"url": server.url.replace("//", "//me:hunter2@"), "empty": tmp_path / "empty.tar"}
        with viewing(places.get(kind, tmp_path / "store")) as viewer:
            pages = [viewer.get(x) for x in ("/", "/histograms", "/history")]
    assert [x.status for x in pages] == [200] * 3 and "hunter2" not in pages[0].text
    assert "has no rows" in pages[0].text if kind == "empty" else "row 2<" in pages[0].text
    assert ("Version 1" in pages[2].text) == (kind != "empty")


def keys_by_rank(answer):
    assert answer.status == 200, answer.text
    ranks = answer.text.split("<section data-rank")[1:]
    return [re.findall(r'class="key"[^>]*>([^<]*)<', x) for x in ranks]


@pytest.mark.parametrize("seed", [5, -5])
def test_the_batch_of_a_seed_and_a_step_and_of_an_older_versions_state(tmp_path, seed):
    data = write_numbered(tmp_path, [50, 50])
    assert main(["commit", str(data)]) == 0
    streams = [
        ultar.Dataset(data).stream(shuffle=True, seed=seed, rank=x, world_size=2, batch_size=3)
        for x in range(2)
    ]
    got = [[x["__key__"] for x in list(itertools.islice(each, 8))[-1]] for each in streams]
    with viewing(data) as viewer:
        page = viewer.get("/batch", seed=seed, step=7, world_size=2, batch_size=3)
        assert keys_by_rank(page) == got
    assert main(["delete", str(data), got[0][0]]) == 0
    with viewing(data) as viewer:
        state = json.dumps(streams[0].state_dict(), indent=1)
        assert keys_by_rank(viewer.get("/batch", state=state, step=-1, batch_size=3)) == got


def test_the_batch_of_a_planned_mix(tmp_path):
    folders = [write_numbered(tmp_path / x, [40], prefix=x) for x in "ab"]
    np.save(tmp_path / "lengths.npy", lengths := np.arange(80) % 5 + 1)
    datasets = dict(zip(("web", "code"), map(ultar.Dataset, folders), strict=True))
    plan = ultar.Bins(lengths, 9)
    streams = [ultar.mix(datasets, [3, 1], plan=plan, rank=x, world_size=2) for x in range(2)]
    for stream in streams:
        list(itertools.islice(stream, 4))
    state = json.dumps(streams[0].state_dict())
    got = [[x["__key__"] for x in next(stream)] for stream in streams]
    with viewing(*folders, "--lengths", tmp_path / "lengths.npy") as viewer:
        answer = viewer.get("/batch", state=state)
        assert keys_by_rank(answer) == got and "web, row" in answer.text
        form = {"weights": "3, 1", "plan": "bins", "capacity": 9, "world_size": 2}
        assert keys_by_rank(viewer.get("/batch", step=4, **form)) == got
    with viewing(folders[0]) as viewer:
        assert "--lengths" in viewer.get("/batch", state=state).text


def test_a_gzipped_tar_is_shown_without_offsets(tmp_path):
    plain = write_tar(tmp_path / "plain", {"a.wav": (payload := sound(9))})
    (shard := tmp_path / "a.tgz").write_bytes(gzip.compress(plain.read_bytes()))
    with viewing(shard) as viewer:
        assert f"bytes in {shard}" in (answer := viewer.get("/sample", row=0)).text
        assert viewer.get(link(answer, "Download")).body == payload
