"""Each tool's way from a shard of sounds or videos to arrays, on two threads.

The peers have no index of tars, so they get each member as a file of its own.
"""

import functools
import random
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.decoding.recordings import FPS
from benchmarks.harness.model import ULTAR

_RATE = 16_000
_FRAME_COUNT, _CLIP_STEP = 16, 4
_ASPECT = 16 / 9

Passes = Callable[[int], Iterator[Any]]
"""It gives a result for each row of so many epochs."""


class Work(NamedTuple):
    side: int = 0
    """The shorter side of a video's frames; 0 for sound."""
    is_part: bool = False
    """Whether it is a clip, or 10 s of sound, from a random time."""

    @property
    def size(self) -> tuple[int, int]:
        return self.side, 2 * round(self.side * _ASPECT / 2)

    def frame_numbers(self, count: int) -> list[int]:
        if not self.is_part:
            return [int((n + 0.5) * count / _FRAME_COUNT) for n in range(_FRAME_COUNT)]
        first = random.randrange(count - _CLIP_STEP * (_FRAME_COUNT - 1))
        return list(range(first, count, _CLIP_STEP))[:_FRAME_COUNT]


WORKS = {"clip": Work(224, True), "frames": Work(448), "sound": Work(), "span": Work(0, True)}


def _ultar(shard: Path, work: Work) -> Passes:
    from ultar_dataloader import Dataset, decode

    dataset, decoder = Dataset(shard), decode.Audio(_RATE)
    (field,) = (name for name in dataset[0] if not name.startswith("__"))
    other: Any = None
    if work.side and work.is_part:
        other = decode.Clip(_FRAME_COUNT, FPS / _CLIP_STEP, work.side)
    elif work.side:
        other = decode.Frames(_FRAME_COUNT, short_side=work.side)
    elif work.is_part:
        other = decode.Audio(_RATE, start="random", seconds=10)

    def passes(count: int) -> Iterator[Any]:
        for sample in dataset.stream(epochs=count, threads=2, decode={field: other or decoder}):
            yield sample[field]["frames"] if isinstance(sample[field], dict) else sample[field]

    return passes


def _torchcodec(work: Work, path: str) -> Any:
    import torch
    from torchcodec import decoders, transforms

    torch.set_num_threads(1)
    if work.side:
        options = {"seek_mode": "approximate", "transforms": [transforms.Resize(work.size)]}
        video = decoders.VideoDecoder(path, num_ffmpeg_threads=1, **options)
        return video.get_frames_at(work.frame_numbers(len(video))).data
    sound = decoders.AudioDecoder(path, sample_rate=_RATE)
    if not work.is_part:
        return sound.get_all_samples().data
    start = random.uniform(0, sound.metadata.duration_seconds_from_header - 11)
    return sound.get_samples_played_in_range(start, start + 10).data


def _decord(work: Work, path: str) -> Any:
    import decord

    video = decord.VideoReader(path, height=work.size[0], width=work.size[1], num_threads=1)
    return video.get_batch(work.frame_numbers(len(video))).asnumpy()


def _video_reader(work: Work, path: str) -> Any:
    from video_reader import PyVideoReader

    video = PyVideoReader(path, threads=1, resize_shorter_side=work.side)
    return video.get_batch(work.frame_numbers(len(video)))


def _soundfile(work: Work, path: str) -> Any:
    import soundfile
    import soxr

    with soundfile.SoundFile(path) as file:
        count = 10 * file.samplerate if work.is_part else -1
        if work.is_part:
            file.seek(random.randrange(file.frames - count))
        samples = file.read(count, "float32")
    return samples if file.samplerate == _RATE else soxr.resample(samples, file.samplerate, _RATE)


def _of_files(read: Callable[[Work, str], Any], shard: Path, work: Work) -> Passes:
    with tarfile.open(shard) as tar:
        paths = [shard.with_name(name) for name in tar.getnames()]
        for path in paths:
            if not path.exists():
                tar.extract(path.name, shard.parent, filter="data")

    def passes(count: int) -> Iterator[Any]:
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(functools.partial(read, work), list(map(str, paths)) * count)

    return passes


READERS: dict[str, Callable[[Path, Work], Passes]] = {
    ULTAR: _ultar,
    "torchcodec": functools.partial(_of_files, _torchcodec),
    "decord": functools.partial(_of_files, _decord),
    "video-reader-rs": functools.partial(_of_files, _video_reader),
    "soundfile": functools.partial(_of_files, _soundfile),
}
