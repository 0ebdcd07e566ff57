"""`decode.Image`, against Pillow."""

import io
import math
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import ultar_dataloader as ultar
from media_support import decibels, saved, scene
from support import write_tar
from ultar_dataloader import decode

SCENE = scene(330, 250)


def opened(payload):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(payload))).convert("RGB")


def with_alpha():
    picture = SCENE.copy()
    picture.putalpha(scene(330, 250, 1).convert("L"))
    return picture


KINDS = {
    "baseline": lambda: saved(SCENE),
    "4:4:4": lambda: saved(SCENE, subsampling=0),
    "progressive": lambda: saved(SCENE, progressive=True),
    "restarts": lambda: saved(SCENE, restart_marker_rows=1),
    "grey": lambda: saved(SCENE.convert("L")),
    "CMYK": lambda: saved(SCENE.convert("CMYK")),
    "a trailer": lambda: saved(SCENE) + b"\0trailer" * 9,
    "padding before the end": lambda: saved(SCENE)[:-2] + b"\1" * 40 + b"\xff\xd9",
    "junk between segments": lambda: saved(SCENE).replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "damaged EXIF": lambda: saved(SCENE, exif=b"Exif\0\0nonsense"),
    "PNG": lambda: saved(SCENE, "PNG"),
    "alpha": lambda: saved(with_alpha(), "PNG"),
    "grey with alpha": lambda: saved(with_alpha().convert("LA"), "PNG"),
    "palette": lambda: saved(SCENE.quantize(), "PNG"),
    "one bit": lambda: saved(SCENE.convert("1"), "PNG"),
    "WebP": lambda: saved(SCENE, "WEBP"),
    "GIF": lambda: saved(SCENE, "GIF"),
    "TIFF": lambda: saved(SCENE, "TIFF"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_what_the_web_serves_is_decoded_as_pillow_does(kind):
    payload = KINDS[kind]()
    expected = Image.open(io.BytesIO(payload)).convert("RGB")
    whole = decode.Image()(payload)
    assert whole.dtype == np.uint8 and whole.flags.writeable and whole.flags.c_contiguous
    assert decibels(whole, expected) > 50
    for height, width in [(224, 224), (30, 100), (24, 24), (400, 300)]:
        fitted = ImageOps.fit(expected, (width, height), Image.BILINEAR)
        assert decibels(decode.Image((height, width), "center")(payload), fitted) > 35
    stretched = expected.resize((64, 64), Image.BILINEAR)
    assert decibels(decode.Image(64)(payload), stretched) > 35


def test_sixteen_bits_are_scaled_and_not_clipped():
    grey = np.asarray(SCENE.convert("L"))
    payload = saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG")
    assert np.array_equal(decode.Image()(payload), np.stack([grey] * 3, axis=2))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_picture_is_turned_as_its_exif_says(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    payload = saved(SCENE, format, exif=exif)
    assert decibels(decode.Image()(payload), opened(payload)) > 50
    fitted = ImageOps.fit(opened(payload), (90, 40), Image.BILINEAR, bleed=0.25)
    assert decibels(decode.Image((40, 90), "center", fraction=0.5)(payload), fitted) > 35


def test_shrinking_is_antialiased():
    stripes = Image.fromarray(np.tile(np.array([0, 0, 255], np.uint8), (300, 300)))
    for payload in saved(stripes), saved(stripes, "PNG"):
        assert np.abs(decode.Image(50)(payload)[:, 1:-1].astype(int) - 85).max() < 12


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (3, 2), (17, 9), (2000, 2)])
def test_tiny_and_thin_pictures_keep_their_colour(size):
    payload = saved(Image.new("RGB", size, (200, 100, 50)))
    for crop in None, "center", "random":
        for side in 1, 8:
            pixels = decode.Image(side, crop, flip=True)(payload)
            assert np.abs(pixels.astype(int) - [200, 100, 50]).max() < 3


def crops(folder, payload, count, decoder):
    dataset = ultar.Dataset(write_tar(folder / "a.tar", {"a.jpg": payload}))
    return [x["jpg"] for x in dataset.stream(epochs=count, decode={"jpg": decoder})]


@pytest.mark.parametrize("kind", ["baseline", "progressive", "restarts", "grey"])
def test_decoding_part_of_a_jpeg_gives_the_crop_of_the_whole(tmp_path, kind):
    jpeg, decoder = KINDS[kind](), decode.Image(48, "random", flip=True)
    whole = crops(tmp_path / "png", saved(opened(jpeg), "PNG"), 40, decoder)
    assert min(map(decibels, crops(tmp_path / "jpg", jpeg, 40, decoder), whole)) > 35


def reference_box(rng, width, height):
    """RandomResizedCrop, as torchvision's manual describes it."""
    while True:
        area = width * height * rng.uniform(0.08, 1)
        ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            return rng.randint(0, width - across), rng.randint(0, height - down), across, down


def test_random_crops_have_torchvisions_distribution(tmp_path):
    ramps = np.stack([*np.meshgrid(range(128), range(96)), np.zeros((96, 128))], axis=2)
    payload = saved(Image.fromarray((2 * ramps).astype(np.uint8)), "BMP")
    found = np.stack(crops(tmp_path, payload, 3000, decode.Image(32, "random", flip=True))) / 2
    xs, ys = found[:, 0, [0, -1], 0], found[:, [0, -1], 0, 1]
    assert 0.46 < np.mean(xs[:, 0] > xs[:, 1]) < 0.54
    across, down = np.ptp(xs, axis=1) * 32 / 31, np.ptp(ys, axis=1) * 32 / 31
    boxes = [xs.mean(1) + 0.5 - across / 2, ys.mean(1) + 0.5 - down / 2, across, down]
    rng = random.Random(0)
    expected = np.array([reference_box(rng, 128, 96) for _ in range(20_000)]).T
    shares = [0.1, 0.3, 0.5, 0.7, 0.9]
    assert np.abs(np.quantile(boxes, shares, 1) - np.quantile(expected, shares, 1)).max() < 2.5


@pytest.mark.parametrize("kind", ["baseline", "progressive", "CMYK", "PNG", "WebP", "GIF"])
def test_a_cut_file_is_refused_whatever_the_crop(tmp_path, kind):
    payload = KINDS[kind]()
    cuts = {f"{n}.jpg": payload[:n] for n in (0, 3, 100, len(payload) // 2, len(payload) - 60)}
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", cuts))
    decoder = decode.Image(8, "center", fraction=0.1)
    stream = dataset.stream(decode={"jpg": decoder}, on_error="skip")
    assert list(stream) == [] and len(stream.failures) == len(cuts)


def test_a_cut_jpeg_that_was_given_an_end_is_refused():
    with pytest.raises(ultar.DecodeError, match="ends before its picture"):
        decode.Image()(saved(SCENE)[:5000] + b"\xff\xd9")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_too_many_pixels_are_refused_by_the_header(side):
    jpeg, png = bytearray(saved(SCENE)), bytearray(saved(SCENE, "PNG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for payload in jpeg, png:
        with pytest.raises(ultar.DecodeError, match="the limit is 134,217,728"):
            decode.Image(8)(bytes(payload))


def test_damage_gives_a_picture_of_the_right_size_or_a_bad_row(tmp_path):
    rng, members = random.Random(0), {}
    for n, kind in enumerate(["baseline", "progressive", "restarts"] * 100):
        payload = bytearray(KINDS[kind]())
        payload[rng.randrange(700)] = rng.choice([0, 1, 0xFF, rng.randrange(256)])
        members[f"{n}.jpg"] = bytes(payload)
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", members))
    stream = dataset.stream(
        decode={"jpg": decode.Image(9, "random")}, on_error="skip", max_errors=300
    )
    assert {sample["jpg"].shape for sample in stream} == {(9, 9, 3)}
    assert stream.failures and not [x for x in stream.failures if "Assertion" in x.cause]


@pytest.mark.parametrize(
    "arguments",
    [{"size": 0}, {"crop": "center"}, {"size": 8, "crop": "middle"}, {"scale": (1, 0.5)}],
)
def test_wrong_arguments_are_refused_at_once(arguments):
    with pytest.raises(ValueError, match=list(arguments)[-1]):
        decode.Image(**arguments)
