"""What the viewer makes of pictures, recordings and text that would else look bad."""

import io
import json
import sys

import av
import numpy as np
import pytest
from PIL import Image
from viewer_support import sound, viewing

from support import write_tar
from ultar_dataloader.util.wording import printable
from ultar_dataloader.viewer.web import pictures, recordings
from ultar_dataloader.viewer.web.legible import indented, short_keys


def saved(values, kind, **options):
    picture = Image.fromarray(values) if isinstance(values, np.ndarray) else values
    picture.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def visible(data):
    picture, note = pictures.visible(io.BytesIO(data), len(data), side=384)
    return np.asarray(picture), note


def film(container, codec):
    with av.open(out := io.BytesIO(), "w", container) as file:
        stream = file.add_stream(codec, 10, width=64, height=48, pix_fmt="yuv420p")
        for n in range(20):
            grey = np.full((48, 64, 3), 12 * n, np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(grey)))
        file.mux(stream.encode())
    return out.getvalue()


def half_silent_aiff():
    with av.open(out := io.BytesIO(), "w", "aiff") as file:
        stream = file.add_stream("pcm_s16be", 8000, layout="mono")
        samples = (np.sin(np.arange(16000)) * 2**14 * (np.arange(16000) >= 8000)).astype("i2")
        frame = av.AudioFrame.from_ndarray(samples[None], layout="mono")
        frame.rate = 8000
        file.mux(stream.encode(frame) + stream.encode())
    return out.getvalue()


def preview(data):
    return recordings.preview(io.BytesIO(data), len(data))


@pytest.mark.parametrize(
    ("dtype", "kind", "values"),
    [
        ("u2", "PNG", [100, 150, 350]),
        ("u1", "PNG", [0, 1, 5]),
        ("i4", "TIFF", [-100_000, 0, 400_000]),
        ("f4", "TIFF", [0.001, 0.002, 0.006]),
        ("f4", "TIFF", [-3e38, -1.8e38, 3e38]),
    ],
)
def test_depths_and_masks_are_stretched(dtype, kind, values):
    pixels, note = visible(saved(np.array([values], dtype), kind))
    assert pixels[0, :, 0].tolist() == [0, 51, 255]
    assert f"{values[0]:g} is black and {values[2]:g} is white" in note


def test_nan_and_infinities_do_not_spoil_the_stretch():
    pixels, note = visible(saved(np.array([[np.nan, -np.inf, np.inf, 2, 3, 7]], "f4"), "TIFF"))
    assert pixels[0].tolist() == [[255, 0, 255], *([x] * 3 for x in (0, 255, 0, 51, 255))]
    assert "NaN is magenta" in note and "Infinity is white" in note
    assert visible(saved(np.full((1, 1), np.nan, "f4"), "TIFF"))[0].tolist() == [[[255, 0, 255]]]


def test_a_mark_for_no_depth_does_not_spoil_the_stretch():
    pixels, _ = visible(saved(np.array([[*range(1000, 1200), *[65535] * 100]], "u2"), "PNG"))
    assert pixels[0, [0, 100, 199, 250], 0] == pytest.approx([0, 128, 255, 255], abs=2)


def test_a_black_picture_stays_black():
    pixels, note = visible(saved(np.zeros((4, 4), "u1"), "PNG"))
    assert (pixels.max(), note) == (0, "")


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF")])
def test_black_on_nothing_shows_on_a_checkerboard(mode, kind):
    values = np.zeros((4, 8, 4), "u1")
    values[:, :4, 3] = 255
    pixels, note = visible(saved(Image.fromarray(values).convert(mode), kind))
    assert pixels[0, :, 0].tolist() == [0, 0, 0, 0, 150, 200, 150, 200] and "transparent" in note


def test_transparency_is_turned_with_its_picture():
    (exif := Image.Exif())[274] = 6
    pixels, _ = visible(saved(np.array([[[9, 9, 9, 255], [0] * 4]], "u1"), "PNG", exif=exif))
    assert pixels[..., 0].tolist() == [[9], [200]]


def test_a_video_gives_its_frames_in_order():
    note, picture, is_damaged = preview(film("avi", "mpeg4"))
    corners = np.asarray(picture)[[0, 0, -1, -1], [0, -1, 0, -1], 0]
    assert corners == pytest.approx([24, 84, 144, 204], abs=4)
    assert "(mpeg4)" in note and not is_damaged


def test_sound_gives_its_waveform():
    note, picture, _ = preview(half_silent_aiff())
    is_drawn = np.asarray(picture)[40, :, 0] < 100
    assert not is_drawn[:360].any() and is_drawn[400:].all() and "2.0 s" in note


def test_damage_is_told_from_a_missing_codec(monkeypatch):
    whole = film("mp4", "mpeg4")
    assert all(preview(x).is_damaged for x in (b"", b"<html>404</html>", whole[: len(whole) // 2]))
    unknown = preview(film("avi", "mpeg4").replace(b"FMP4", b"QQQQ"))
    assert "nor FFmpeg has the codec" in unknown.note and not unknown.is_damaged
    monkeypatch.setitem(sys.modules, "av", None)
    assert "ultar-dataloader[decode]" in preview(whole).note and not preview(whole).is_damaged


def test_writing_shows_as_itself_and_what_steers_does_not():
    england = "🏴\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f"
    for text in ("👩\u200d👩\u200d👧", "❤️\u200d🔥", "می\u200cرود", "猫\u3000犬", england):
        assert printable(text) == text
    for text in ("a\u202eb", "\u2066", "\x1b[2J\x9b", "a\u200db", "\u2028", "a\U000e0067"):
        assert printable(text) == ascii(text)[1:-1]


def test_long_keys_keep_the_part_that_differs():
    keys = [b"%b/%06d_%b" % (b"folder" * 9, n, b"tail" * 9) for n in (7, 8, 123_000)]
    short = short_keys([*keys, b"plain"])
    assert short[b"plain"] == "plain" and max(map(len, short.values())) == 24
    assert "000007" in short[keys[0]] and "000008" in short[keys[1]] and "/123" in short[keys[2]]


def test_json_is_indented_wherever_it_is_cut():
    value = {"a": [1.5, {}, {"b": ' x,"{\\ '}], "c": None, "d": []}
    text, whole = json.dumps(value), json.dumps(value, indent=2)
    assert indented(text) == whole
    assert indented(text[: text.index("x,") + 2]) == whole[: whole.index("x,") + 2]


def test_the_browser_shows_what_it_cannot_play(browser, tmp_path):
    long_key = "folder" * 9 + "/depth"
    members = {
        "old.avi": film("avi", "mpeg4"),
        "cut.mp4": film("mp4", "mpeg4")[:500],
        "tone.aiff": half_silent_aiff(),
        "good.webm": film("webm", "libvpx"),
        "speech.mp4": sound(1),
        f"{long_key}.png": saved(np.array([[100, 350]], "u2"), "PNG"),
        f"{long_key}.json": b'{"by":"%b"}' % (b"x" * 500),
    }
    write_tar(tmp_path / "0.tar", members)
    with viewing(tmp_path) as viewer, browser.new_context(base_url=viewer.url) as context:
        (page := context.new_page()).set_viewport_size({"width": 390, "height": 800})
        page.goto(f"?token={viewer.token}")
        old, cut, tone, good, speech, depth = page.locator(".tile").all()
        for tile in (old, tone):
            tile.locator("canvas").wait_for()
            assert not tile.locator("audio, video").is_visible()
        cut.get_by_text("It seems damaged").wait_for()
        speech.get_by_text("It has sound and no video").wait_for()
        assert good.locator("video").is_visible() and not good.locator(".preview").count()
        assert depth.locator(".text").inner_text().startswith('{\n  "by": "xxx')
        assert page.evaluate("() => document.documentElement.scrollWidth") == 390
        depth.locator("img").click()
        page.get_by_text("100 is black and 350 is white").wait_for()
