"""`decode.Audio`."""

import functools
import io
import struct
import subprocess
import sys

import av
import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import encoded_sound, tone, wav_of, write_video
from support import write_tar
from ultar_dataloader import decode
from ultar_dataloader.decode import packet_sound, plain_sound
from ultar_dataloader.decode.sound_header import header_of
from ultar_dataloader.decode.source import Source
from ultar_dataloader.decode.span import Span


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


RATE = 16_000

KINDS = {
    "wav": ("wav", "pcm_s16le"),
    "wav of 8 bits": ("wav", "pcm_u8"),
    "wav of 24 bits": ("wav", "pcm_s24le"),
    "wav of floats": ("wav", "pcm_f32le"),
    "wav with mu-law": ("wav", "pcm_mulaw"),
    "aiff": ("aiff", "pcm_s16be"),
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("opus", "libopus"),
    "m4a": ("mp4", "aac"),
    "webm": ("webm", "libopus"),
}


def sweep(count, rate=RATE):
    """Its pitch tells its time."""
    times = np.arange(count) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 40 * times) * times)).astype("f4")


@functools.cache
def sound_of(format, codec, count=6 * RATE + 400, rate=RATE, layout="mono", **options):
    file = io.BytesIO()
    with av.open(file, "w", format, options=options) as out:
        stream = out.add_stream(codec, rate, layout=layout)
        samples = sweep(count, rate).repeat(stream.layout.nb_channels)[None]
        frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
        frame.rate, frame.pts = rate, 0
        out.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def packets_of(payload):
    with av.open(io.BytesIO(payload)) as container:
        return [(packet.pos, packet.size) for packet in container.demux() if packet.size]


def error_of(samples, start=0):
    return np.abs(samples - sweep(start + len(samples))[start:]).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_has_its_own_samples_and_no_padding(kind):
    samples = decode.Audio(RATE)(sound_of(*KINDS[kind]))
    assert len(samples) == 6 * RATE + 400 and error_of(samples) < 0.02
    assert samples.dtype == np.float32 and samples.flags.writeable and samples.flags.c_contiguous
    stereo = decode.Audio(RATE, mono=False)(sound_of(*KINDS[kind], RATE, layout="stereo"))
    assert stereo.shape == (2, RATE) and max(map(error_of, stereo)) < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_a_span_is_that_part_of_the_whole(kind):
    payload, audio = sound_of(*KINDS[kind]), decode.Audio(RATE)
    whole, file = audio(payload), io.BytesIO(payload)
    # Matroska has times only to the millisecond.
    shifts = range(-16, 17) if kind == "webm" else [0]
    for start, seconds in (0, 1), (0.125, 0.5), (2.5, 2), (4.75, None), (5.5, 9):
        first, part = int(start * RATE), audio(file, start=start, seconds=seconds)
        count = len(whole[first:][: seconds and int(seconds * RATE)])
        assert abs(len(part) - count) <= shifts[-1]
        errors = (np.abs(part[20:-40] - whole[first + 20 + x :][: len(part) - 60]) for x in shifts)
        assert min(each.mean() for each in errors) < 0.01
    with pytest.raises(ultar.DecodeError, match="no sound at 7"):
        audio(file, start=7, seconds=1)


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("kind", ["flac", "mp3", "opus"])
def test_the_quick_way_gives_what_ffmpeg_does(kind, rate):
    rate = 48_000 if kind == "opus" else rate
    source = Source(sound_of(*KINDS[kind], 4 * rate + 77, rate, "stereo"))
    slow = packet_sound.read(source, Span(), None).channels
    quick = plain_sound.read(source, header_of(source), 0, None).channels
    np.testing.assert_allclose(quick, slow, atol=1e-5)
    if kind != "opus":
        part = plain_sound.read(source, header_of(source), 3.5, 0.2).channels
        np.testing.assert_allclose(part, slow[:, 7 * rate // 2 :][:, : rate // 5], atol=1e-5)


def test_any_span_of_a_flac_file_is_exact_however_its_bytes_are_spread():
    rng, file = np.random.default_rng(0), io.BytesIO()
    loudness = np.repeat([0, 9000, 3, 0, 9000, 200], 20 * RATE)
    samples = (rng.uniform(-1, 1, len(loudness)) * loudness).astype("i2")
    with av.open(file, "w", "flac") as out:
        stream = out.add_stream("flac", RATE, {"frame_size": "256"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.rate, frame.pts = RATE, 0
        out.mux([*stream.encode(frame), *stream.encode()])
    for first in [0, len(samples) - 9, *rng.integers(len(samples), size=40)]:
        found = decode.Audio(RATE)(file, start=first / RATE, seconds=2)
        assert np.array_equal(found * 2**15, samples[first : first + 2 * RATE])


@pytest.mark.parametrize(("format", "codec"), [("adts", "aac"), ("mp3", "libmp3lame")])
def test_a_span_of_a_file_without_a_header_is_found(format, codec):
    payload = sound_of(format, codec, write_xing="0")
    whole = decode.Audio(RATE)(payload)
    assert (
        np.abs(decode.Audio(RATE, start=3, seconds=1)(payload) - whole[48_000:64_000]).max() < 0.02
    )
    centre = decode.Audio(RATE, start="center", seconds=2)(payload)
    assert np.abs(centre - whole[(len(whole) - 2 * RATE) // 2 :][: 2 * RATE]).max() < 0.02


def test_random_spans_are_shared_by_the_fields_and_fetch_little(tmp_path):
    wav = sound_of("wav", "pcm_s16le", 120 * RATE)
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", {"a.noisy.wav": wav, "a.wav": wav}))
    audio = decode.Audio(RATE, start="random", seconds=1)
    stream = dataset.stream(epochs=5, decode={"wav": audio, "noisy.wav": audio})
    samples = list(stream)
    assert all(np.array_equal(x["wav"], x["noisy.wav"]) and len(x["wav"]) == RATE for x in samples)
    assert len({x["wav"].tobytes() for x in samples}) == 5
    assert stream.stats()["bytes_fetched"] < len(wav) / 4


MP3 = "mp3", "libmp3lame"
BARE = {"id3v2_version": "0", "write_xing": "0"}


@pytest.mark.parametrize(
    ("parts", "seconds"),
    [
        (lambda: [sound_of(*MP3, RATE)] * 3, 3),
        (lambda: [sound_of(*MP3, rate, rate, **BARE) for rate in (44_100, 22_050)], 2),
        (lambda: [sound_of("adts", "aac", RATE, layout=x) for x in ("mono", "stereo")], 2),
        (lambda: [sound_of("opus", "libopus", RATE, serial_offset=x) for x in "12"], 2),
        (lambda: [sound_of(*MP3, RATE), b"TAG" + bytes(125)], 1),
        (lambda: [sound_of(*MP3, RATE), b"APETAGEX" + bytes(range(200)) * 9], 1),
        (lambda: [sound_of("flac", "flac", RATE), b"TAG" + bytes(125)], 1),
    ],
    ids=["joined", "rates", "channels", "chained", "ID3v1", "APE", "FLAC with a tag"],
)
def test_what_follows_a_sound_is_decoded_or_passed_over(parts, seconds):
    samples = decode.Audio(RATE, mono=False)(b"".join(parts()))
    assert seconds <= samples.shape[1] / RATE < 1.15 * seconds
    assert np.abs(samples[:, -RATE // 2 : -RATE // 4]).max(axis=1).min() > 0.25


@pytest.mark.parametrize(("format", "codec"), [MP3, ("adts", "aac")])
def test_one_bad_packet_leaves_the_rest_in_its_place(format, codec):
    payload = bytearray(sound := sound_of(format, codec))
    start, size = packets_of(sound)[40]
    payload[start + 7 : start + size] = b"\xff" * (size - 7)
    whole, found = decode.Audio(RATE)(sound), decode.Audio(RATE)(bytes(payload))
    assert len(found) == len(whole) and np.abs(found - whole)[-RATE:].max() < 0.05


def test_many_bad_packets_are_refused():
    payload = bytearray(sound := sound_of("adts", "aac"))
    for start, size in packets_of(sound)[20:60]:
        payload[start + 7 : start + size] = b"\xff" * (size - 7)
    with pytest.raises(ultar.DecodeError, match="cannot decode 40 of"):
        decode.Audio()(bytes(payload))


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_sound_is_refused(kind):
    payload = sound_of(*KINDS[kind])
    cuts = [len(payload) // 2 + 1, len(payload) - 300]
    # Nothing says how long an Ogg file is, so a cut between its pages cannot be told.
    cuts += [] if kind == "opus" else [packets_of(payload)[3][0]]
    for size in cuts:
        for span in {}, {"start": 5.5, "seconds": 0.52}:
            with pytest.raises(ultar.DecodeError):
                decode.Audio(**span)(payload[:size])


@pytest.mark.parametrize(("outer", "inner"), [(2**32 - 1, 2**32 - 1), (0, 0), (36, 0)])
def test_a_wav_from_a_pipe_has_all_its_samples(outer, inner):
    payload = bytearray(wav_of(RATE, tone(RATE)))
    struct.pack_into("<I", payload, 4, outer)
    struct.pack_into("<I", payload, 40, inner)
    assert len(decode.Audio(RATE)(bytes(payload))) == RATE


def test_many_channels_keep_their_order():
    channels, file = np.stack([tone(RATE, hertz=100 * n) for n in range(1, 9)]), io.BytesIO()
    with av.open(file, "w", "flac") as out:
        stream = out.add_stream("flac", RATE, layout="7.1", format="s32")
        frame = av.AudioFrame.from_ndarray(channels.T.astype("f4").reshape(1, -1), "flt", "7.1")
        frame.rate, frame.pts = RATE, 0
        out.mux([*stream.encode(frame), *stream.encode()])
    for span in {}, {"seconds": 0.5}:
        found = decode.Audio(RATE, mono=False, **span)(file.getvalue())
        np.testing.assert_allclose(found, channels[:, : found.shape[1]], atol=1e-5)
    assert decode.Audio(RATE, mono=False)(sound_of("mp4", "aac", RATE, layout="7.1")).shape[0] == 8


def test_a_huge_sound_is_refused_within_little_memory(tmp_path):
    flac = bytearray(sound_of("flac", "flac"))
    flac[21] |= 15
    (tmp_path / "0").write_bytes(flac)
    (tmp_path / "1").write_bytes(wav_of(1, np.zeros(100_000)))
    code = """if True:
        import pathlib, sys, ultar_dataloader as ultar
        for path in pathlib.Path(sys.argv[1]).iterdir():
            try:
                ultar.decode.Audio(16_000)(path.read_bytes())
            except ultar.DecodeError as error:
                print("limit" in str(error))
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 256_000)
    """
    result = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert result.stdout.split() == ["True"] * 3


def test_a_batch_of_sounds_is_padded(tmp_path):
    sounds = {f"{n}.wav": wav_of(RATE, tone(RATE)[: 100 * n]) for n in (3, 1, 2)}
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", sounds | {"4.txt": b""}))
    options = {"batch_size": 4, "columns": True, "pad": True}
    for mono, shape in (True, (4, 300)), (False, (4, 1, 300)):
        (batch,) = dataset.stream(decode={"wav": decode.Audio(RATE, mono=mono)}, **options)
        assert batch["wav"].shape == shape and batch["wav_lengths"].tolist() == [300, 100, 200, 0]
        assert batch["wav"][1, ..., 1:100].any() and not batch["wav"][1, ..., 100:].any()
    with pytest.raises(ValueError, match="one rate"):
        next(dataset.stream(decode=True, **options))
    with pytest.raises(ValueError, match="pad needs columns"):
        dataset.stream(batch_size=2, pad=True)
