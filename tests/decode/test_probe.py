"""`Dataset.probe`, and the plans that it serves."""

import numpy as np
import pytest
from PIL import Image

import ultar_dataloader as ultar
from media_support import encoded_sound, saved, scene, tone, wav_of, write_video
from support import write_tar
from ultar_dataloader import decode

SHAPES = [(32, 32), (24, 48), (48, 24)]


def dataset_of(folder, field, payloads):
    members = {f"{n:02d}.{field}": payload for n, payload in enumerate(payloads)}
    return ultar.Dataset(write_tar(folder / f"{field}.tar", members))


@pytest.mark.parametrize("exif", [True, False])
def test_pictures_have_the_sizes_that_they_decode_to(tmp_path, exif):
    turned, picture = Image.Exif(), scene(90, 70)
    turned[0x0112] = 8
    payloads = [
        saved(picture, format, **options)
        for format in ("JPEG", "PNG", "WEBP", "TIFF")
        for options in ({}, {"exif": turned}, {"exif": turned, "icc_profile": bytes(70_000)})
    ]
    payloads += [saved(picture, format) for format in ("GIF", "BMP")]
    facts = dataset_of(tmp_path, "jpg", payloads).probe("jpg", exif=exif)
    shapes = [decode.Image(exif=exif)(payload).shape[:2] for payload in payloads]
    assert list(zip(facts["height"], facts["width"], strict=True)) == shapes
    assert facts["width"].dtype == np.int64 and np.isnan(facts["seconds"]).all()


def test_sounds_have_the_lengths_that_they_decode_to(tmp_path):
    kinds = [("flac", "flac"), ("mp3", "libmp3lame"), ("ogg", "libopus"), ("mp4", "aac")]
    payloads = [encoded_sound(*kind, rate) for kind in kinds for rate in (16_000, 48_000)]
    payloads += [encoded_sound("adts", "aac"), wav_of(8000, tone(8000), tone(8000))]
    facts = dataset_of(tmp_path, "wav", payloads).probe("wav")
    for n, (samples, rate) in enumerate(map(decode.Audio(mono=False), payloads)):
        found = [facts[name][n] for name in ("channels", "frames", "rate", "seconds")]
        assert found == pytest.approx([*samples.shape, rate, samples.shape[1] / rate])


def test_videos_have_their_sizes_and_durations(tmp_path):
    payloads = [write_video(tmp_path / f"a.{kind}", 35) for kind in ("mp4", "mkv", "avi", "ts")]
    facts = dataset_of(tmp_path, "mp4", payloads).probe("mp4")
    expected = {"width": 160, "height": 96, "seconds": 3.5, "rate": 10, "channels": 3, "frames": 35}
    for name, value in expected.items():
        assert facts[name].tolist() == pytest.approx([value] * 4)


def test_it_follows_the_rows_of_any_dataset_and_is_kept(tmp_path, monkeypatch):
    members = {f"{n}.{'jpg' if n % 2 else 'png'}": saved(scene(10 + n, 9)) for n in range(6)}
    members |= {"6.jpg": b"nonsense", "7.jpg": b"", "8.txt": b""}
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", members))
    widths = [*range(10, 16), *[np.nan] * 3]
    np.testing.assert_equal(dataset.probe("jpg;png")["width"], widths)
    with pytest.raises(ValueError, match="3 of the rows have no width"):
        ultar.Buckets.by_aspect(widths, widths, SHAPES, rows=2)
    with pytest.raises(ValueError, match="jpeg"):
        dataset.probe("jpeg")
    renamed = ultar.Dataset(tmp_path / "a.tar", fields={"image": "jpg;png"}).select([5, 0, 5])
    assert renamed.probe("image")["width"].tolist() == [15, 10, 15]
    monkeypatch.setattr("ultar_dataloader.decode.probe.facts_of", pytest.fail)
    np.testing.assert_equal(ultar.Dataset(tmp_path / "a.tar").probe("jpg;png")["width"], widths)


def test_a_changed_shard_is_probed_again(tmp_path):
    for width in 10, 11:
        dataset = dataset_of(tmp_path / str(width), "bmp", [saved(scene(width, 21 - width), "BMP")])
        assert dataset.probe("bmp")["width"].tolist() == [width]


@pytest.mark.parametrize("crop", [None, "random"])
def test_each_batch_of_buckets_by_aspect_has_one_shape(tmp_path, crop):
    sizes = np.random.default_rng(0).integers(20, 70, (40, 2)).tolist()
    dataset = dataset_of(tmp_path, "jpg", [saved(scene(*size)) for size in sizes])
    facts, rows = dataset.probe("jpg"), dict(zip(SHAPES, (4, 3, 2), strict=True))
    plan = ultar.Buckets.by_aspect(facts["width"], facts["height"], SHAPES, rows=rows)
    decoders = {"jpg": decode.Image(shapes=SHAPES, crop=crop)}
    batches = list(dataset.stream(plan=plan, decode=decoders, columns=True, shuffle=True))
    assert sum(len(batch["jpg"]) for batch in batches) == 40
    for batch in batches:
        count, height, width, _ = batch["jpg"].shape
        assert count <= rows[height, width]
        for key in batch["__key__"]:
            assert abs(np.log2(np.divide(*sizes[int(key)]) * height / width)) < 0.85
