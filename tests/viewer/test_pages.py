"""The viewer's answers, as any client gets them."""

import gzip
import html
import io
import re
from urllib.parse import urlsplit

import pytest
from PIL import Image
from viewer_support import SVG, jpeg, sound, viewing

import ultar_dataloader as ultar
from storage.remote_support import FileServer
from support import write_numbered, write_tar
from ultar_dataloader.cli import main


def test_paging_gives_every_row_once(viewer):
    pages = [viewer.get("/")]
    while 'rel="next"' in pages[-1].text:
        pages.append(viewer.get(pages[-1].link("Next")))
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
        ("key", "000009", "/sample?key=000009&shard=a.tar&row=8"),
        ("key", " 000009 ", "/sample?key=000009&shard=a.tar&row=8"),
        ("key", "caf\udce9", "/sample?key=caf%E9&shard=c.tar&row=124"),
        ("row", " 12 ", "/sample?key=000013&shard=a.tar&row=12"),
        ("shard", "b.tar", "/?start=59"),
        ("shard", "2", "/?start=120"),
    ],
)
def test_going_to_a_row_a_key_or_a_shard(viewer, kind, typed, target):
    assert viewer.get("/go", kind=kind, to=typed).headers["location"] == target


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("/go?to=000007", 404, "Version 2 deleted"),
        ("/sample?key=nothing", 404, "No row has the key"),
        ("/sample?key=000001&shard=b.tar&row=1", 404, "No row of"),
        ("/?version=nothing", 422, "no tag"),
        ("/?version=../x", 422, "tag"),
        ("/go?kind=row&to=1,000", 400, "from 0 to 124"),
        ("/go?kind=shard&to=../../etc/passwd", 404, "No one shard"),
        ("/?by=.height", 400, "no column"),
        ("/?by=.width&least=1,5", 400, "a number such as 0.5"),
        ("/?version=9", 422, "no version 9"),
        ("/?data=1", 400, "from 0 to 0"),
        ("/payload?row=0&field=3", 400, "from 0 to 2"),
        ("/static/../app.py", 404, "no such page"),
        ("/static/%2e%2e/app.py", 404, "no such page"),
        ("/batch?state={'format':1}", 400, "not whole JSON"),
        ('/batch?state={"format":"ultar-stream","seed":[]}', 400, "seed"),
        ("/batch?step=-1", 400, "does not tell that earlier step"),
        ("/?having=mp4", 200, "No row passes the filter"),
    ],
)
def test_what_cannot_be_shown_is_said_plainly(viewer, target, status, words):
    answer = viewer.get(target)
    assert answer.status == status and words in answer.text


def test_a_samples_page_has_the_shard_and_offset_of_each_field(viewer, data):
    page = viewer.follow("/sample", row=2).text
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


@pytest.mark.parametrize("kind", ["url", "empty"])
def test_it_takes_what_a_dataset_takes(tmp_path, kind):
    data = write_numbered(tmp_path / "data", [3])
    write_tar(tmp_path / "empty.tar", [])
    assert main(["commit", str(data)]) == 0
    with FileServer(data) as server:
        places = {"url": server.url.replace("//", "//me:hunter2@"), "empty": tmp_path / "empty.tar"}
        with viewing(places[kind]) as viewer:
            pages = [viewer.get(x) for x in ("/", "/histograms", "/history")]
    assert [x.status for x in pages] == [200] * 3 and "hunter2" not in pages[0].text
    assert "has no rows" in pages[0].text if kind == "empty" else "row 2<" in pages[0].text
    assert ("Version 1" in pages[2].text) == (kind != "empty")


def test_a_gzipped_tar_is_shown_without_offsets(tmp_path):
    plain = write_tar(tmp_path / "plain", {"a.wav": (payload := sound(9))})
    (shard := tmp_path / "a.tgz").write_bytes(gzip.compress(plain.read_bytes()))
    with viewing(shard) as viewer:
        assert f"bytes in {shard}" in (answer := viewer.follow("/sample", row=0)).text
        assert viewer.get(answer.link("Download")).body == payload


def test_a_deleted_key_leads_to_the_version_before(viewer):
    assert ">raw<" in viewer.get("/history").text
    gone, change = viewer.get("/sample", key="000007"), viewer.get("/history", change=2)
    for url in (gone.link("See it at version 1"), change.link("000007")):
        assert "caption number 7." in viewer.follow(url).text
    assert "000007" in viewer.get("/", version="raw").keys


def test_a_typo_keeps_the_page_and_what_was_typed(viewer):
    answer = viewer.get("/go", kind="row", to="12x", start=48)
    assert answer.rows[0] == 48 and 'value="12x"' in answer.text and "whole number" in answer.text
    assert answer.link("Next") == "/?start=96"
    assert 'value="1,5"' in viewer.get("/", by=".width", least="1,5").text


def test_a_samples_neighbours_pass_the_filter(viewer):
    grid = viewer.get("/", by=".width", least=65, most=66)
    first = viewer.get(html.unescape(re.search(r'href="(/sample[^"]*)', grid.text)[1]))
    last = viewer.get(first.link("Next"))
    assert "caption number 6." in last.text and 'rel="next"' not in last.text
    assert 'rel="prev"' not in first.text and viewer.get(last.link("In the grid")).rows == [6]


def test_the_form_gives_the_batch_of_a_seed(viewer, data):
    stream = ultar.Dataset(data, fields="json").stream(shuffle=True, seed=5, batch_size=3)
    keys = [x["__key__"] for x in next(stream)]
    assert viewer.get("/batch", seed=5, step=0, batch_size=3).keys == keys
