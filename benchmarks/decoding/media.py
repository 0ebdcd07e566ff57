"""Write the workloads that can be decoded. It needs Pillow, PyAV and scikit-image.

Each picture is a seeded collage of the photographs that scikit-image ships, so it has a
photograph's detail, and costs as much to decode.
"""

import io
import random
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SHARD_COUNT = 4
VIDEO_FPS = 25

ENCODINGS: dict[str, dict[str, Any]] = {
    "JPEG": {"format": "JPEG", "quality": 95},
    "progressive": {"format": "JPEG", "quality": 95, "progressive": True},
    "PNG": {"format": "PNG"},
    "WebP": {"format": "WEBP", "quality": 90},
}

_TILE = 250


def _photographs() -> list[Any]:
    from PIL import Image
    from skimage import data

    return [Image.fromarray(x()) for x in (data.astronaut, data.chelsea, data.coffee, data.rocket)]


def _collage(photographs: list[Any], width: int, height: int, rng: random.Random) -> Any:
    from PIL import Image

    picture = Image.new("RGB", (width, height))
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            photo = rng.choice(photographs)
            x, y = rng.randrange(photo.width - _TILE), rng.randrange(photo.height - _TILE)
            picture.paste(photo.crop((x, y, x + _TILE, y + _TILE)), (left, top))
    return picture


def _add(tar: tarfile.TarFile, name: str, payload: bytes) -> None:
    info = tarfile.TarInfo(name)
    info.size = len(payload)
    tar.addfile(info, io.BytesIO(payload))


def write_photos(
    folder: Path, *, name: str, rows_per_shard: int, mean_width: int, encoding: str = "JPEG"
) -> None:
    """Pictures of any encoding are called `jpg`, as every tool goes by their bytes."""
    # Published figures refer to these exact bytes, so the order of the draws must not change.
    photographs, rng = _photographs(), random.Random(name)
    for shard in range(SHARD_COUNT):
        with tarfile.open(folder / f"{name}-{shard:05d}.tar", "w") as tar:
            for row in range(rows_per_shard):
                side = int(mean_width * rng.uniform(0.7, 1.3))
                width, height = rng.choice([(side, side * 3 // 4)] * 3 + [(side * 3 // 4, side)])
                jpeg = io.BytesIO()
                _collage(photographs, width, height, rng).save(jpeg, **ENCODINGS[encoding])
                _add(tar, f"{shard:05d}{row:07d}.jpg", jpeg.getvalue())
                _add(tar, f"{shard:05d}{row:07d}.cls", b"%d" % rng.randrange(1000))


def write_video(folder: Path, *, seconds: int) -> None:
    """H.264 that pans over a new collage every four seconds, with a key frame every two."""
    import av

    photographs, rng, file = _photographs(), random.Random("video"), io.BytesIO()
    with av.open(file, "w", format="mp4") as out:
        options = {"g": str(2 * VIDEO_FPS), "preset": "veryfast", "crf": "20"}
        stream = out.add_stream("libx264", rate=VIDEO_FPS, options=options)
        stream.width, stream.height = 480, 270
        for number in range(seconds * VIDEO_FPS):
            if not (step := number % (4 * VIDEO_FPS)):
                scene = _collage(photographs, 1000, 500, rng)
            shown = scene.resize((480, 270), box=(3.3 * step, step, 600 + 3 * step, 340 + step))
            out.mux(stream.encode(av.VideoFrame.from_image(shown)))  # type: ignore[no-untyped-call]
        out.mux(stream.encode())
    with tarfile.open(folder / "video.tar", "w") as tar:
        _add(tar, "0.mp4", file.getvalue())


def write_fragments(folder: Path, *, source: Path) -> None:
    """The same video with a fragment for each key frame, as a recorder writes it."""
    import av

    file, options = io.BytesIO(), {"movflags": "frag_keyframe+empty_moov"}
    with (
        tarfile.open(source / "video.tar") as tar,
        av.open(tar.extractfile("0.mp4"), "r") as given,
        av.open(file, "w", "mp4", options=options) as out,
    ):
        stream = out.add_stream_from_template(given.streams[0])
        for packet in given.demux():
            if packet.size:
                packet.stream = stream
                out.mux(packet)
    write_shard(folder / "video.tar", "mp4", [file.getvalue()])


def write_shard(path: Path, field: str, payloads: Iterable[bytes]) -> None:
    with tarfile.open(path, "w") as tar:
        for number, payload in enumerate(payloads):
            _add(tar, f"{path.stem}-{number:04d}.{field}", payload)
