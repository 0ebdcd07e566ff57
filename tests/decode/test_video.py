"""`decode.Clip` and `decode.Frames`, on videos whose frames show their own numbers."""

import functools
import io
import itertools
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import decibels, frame_numbers, scene, write_video
from support import write_tar
from ultar_dataloader import decode

COUNT, FPS, RATE = 90, 25, 8000

CODECS = {
    "h264": ("libx264", {"x264-params": "keyint=25:scenecut=0:bframes=3:b-adapt=0"}),
    "open h264": ("libx264", {"x264-params": "keyint=26:scenecut=0:b-adapt=0:open-gop=1"}),
    "plain h264": ("libx264", {"g": "25", "bf": "0"}),
    "hevc": ("libx265", {"x265-params": "keyint=25:log-level=none:pools=none", "preset": "fast"}),
    "mpeg4": ("mpeg4", {"g": "12", "bf": "2", "qmax": "4"}),
    "mpeg2": ("mpeg2video", {"g": "12", "bf": "2", "qmax": "4"}),
    "wmv": ("wmv2", {"g": "20", "qmax": "4"}),
    "vp8": ("libvpx", {"g": "25", "auto-alt-ref": "1", "lag-in-frames": "16"}),
    "vp9": ("libvpx-vp9", {"g": "25", "cpu-used": "8", "auto-alt-ref": "1"}),
    "av1": ("libsvtav1", {"g": "32", "preset": "12", "svtav1-params": "lp=1"}),
    "mjpeg": ("mjpeg", {"strict": "-1"}),
}
CONTAINERS = {
    "mp4": ("mp4", {}, ["h264", "open h264", "plain h264", "hevc", "mpeg4", "av1"]),
    "fragments": ("mp4", {"movflags": "frag_keyframe+empty_moov"}, ["h264", "hevc"]),
    "bare fragments": ("mp4", {"movflags": "frag_keyframe+empty_moov+skip_trailer"}, ["h264"]),
    "cmaf": ("mp4", {"movflags": "cmaf+frag_keyframe", "frag_duration": "600000"}, ["h264"]),
    "mpg": ("mpeg", {}, ["mpeg2"]),
    "mkv": ("matroska", {}, ["h264", "open h264", "hevc", "mpeg4"]),
    "webm": ("webm", {}, ["vp8", "vp9"]),
    "ts": ("mpegts", {}, ["h264", "open h264", "hevc", "mpeg2"]),
    "avi": ("avi", {}, ["h264", "plain h264", "mpeg4", "mjpeg"]),
    "asf": ("asf", {}, ["wmv", "mpeg4", "h264"]),
    "flv": ("flv", {}, ["h264"]),
}
PAIRS = [(name, codec) for name, (*_, codecs) in CONTAINERS.items() for codec in codecs]

VARYING = (0, *itertools.accumulate(np.random.default_rng(0).choice([1, 2, 5], COUNT - 1).tolist()))
TWISTS = {
    "varying": {"ticks": VARYING},
    "late": {"ticks": range(2500, 2500 + COUNT)},
    "live": {"is_live": True},
    "long sound": {"sound_seconds": 9},
}
TWISTED = [
    (name, codec, twist)
    for name, codec in [(x, "h264") for x in ("mp4", "fragments", "mkv", "ts")] + [("webm", "vp9")]
    for twist in TWISTS
    if (name, twist) != ("mp4", "live")
] + [("avi", "mpeg4", "long sound"), ("avi", "mpeg4", "live"), ("asf", "wmv", "long sound")]


def numbered(number):
    stripes = np.repeat(255 * (number >> np.arange(10) & 1), 16).astype(np.uint8)
    return np.broadcast_to(stripes[None, :, None], (64, 160, 3)).copy()


def sweep(count):
    times = np.arange(count) / RATE
    return (0.4 * np.sin(2 * np.pi * (100 + 20 * times) * times)).astype("f4")


@functools.cache
def video_of(name, codec, ticks=range(COUNT), is_live=False, sound_seconds=0, sound_delay=0):
    """Frame n comes up at `ticks[n]`. A live one is written as into a pipe."""
    (format, options, _), (encoder, settings), file = CONTAINERS[name], CODECS[codec], io.BytesIO()
    target = SimpleNamespace(write=file.write) if is_live else file
    with av.open(target, "w", format, options=options) as out:
        stream = out.add_stream(encoder, FPS, dict(settings), width=160, height=64)
        sounds = {"webm": "libopus", "mkv": "flac", "fragments": "flac"}
        sounds |= dict.fromkeys(["avi", "asf"], "pcm_s16le")
        track = sound_seconds and out.add_stream(sounds.get(name, "aac"), RATE, layout="mono")
        packets = []
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(numbered(number), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, FPS)
            packets += stream.encode(frame)
        packets += stream.encode()
        for start in range(0, sound_seconds * RATE, 1000):
            frame = av.AudioFrame.from_ndarray(sweep(start + 1000)[None, start:], "flt", "mono")
            frame.rate, frame.pts = RATE, start + sound_delay * RATE
            packets += track.encode(frame)
        out.mux(packets + (track.encode() if track else []))
    return file.getvalue()


def check_times(payload, ticks):
    times = (np.array(ticks) - ticks[0]) / FPS
    for first in range(0, COUNT - 3, 4):
        clip = decode.Clip(4, start=times[first] + 0.01)(payload)
        assert frame_numbers(clip) == list(range(first, first + 4))
    wanted = np.random.default_rng(0).uniform(0, times[-1], 9)
    found = decode.Frames(times=wanted)(payload)
    numbers = times.searchsorted(wanted + 0.001, "right") - 1
    assert frame_numbers(found["frames"]) == numbers.tolist()
    np.testing.assert_allclose(found["times"], times[numbers], atol=0.002)
    spread = frame_numbers(decode.Frames(3)(payload)["frames"])
    assert np.abs(times[spread] - np.array([1, 3, 5]) / 6 * times[-1]).max() < 0.25
    with pytest.raises(ultar.DecodeError, match="no frame at"):
        decode.Clip(1, start=times[-1] + 0.5)(payload)


def check_random_clips(folder, payload):
    dataset = ultar.Dataset(write_tar(folder / "a.tar", {"a.video": payload}))
    stream = dataset.stream(epochs=12, decode={"video": decode.Clip(30)})
    clips = [frame_numbers(sample["video"]) for sample in stream]
    assert all(clip == list(range(clip[0], clip[0] + 30)) for clip in clips)
    assert min(clips)[0] < 20 and max(clips)[0] > 40


@pytest.mark.parametrize(("name", "codec"), PAIRS)
def test_frames_are_those_of_their_times(tmp_path, name, codec):
    check_times(payload := video_of(name, codec), range(COUNT))
    check_random_clips(tmp_path, payload)
    assert frame_numbers(decode.Clip(3, start=(COUNT - 2) / FPS)(payload)) == [88, 89, 89]


@pytest.mark.parametrize(("name", "codec", "twist"), TWISTED)
def test_no_header_is_trusted(tmp_path, name, codec, twist):
    payload = video_of(name, codec, **TWISTS[twist])
    check_times(payload, TWISTS[twist].get("ticks", range(COUNT)))
    check_random_clips(tmp_path, payload)


def remuxed(payload, change):
    file = io.BytesIO()
    with av.open(io.BytesIO(payload)) as given, av.open(file, "w", "mp4") as out:
        stream = out.add_stream_from_template(given.streams[0])
        for packet in filter(lambda packet: packet.size, given.demux()):
            change(packet)
            packet.stream = stream
            out.mux(packet)
    return file.getvalue()


def test_a_copy_that_has_lost_its_times_of_showing_is_in_order():
    payload = remuxed(video_of("avi", "h264"), lambda x: setattr(x, "pts", x.dts))
    check_times(payload, range(COUNT))


def test_frames_that_an_edit_has_cut_off_are_not_given():
    def earlier(packet):
        shift = int(Fraction(10, FPS) / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift

    payload = remuxed(video_of("mp4", "h264"), earlier)
    assert frame_numbers(decode.Clip(3, start=0)(payload)) == [10, 11, 12]
    assert frame_numbers(decode.Frames(2)(payload)["frames"]) == [30, 70]


@pytest.mark.parametrize("name", sorted(CONTAINERS.keys() - {"flv", "mpg"}))
def test_a_cut_video_is_refused_whatever_the_clip(name):
    payload = video_of(name, CONTAINERS[name][2][0])
    with av.open(io.BytesIO(payload)) as container:
        size = list(container.demux())[60].pos + 5
    with pytest.raises(ultar.DecodeError):
        decode.Clip(2, start=0)(payload[:size])


@pytest.mark.parametrize("name", ["mp4", "mkv", "ts"])
def test_frames_come_with_the_sound_of_their_span(name):
    file = io.BytesIO(video_of(name, "h264", sound_seconds=3))
    frames = decode.Frames(4, short_side=32, sound=RATE)
    found = frames(file, start=1, seconds=0.8)
    assert found["frames"].shape == (4, 32, 80, 3)
    np.testing.assert_allclose(found["times"], [1.08, 1.28, 1.48, 1.68], atol=0.002)
    assert np.abs(found["sound"] - sweep(14_400)[RATE:]).mean() < 0.03
    whole = frames(file)["sound"]
    assert len(whole) == COUNT * RATE // FPS and not whole[-RATE // 4 :].any()
    assert len(frames(file, times=[2, 1])["sound"]) == RATE + RATE // FPS


def test_a_sound_that_starts_late_or_lacks_is_told():
    frames = decode.Frames(1, sound=RATE)
    late = frames(video_of("mkv", "h264", sound_seconds=2, sound_delay=1))["sound"]
    assert not late[:RATE].any() and np.abs(late[RATE : 2 * RATE] - sweep(RATE)).max() < 0.01
    assert frames(video_of("mp4", "h264"))["sound"] is None


def still(pixels, codec="libx264", format="yuv420p", aspect=None, space=None, **tags):
    file, (height, width, _) = io.BytesIO(), pixels.shape
    frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.itemsize == 1 else "rgb48le")
    frame = frame.reformat(
        format=format, dst_colorspace=space, dst_color_range=tags.get("color_range")
    )
    with av.open(file, "w", "mp4") as out:
        stream = out.add_stream(
            codec, FPS, {"crf": "4"}, width=width, height=height, pix_fmt=format
        )
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        out.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


SCENE = np.asarray(scene(96, 64))


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_video_is_turned_and_mirrored_as_it_says(turns, is_mirrored):
    payload, matrix = bytearray(still(SCENE)), np.diag([-1 if is_mirrored else 1, 1])
    (a, b), (c, d) = 2**16 * matrix @ np.linalg.matrix_power([[0, 1], [-1, 0]], turns)
    struct.pack_into(">5i", payload, payload.rindex(b"tkhd") + 44, a, b, 0, c, d)
    shown = np.rot90(SCENE[:, ::-1] if is_mirrored else SCENE, -turns)
    assert decibels(decode.Clip(1)(bytes(payload))[0], shown) > 27
    assert decibels(decode.Frames(1)(bytes(payload))["frames"][0], shown) > 27


def test_wide_pixels_are_made_square():
    payload = still(SCENE[:, ::2].copy(), aspect=Fraction(2))
    assert decibels(decode.Clip(1)(payload)[0], SCENE) > 24
    assert decibels(decode.Clip(1, size=64)(payload)[0], SCENE[:, 16:80]) > 24
    assert decode.Frames(1, short_side=32)(payload)["frames"].shape == (1, 32, 48, 3)


@pytest.mark.parametrize(("space", "code"), [("ITU601", 6), ("ITU709", 1)])
@pytest.mark.parametrize("color_range", [1, 2])
def test_colours_follow_the_video_s_tags(space, code, color_range):
    colour = np.full((32, 32, 3), (200, 40, 120), np.uint8)
    payload = still(colour, space=space, colorspace=code, color_range=color_range)
    assert np.abs(decode.Clip(1)(payload)[0] - colour.astype(int)).max() < 5


@pytest.mark.parametrize(("transfer", "codes"), [(16, (0.38, 0.58, 0.75)), (18, (0.38, 0.75, 1))])
def test_high_dynamic_range_is_tone_mapped(transfer, codes):
    """The codes are ITU-R BT.2408's for a grey card, for paper, and for 1,000 nits."""
    pixels = np.zeros((32, 96, 3), np.uint16)
    pixels[:] = np.repeat(np.array(codes) * 65_535, 32)[:, None]
    payload = still(pixels, format="yuv420p10le", color_trc=transfer, color_primaries=9)
    grey, paper, bright = decode.Clip(1, size=(16, 48))(payload)[0, 8, 8::16].astype(int)
    assert (abs(grey - 108) < 8).all() and (paper > 220).all() and (bright > paper + 10).all()


def test_frames_come_as_tensors_or_pictures():
    payload = video_of("mp4", "h264")
    assert [x.size for x in decode.Clip(2, output="pil")(payload)] == [(160, 64)] * 2
    pytest.importorskip("torch")
    assert decode.Frames(2, output="tensor")(payload)["frames"].shape == (2, 3, 64, 160)


@pytest.mark.parametrize(
    "call",
    [
        lambda: decode.Frames(2, times=[1]),
        lambda: decode.Frames(times=[]),
        lambda: decode.Frames(2, start="random"),
        lambda: decode.Frames()(b""),
        lambda: decode.Frames(2)(b"", times=[1], start=1),
    ],
)
def test_wrong_arguments_are_refused(call):
    with pytest.raises(ValueError, match=r"times|seconds"):
        call()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_clip_has_its_own_rate(tmp_path, name):
    video = write_video(tmp_path / name, 100)
    assert frame_numbers(decode.Clip(4, start=0)(video)) == [0, 1, 2, 3]
    assert frame_numbers(decode.Clip(4, 2, start=3.7)(video)) == [37, 42, 47, 52]
    assert frame_numbers(decode.Clip(4, 20, start=5)(video)) == [50, 50, 51, 51]
    assert frame_numbers(decode.Clip(3, 1, start="center")(video)) == [40, 50, 60]
    assert frame_numbers(decode.Clip(4, 0.2)(video)) == [0, 50, 99, 99]
    assert decode.Clip(2, size=32)(video).shape == (2, 32, 32, 3)
    with pytest.raises(ultar.DecodeError, match="no frame at 20"):
        decode.Clip(2, start=20)(video)


def test_a_cut_mp4_whose_index_is_whole_is_refused(tmp_path):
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
    spread = dataset.stream(decode={"mp4": decode.Frames(4)})
    assert frame_numbers(next(spread)["mp4"]["frames"]) == [125, 375, 625, 875]
    assert spread.stats()["bytes_fetched"] < len(video) / 5
