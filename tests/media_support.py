"""Makes real pictures, sounds and videos for tests."""

import io
import wave

import av
import numpy as np
from PIL import Image

import ultar_dataloader as ultar


def scene(width, height, seed=0):
    """Patches of colour with detail of several sizes, as a photograph has."""
    rng, pixels = np.random.default_rng(seed), np.zeros((height, width, 3))
    for side, share in ((5, 0.7), (24, 0.22), (150, 0.08)):
        layer = Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8))
        pixels += share * np.asarray(layer.resize((width, height), Image.BICUBIC))
    return Image.fromarray(pixels.astype(np.uint8))


def saved(picture, format="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, format, **({"quality": 95} if format in ("JPEG", "WEBP") else {}) | options)
    return file.getvalue()


def decibels(first, second):
    """The peak signal-to-noise ratio of two pictures of one shape."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return 10 * np.log10(255**2 / max(1e-9, np.mean((first - second) ** 2)))


def write_pictures(folder, count, *, broken=()):
    with ultar.ShardWriter(folder, shard_size=60_000) as writer:
        for n in range(count):
            jpeg = saved(scene(48 + n % 7 * 9, 40 + n % 5 * 8, n))
            writer.write(
                {"__key__": f"{n:03d}", "jpg": jpeg[:-99] if n in broken else jpeg, "cls": n}
            )
    return ultar.Dataset(folder)


def tone(rate, *, hertz=440, seconds=1):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)


def wav_of(rate, *channels):
    file = io.BytesIO()
    with wave.open(file, "wb") as out:
        out.setparams((len(channels), 2, rate, 0, "NONE", ""))
        out.writeframes((np.stack(channels, axis=1) * 32768).round().astype("<i2").tobytes())
    return file.getvalue()


def encoded_sound(format, codec, rate=48_000):
    file = io.BytesIO()
    with av.open(file, "w", format=format) as out:
        stream = out.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(rate).astype("f4")[None], "flt", "mono")
        frame.rate, frame.pts = rate, 0
        out.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def write_video(path, frame_count, **options):
    """Ten frames a second. Each has its number as ten stripes, above noise that costs bytes."""
    rng = np.random.default_rng(0)
    with av.open(path, "w", options=options) as out:
        stream = out.add_stream("mpeg4", rate=10, options={"g": "10", "bf": "2", "qmax": "4"})
        stream.width, stream.height = 160, 96
        for n in range(frame_count):
            pixels = rng.integers(0, 256, (96, 160, 3), np.uint8)
            pixels[:32] = np.repeat(255 * (n >> np.arange(10) & 1), 16)[:, None]
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        out.mux(stream.encode())
    return path.read_bytes()


def frame_numbers(clip):
    return ((clip[:, 16, 8::16, 0] > 127) @ 2 ** np.arange(10)).tolist()
