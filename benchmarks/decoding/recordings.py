"""Seeded videos and speech. It needs PyAV."""

import io
from typing import Any

import numpy as np

FPS, BITS = 30, 12
CODECS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame", "opus": "libopus"}


def video(seed: int, seconds: int, height: int, key_every: int) -> bytes:
    """H.264 with B-frames. Two textures drift apart, and a strip in the middle counts frames."""
    import av

    rng, file, width = np.random.default_rng(seed), io.BytesIO(), height * 16 // 9
    layers = [rng.integers(0, 64, (2048 // n, 2048 // n), np.uint8) for n in (4, 16, 64)]
    tiles = [layer.repeat(2048 // len(layer), 0).repeat(2048 // len(layer), 1) for layer in layers]
    texture = tiles[0] + tiles[1] + tiles[2] + 32
    options = {"preset": "veryfast", "b": str(5 * height**2), "threads": "1"}
    options["x264-params"] = f"keyint={key_every}:scenecut=0:b-adapt=0"
    with av.open(file, "w", "mp4") as container:
        stream: Any = container.add_stream("libx264", FPS, options, width=width, height=height)
        for number in range(seconds * FPS):
            x, y = (int(300 + 300 * np.sin(number / n + seed)) for n in (70, 110))
            planes = texture[y : y + height * 3 // 2, x : x + width].copy()
            planes[height // 2 : height] = texture[x : x + height // 2, y : y + width]
            planes[height:] = planes[height:] // 8 + 112
            strip = np.repeat(16 + 219 * (number >> np.arange(BITS) & 1), height // BITS)
            planes[: height // BITS, (width - height) // 2 :][:, :height] = strip
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    return file.getvalue()


def sound(seed: int, seconds: int, rate: int, kind: str) -> bytes:
    """One channel of a buzz that changes its pitch and loudness as a voice does, over some hiss."""
    import av

    rng, file = np.random.default_rng(seed), io.BytesIO()
    ticks = np.arange(rate // 4, dtype=np.float32)
    swell = np.sin(ticks * 4 * np.pi / rate)
    with av.open(file, "w", kind, container_options={"fflags": "bitexact"}) as container:
        stream = container.add_stream(CODECS[kind], rate, {"b": "48000"}, layout="mono")
        assert isinstance(stream, av.AudioStream)
        for number in range(4 * seconds):
            buzz = (ticks * rng.uniform(90, 260) / rate % 1 - 0.5) * swell
            wave = 20_000 * rng.random() * buzz + 60 * rng.standard_normal(len(ticks), np.float32)
            frame = av.AudioFrame.from_ndarray(wave.astype(np.int16)[None], "s16", "mono")
            frame.rate, frame.pts = rate, number * len(ticks)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
