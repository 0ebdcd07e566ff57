"""Filters and histograms: exact counts, paging, and bars that open their own rows."""

import html
import json
import math
import re

import pytest
from viewer_support import jpeg, viewing

import ultar_dataloader as ultar
from support import run_index, write_tar
from ultar_dataloader.viewer.web import columns, histograms, page_rows
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset

ROWS = range(300)
LABELS = ["cat", "Cat", "", " dog", '"cat"', "Straße", "caf\udce9", "<b>", "7", None]
MIXED = [1, "1", 2.5, True, "x", None, [1, 2]]


def values_of(n):
    return {
        "class": n % 25,
        "n": n,
        "id": 2**60 + n,
        "score": [math.nan, math.inf, -math.inf][n] if n < 3 else n / 100 - 1,
        "huge": (n - 150) * 1.1e306,
        "label": LABELS[n % 10],
        "caption": f"A Heron, number {n}",
        "ok": n % 3 == 0,
        "seen": [True, False, None][n % 3],
        "mixed": MIXED[n % 7],
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filtered")
    members = []
    for n in ROWS:
        members += [(f"{n:03d}.json", json.dumps(values_of(n)).encode())]
        members += [(f"{n:03d}.txt", b"x" * 10 * n)] * (n % 2)
        members += [(f"{n:03d}.jpg", b"damaged" if n == 4 else jpeg(n))] if n < 10 else []
    write_tar(folder / "a.tar", members)
    rule = ".json:" + ";".join(f".{name}" for name in values_of(0))
    assert run_index(folder, "--meta-rule", rule).returncode == 0
    return folder


@pytest.fixture
def viewed(data):
    return ViewedDataset(ultar.Dataset(data))


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(columns, "_INDEXES", columns.Pace(16, 64, 128))


def query(**given):
    return Query({name: str(value) for name, value in given.items()})


def passing(viewed, **given):
    """Through all pages."""
    rows, start = [], 0
    while start is not None:
        page = page_rows.page_of(viewed, query(**given, start=start))
        rows, start = rows + page.rows, page.next_start
    assert page.matches.count == len(rows)
    return rows


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"having": ".TXT"}, ROWS[1::2]),
        ({"by": "size of txt", "least": "1 KiB", "below": "1,070"}, [103, 105]),
        ({"by": "size of txt", "missing": 1}, ROWS[::2]),
        ({"by": ".n", "least": 10, "most": 13, "having": "txt"}, [11, 13]),
        ({"by": "id", "equals": 2**60 + 1}, [1]),
        ({"by": ".score", "least": 1.975}, [1, 298, 299]),
        ({"by": ".label", "equals": "cat"}, ROWS[::10]),
        ({"by": ".label", "contains": "STRASSE"}, ROWS[5::10]),
        ({"by": ".caption", "contains": "heron, number 29"}, [29, *ROWS[290:]]),
        ({"by": ".caption", "contains": "E"}, ROWS),
        ({"by": ".ok", "equals": "True"}, ROWS[::3]),
        ({"by": ".seen", "equals": "false"}, ROWS[1::3]),
        ({"by": ".mixed", "least": 2}, ROWS[2::7]),
        ({"by": "width of jpg", "least": 63, "most": 65}, [3, 5]),
        ({"by": "width of jpg", "missing": 1, "having": "jpg"}, [4]),
    ],
)
def test_a_filter_gives_exactly_its_rows(viewed, given, expected):
    assert passing(viewed, **given) == list(expected)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"by": ".n", "least": "1,5"}, "From must be a number such as 0.5, not '1,5'"),
        ({"by": ".n", "equals": "many"}, "Equals must be a number"),
        ({"by": "size of txt", "most": "big"}, "To must be a size"),
        ({"by": ".n", "contains": "1"}, "has numbers, and no text"),
        ({"by": ".label", "least": 1}, "Use Equals or Contains"),
        ({"by": ".seen", "equals": "yes"}, "is true or false"),
        ({"by": "colour"}, "There is no column 'colour'"),
        ({"least": 1}, "Choose the column"),
    ],
)
def test_a_filter_that_makes_no_sense_says_why(viewed, given, words):
    with pytest.raises(PageError, match=words):
        page_rows.page_of(viewed, query(**given))


def test_previous_and_next_keep_to_the_filter(viewed):
    page = page_rows.page_of(viewed, query(having="txt", start=200))
    assert (page.previous_start, page.rows[0], page.next_start) == (105, 201, 297)
    around = [page_rows.neighbours(viewed, query(having="txt"), row) for row in (1, 8, 9, 299)]
    assert around == [(None, 3), (7, 9), (7, 11), (297, None)]
    drawn = page_rows.page_of(viewed, asked := query(having="txt", random=5)).rows
    assert page_rows.neighbours(viewed, asked, drawn[1]) == (drawn[0], drawn[2])


def test_large_data_is_searched_as_far_as_the_url_says(viewed, small_steps):
    assert passing(viewed, by=".ok", equals="true", within=250) == list(ROWS[:250:3])
    assert passing(viewed, by=".ok", equals="true") == list(ROWS[:64:3])


def test_slow_storage_delays_a_random_page_and_does_not_change_it(data, small_steps, monkeypatch):
    asked = query(having="txt", random=1, within=300)
    expected = page_rows.page_of(ViewedDataset(ultar.Dataset(data)), asked).rows
    monkeypatch.setattr(columns, "WORK_SECONDS", 0)
    viewed = ViewedDataset(ultar.Dataset(data))
    *waits, last = (page_rows.page_of(viewed, asked) for _ in range(19))
    assert [(x.rows, x.matches.searched_count) for x in waits] == [
        ([], n) for n in range(16, 300, 16)
    ]
    assert last.rows == expected and len(set(expected)) == 48


def test_every_bar_opens_as_many_rows_as_it_counts(viewed):
    charts = {x.name: x for x in histograms.histograms_of(viewed, query()).charts}
    (charts["width of jpg"],) = histograms.histograms_of(viewed, query(by="width of jpg")).charts
    assert len(charts) == 14
    for name, chart in charts.items():
        opened = [passing(viewed, by=name, **bar.filter) for bar in chart.bars]
        assert list(map(len, opened)) == [bar.row_count for bar in chart.bars], name
        rows = sorted(row for each in opened for row in each)
        assert rows == list(ROWS[:20] if name == ".caption" else ROWS), name
    assert [bar.row_count for bar in charts[".class"].bars] == [12] * 25
    assert [bar.row_count for bar in charts[".n"].bars] == [20] * 15


def test_the_pages_show_counts_and_link_bars_to_rows(data):
    with viewing(data) as viewer:
        chart = viewer.get("/histograms").text.partition("<figcaption>size of txt")[2]
        link, count = re.search(r'(?s)class="bar" href="(.*?)".*?<b>(\d+)</b>', chart).groups()
        answer = viewer.get(html.unescape(link))
        assert count == "13" and answer.rows == list(ROWS[1:26:2])
        assert "13 of 300 rows" in answer.text
        text = viewer.get("/", having="txt", within=200, start=100).text
        assert "100 so far</strong> among the first 200 rows" in text and 'rel="prev"' in text
        assert "&lt;b&gt;" in viewer.get("/histograms", by=".label").text


@pytest.mark.parametrize(
    "values",
    [
        [1, 2**64 - 1],
        [2**60, 0.5],
        [-0.0, 1e-7, 0.1],
        [0.5, 1.5],
        ["a.b", 1],
        ['\\"\x7f\t é😀~', ""],
    ],
)
def test_a_column_has_the_values_that_were_written(tmp_path, values):
    members = [(f"{i}.json", json.dumps({"v": x}).encode()) for i, x in enumerate(values)]
    write_tar(tmp_path / "a.tar", members)
    assert run_index(tmp_path, "--meta-rule", ".json:.v").returncode == 0
    assert repr(ultar.Dataset(tmp_path).metadata(".v").tolist()) == repr(values)
