"""`decode.Image`, against Pillow."""

import io
import itertools
import math
import random
import struct
import warnings
import zlib

import av
import numpy as np
import pillow_heif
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


@pytest.mark.parametrize("kind", ["baseline", "progressive", "restarts", "grey", "WebP"])
def test_decoding_part_of_a_picture_gives_the_crop_of_the_whole(tmp_path, kind):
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


def rows_of(folder, members, count=12, **options):
    dataset = ultar.Dataset(write_tar(folder / "a.tar", members))
    return list(dataset.stream(epochs=count, **options))


LABELS = np.random.default_rng(0).integers(0, 20, (10, 15), np.uint8).repeat(24, 0).repeat(24, 1)


def test_a_mask_has_the_crop_and_flip_of_its_picture_at_any_size(tmp_path):
    palette = Image.fromarray(LABELS).convert("P")
    palette.putpalette(bytes(range(256))[::-1] * 3)
    members = {
        "a.depth.png": saved(Image.fromarray(LABELS[::2, ::2].astype(np.uint16) * 3000), "PNG"),
        "a.jpg": saved(Image.fromarray(LABELS * 12)),
        "a.seg.png": saved(palette, "PNG"),
    }
    mask = decode.Mask(64, "random", flip=True)
    decoders = {"jpg": decode.Image(64, "random", flip=True), "seg.png;depth.png": mask}
    rows = rows_of(tmp_path, members, decode=decoders)
    for row in rows:
        assert (row["seg.png"].dtype, row["depth.png"].dtype) == (np.uint8, np.uint16)
        assert np.mean(row["seg.png"] * np.uint16(3000) == row["depth.png"]) > 0.99
        assert np.mean(np.abs(row["jpg"][..., 0] / 12 - row["seg.png"]) < 0.5) > 0.55
    assert len({row["seg.png"].tobytes() for row in rows}) == len(rows)


def test_two_calls_for_one_picture_differ_and_their_masks_follow(tmp_path):
    image, mask = (kind(32, "random", flip=True) for kind in (decode.Image, decode.Mask))

    def views(sample):
        return [x(sample["png"]) for x in (image, image, mask, mask)]

    members = {"a.png": saved(Image.fromarray(LABELS * 12), "PNG")}
    for first, second, *masks in rows_of(tmp_path, members, transform=views):
        assert not np.array_equal(first, second)
        assert np.median(np.abs(np.stack([first, second])[..., 0] - np.array(masks, int))) < 9
    for row in rows_of(tmp_path, members, decode={"png": lambda x: (image(x), image(x))}):
        assert not np.array_equal(*row["png"])


def test_a_seed_keeps_its_crops(tmp_path):
    """These are the edges that the seed has always given."""
    edges = rows_of(
        tmp_path,
        {"a.jpg": saved(SCENE), "a.png": saved(SCENE, "PNG")},
        3,
        decode={"jpg;png": decode.Image(8, "random", flip=True)},
        transform=lambda _: decode.crop_of("jpg")[:5],
    )
    assert edges == [(26, 3, 249, 225, True), (190, 26, 296, 110, True), (37, 16, 251, 248, True)]


def test_a_transform_moves_boxes_as_the_picture_was_moved(tmp_path):
    pixels, exif = np.zeros((200, 300), np.uint8), Image.Exif()
    pixels[60:140, 110:170], exif[0x0112] = 255, 6
    stored = Image.fromarray(pixels).transpose(Image.Transpose.ROTATE_90)

    def boxed(sample):
        return sample["jpg"][..., 0], decode.crop_of().boxes([[110, 60, 170, 140]])[0]

    options = {"decode": {"jpg": decode.Image((50, 70), "random", flip=True)}, "transform": boxed}
    for picture, box in rows_of(tmp_path, {"a.jpg": saved(stored, exif=exif)}, 30, **options):
        ys, xs = np.nonzero(picture > 127)
        if len(xs):
            np.testing.assert_allclose(box, [min(xs), min(ys), max(xs) + 1, max(ys) + 1], atol=1)
    with pytest.raises(ultar.UltarError, match="no such picture"):
        decode.crop_of("jpg")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_can_be_ignored_and_a_crosswise_mask_is_refused(tmp_path, format):
    exif = Image.Exif()
    exif[0x0112] = 6
    members = {"a.jpg": saved(SCENE, format, exif=exif), "a.png": saved(SCENE, "PNG")}
    assert decibels(decode.Image(exif=False)(members["a.jpg"]), SCENE) > 30
    with pytest.raises(ultar.DecodeError, match=r"crosswise.*exif=False"):
        rows_of(tmp_path, members, decode={"jpg": decode.Image(), "png": decode.Mask()})


def by_ffmpeg(pixels, codec):
    context = av.CodecContext.create(codec, "w")
    context.height, context.width = pixels.shape[:2]
    context.pix_fmt = "rgb48be" if codec == "png" else "rgb48le"
    packets = context.encode(av.VideoFrame.from_ndarray(pixels, "rgb48le")) + context.encode(None)
    return bytes(packets[0])


def test_decoding_by_extension_keeps_deep_values(tmp_path):
    deep = np.random.default_rng(0).integers(0, 2**16, (6, 8, 3), np.uint16)
    values = {"rgb.png": deep, "rgb.tif": deep, "grey.png": deep[..., 0], "pgm": deep[..., 0]}
    values |= {"float.tif": deep[..., 0] / np.float32(7), "int.tif": deep[..., 0] - np.int32(999)}
    members = {
        f"a.{field}": by_ffmpeg(x, "png" if "png" in field else "tiff")
        if x.ndim == 3
        else saved(Image.fromarray(x), {"png": "PNG", "tif": "TIFF", "pgm": "PPM"}[field[-3:]])
        for field, x in values.items()
    }
    (row,) = rows_of(tmp_path, members, 1, decode=True)
    for field, expected in values.items():
        assert row[field].dtype == expected.dtype and np.array_equal(row[field], expected)
        assert np.array_equal(decode.Mask()(members[f"a.{field}"]), expected)
    with pytest.raises(ultar.DecodeError, match=r"floats.*Mask"):
        decode.Image()(members["a.float.tif"])
    shares = saved(Image.fromarray(np.linspace(0, 1, 256, dtype="f4")[None]), "TIFF")
    assert decode.Image()(shares)[0, :, 0].tolist() == list(range(256))


def test_heic_is_decoded_as_it_is_shown():
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(SCENE).save(file, quality=90, exif=exif.tobytes())
    assert decibels(decode.Image()(file.getvalue()), np.rot90(SCENE, -1)) > 30
    with pytest.raises(ultar.DecodeError):
        decode.Image()(file.getvalue()[:-500])


def chunk(kind, data):
    return struct.pack(">I4s", len(data), kind) + data + zlib.crc32(kind + data).to_bytes(4)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_png_s_profiles_and_texts_cannot_spoil_it(mode):
    plain, huge = saved(SCENE.convert(mode), "PNG"), b"name\0\0" + zlib.compress(bytes(2**22))
    extras = chunk(b"iCCP", huge), chunk(b"zTXt", huge), chunk(b"tEXt", b"a\0b")[:-1] + b"?"
    for extra, at in itertools.product(extras, (33, -12)):
        assert np.array_equal(decode.Image()(plain[:at] + extra + plain[at:]), opened(plain))


@pytest.mark.parametrize("colours", [0, 2])
@pytest.mark.parametrize("interlace", [0, 1])
@pytest.mark.parametrize("size", [(8, 1000), (11_000, 11_000), (2**27, 1)])
def test_a_png_whose_pixels_end_early_is_refused(colours, interlace, size):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, 8, colours, 0, 0, interlace))
    pixels = chunk(b"IDAT", zlib.compress(bytes(9 * 25 * 4)))
    with pytest.raises(ultar.DecodeError), warnings.catch_warnings(action="ignore"):
        decode.Image(4)(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    assert not decode.Image()(saved(Image.new("L", (9, 7)), "PNG")).any()


def test_pictures_come_as_tensors_or_for_pillow(tmp_path):
    payload = saved(SCENE)
    array = decode.Image((20, 30))(payload)
    assert np.array_equal(decode.Image((20, 30), output="pil")(payload), array)
    pytest.importorskip("torch")
    decoders = {"jpg": decode.Image((20, 30), output="tensor")}
    (batch,) = rows_of(tmp_path, {"a.jpg": payload}, 1, decode=decoders, batch_size=1, columns=True)
    assert np.array_equal(batch["jpg"], array.transpose(2, 0, 1)[None])
