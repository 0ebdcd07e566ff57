"""The viewer in Chromium."""

import shlex
import shutil

import pytest
from viewer_support import ODD_KEY, jpeg, viewing

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.cli import main

PAGES = ["", "?start=96", "sample?row=120", "histograms", "history", "history?change=2"]
PAGES += ["batch?step=1&world_size=2&batch_size=3", "go?to=nothing", "history?change=3", "ticks"]


@pytest.fixture
def page(browser, viewer):
    with browser.new_context(base_url=viewer.url) as context:
        page, strays = context.new_page(), []
        page.goto(f"history?token={viewer.token}")
        page.on("pageerror", lambda error: strays.append(error))
        page.on(
            "request", lambda x: x.url.startswith((viewer.url, "data:")) or strays.append(x.url)
        )
        yield page
    assert not strays


def test_pictures_show_and_the_back_button_works(page):
    page.goto("")
    page.wait_for_function("() => document.querySelector('.tile img').naturalWidth == 60")
    page.get_by_role("link", name="Next").first.click()
    page.get_by_role("link", name="000050").first.click()
    assert page.get_by_text("caption number 50.").is_visible()
    page.go_back()
    assert page.url.endswith("?start=48") and page.locator(".tile").count() == 48


def test_it_works_by_keyboard(page):
    page.goto("")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("() => document.activeElement.name") == "to":
            break
    page.keyboard.type("000011\n")
    page.wait_for_url("**/sample?key=000011&**")


def test_ticks_last_from_page_to_page_and_make_a_list_that_delete_takes(page, data, tmp_path):
    page.goto("")
    page.get_by_label("Tick row 1", exact=True).check()
    page.goto("?start=96")
    for row in (120, 124):
        page.get_by_label(f"Tick row {row}").press("Space")
    assert page.locator("#tick-count").text_content() == "3 ticked"
    with page.expect_download() as download:
        page.get_by_role("button", name="Download keys").click()
    copy = shutil.copytree(data, tmp_path / "copy")
    assert main(["delete", str(copy), "--keys-from", str(download.value.path())]) == 0
    before, after = (set(ultar.Dataset(x).metadata("__key__")) for x in (data, copy))
    assert before - after == {"000001", ODD_KEY, "caf\udce9"}


def test_sound_plays_from_where_it_is_sought(page):
    page.goto("sample?row=121")
    page.wait_for_function("() => document.querySelector('audio').duration == 90")
    page.evaluate("() => { document.querySelector('audio').currentTime = 80 }")
    page.wait_for_function(
        "() => (x => !x.seeking && x.currentTime == 80)(document.querySelector('audio'))"
    )


def test_strangers_text_stays_text_even_without_the_content_policy(browser, viewer):
    with browser.new_context(base_url=viewer.url, bypass_csp=True) as context:
        page = context.new_page()
        page.goto(f"history?token={viewer.token}")
        for path in ("?start=96", f"?having={ODD_KEY}", f"go?to=x{ODD_KEY}", "sample?row=120"):
            page.goto(path)
            assert page.evaluate("() => window.owned") is None
            assert page.locator("img[src=x]").count() == 0
        assert page.locator("h1").text_content().strip() == ODD_KEY
        assert page.locator("pre").first.text_content().startswith("<script>")


@pytest.mark.parametrize("width", [360, 1366])
def test_no_page_is_wider_than_its_window(page, width):
    page.set_viewport_size({"width": width, "height": 740})
    for path in PAGES:
        page.goto(path)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width, path


def test_the_form_gives_a_batch(page):
    page.goto("batch")
    page.get_by_label("World size").fill("3")
    page.get_by_label("Batch size").fill("2")
    page.get_by_role("button", name="Show the batch").click()
    page.get_by_role("link", name="Next step").first.click()
    page.wait_for_url("**step=1**")
    assert (page.locator("[data-rank]").count(), page.locator(".tile").count()) == (3, 6)


def test_next_is_a_few_keys_away_and_a_phone_begins_with_a_picture(page):
    page.goto("")
    for key in ("Tab", "Enter", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**/?start=48")
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto("")
    box = page.locator(".tile img").first.bounding_box()
    assert box["y"] + box["height"] < 560


def test_the_round_from_ticks_in_two_tabs_to_a_purge(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("web/a.tar", "web/b.tar", "books/a.tar"):
        write_tar(tmp_path / name, {f"{n}.jpg": jpeg(n) for n in range(3)})

    def shown(tab):
        tab.reload()
        tab.wait_for_function("() => [...document.images].every(x => x.naturalWidth)")
        return tab.evaluate("() => [...document.images].map(x => x.naturalWidth - 60)")

    with viewing("web", "books") as viewer, browser.new_context(base_url=viewer.url) as context:
        web, books, ticks = (context.new_page() for _ in range(3))
        web.goto(f"?token={viewer.token}")
        books.goto("?data=1")
        ticks.goto("ticks")
        for tab, row in [(web, 4), (web, 0), (books, 2)]:
            tab.get_by_label(f"Tick row {row}").check()
        ticks.wait_for_function("() => document.querySelectorAll('.tile img').length == 3")
        ticks.locator("[data-list='0']").get_by_label("Tick row 0").uncheck()
        web.get_by_text("2 ticked").wait_for()
        assert [x.locator(":checked[name=tick]").count() for x in (web, books)] == [1, 1]
        for section in ticks.locator("[data-list]").all():
            with ticks.expect_download() as download:
                section.get_by_role("button").click()
            download.value.save_as(tmp_path / download.value.suggested_filename)
            assert main(shlex.split(section.locator("pre").text_content())[1:]) == 0
        assert (shown(web), shown(books)) == ([0, 1, 2, 0, 2], [0, 1])
        ticks.get_by_text("No sample is ticked.").wait_for()
        assert main(["purge", "web"]) == 0
        assert shown(web) == [0, 1, 2, 0, 2] and not web.locator(".bad").count()
