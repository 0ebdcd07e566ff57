"""`decode.Audio` and `decode.Clip`."""

import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import encoded_sound, frame_numbers, tone, wav_of, write_video
from support import write_tar
from ultar_dataloader import decode


def test_sound_keeps_its_samples_and_channels():
    left, right = tone(8000), tone(8000, hertz=100)
    samples, rate = decode.Audio(mono=False)(wav_of(8000, left, right))
    assert (samples.dtype, rate) == (np.float32, 8000)
    np.testing.assert_allclose(samples, [left, right], atol=1e-4)
    mean = decode.Audio(8000)(wav_of(8000, left, right))
    np.testing.assert_allclose(mean, (left + right) / 2, atol=1e-4)
    assert decode.Audio(16_000)(wav_of(8000, *[left] * 8)).shape == (16_000,)


@pytest.mark.parametrize("kind", [("flac", "flac"), ("ogg", "libopus"), ("mp3", "libmp3lame")])
def test_sound_is_resampled(kind):
    samples = decode.Audio(rate=16_000)(encoded_sound(*kind))
    assert samples.dtype == np.float32 and samples.shape == (16_000,)
    assert np.abs(samples - tone(16_000))[400:-400].max() < 0.06


@pytest.mark.parametrize("decoder", [decode.Audio(), decode.Clip(2)])
def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch, decoder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(wav_of(8000, tone(8000)))
    write_video(tmp_path / "a.mp4", 5)
    playlists = [b"ffconcat version 1.0\nfile a.%b\n" % x for x in (b"wav", b"mp4")]
    for payload in b"", b"nonsense" * 99, *playlists:
        with pytest.raises(ultar.DecodeError, match="FFmpeg"):
            decoder(payload)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_clip_has_the_frames_of_its_times(tmp_path, name):
    video = write_video(tmp_path / name, 100)
    assert frame_numbers(decode.Clip(4, start=0)(video)) == [0, 1, 2, 3]
    assert frame_numbers(decode.Clip(4, 2, start=3.7)(video)) == [37, 42, 47, 52]
    assert frame_numbers(decode.Clip(4, 20, start=5)(video)) == [50, 50, 51, 51]
    assert frame_numbers(decode.Clip(3, 1, start="center")(video)) == [40, 50, 60]
    assert frame_numbers(decode.Clip(4, 0.2)(video)) == [0, 50, 99, 99]
    assert decode.Clip(2, size=32)(video).shape == (2, 32, 32, 3)
    with pytest.raises(ultar.DecodeError, match="no frame at 20"):
        decode.Clip(2, start=20)(video)


def test_a_cut_video_is_refused(tmp_path):
    video = write_video(tmp_path / "a.mp4", 100, movflags="faststart")
    for start in 3, 8:
        with pytest.raises(ultar.DecodeError):
            decode.Clip(5, 1, start=start)(video[: len(video) // 2])


def test_a_stream_fetches_little_more_than_its_clips_and_repeats_them(tmp_path):
    video = write_video(tmp_path / "a.mp4", 1000)
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", {"a.mp4": video, "a.cls": b"1"}))
    options = {"decode": {"mp4": decode.Clip(16, 4)}, "epochs": 6}
    stream = dataset.stream(**options)
    clips = [frame_numbers(sample["mp4"]) for sample in stream]
    assert len({clip[0] for clip in clips}) == 6
    assert all(clip == [clip[0] + 5 * i // 2 for i in range(16)] for clip in clips)
    clip_bytes = 6 * len(video) * 40 // 1000
    assert clip_bytes / 2 < stream.stats()["bytes_fetched"] < 3 * clip_bytes
    assert [frame_numbers(x["mp4"]) for x in dataset.stream(threads=2, **options)] == clips
