"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.decoding.loaders import BATCH_SIZE, LOADERS, SIDE
from benchmarks.decoding.readers import READERS, WORKS
from benchmarks.harness.model import Figures, MeasurementError, Metric

_WARM_UP_BATCHES = 6


def batches(*, loader: str, folder: str, row_count: int, **options: Any) -> Figures:
    """An epoch's worth of pictures, after the tool has started."""
    made = LOADERS[loader](Path(folder), **options)
    for batch in itertools.islice(made, _WARM_UP_BATCHES):
        if batch.shape[1:] != (SIDE, SIDE, 3) or not batch[0].std():
            raise MeasurementError(f"a batch is blank, or has the shape {batch.shape}")
    return _timed(lambda: sum(map(len, itertools.islice(made, -(-row_count // BATCH_SIZE)))))


def _timed(count_rows: Callable[[], int]) -> Figures:
    """The CPU time is that of this process, so it leaves out a tool's workers."""
    began, cpu_began = time.perf_counter(), time.process_time()
    rate = count_rows() / (time.perf_counter() - began)
    return {Metric.ROWS_PER_SECOND: rate, Metric.CPU_SECONDS: time.process_time() - cpu_began}


def recordings(*, tool: str, work: str, shard: str, epoch_count: int) -> Figures:
    """Some passes over a shard of sounds or videos on two threads, after one that warms up."""
    passes = READERS[tool](Path(shard), WORKS[work])
    if not all(np.asarray(result).any() for result in passes(1)):
        raise MeasurementError("a result is blank")
    return _timed(lambda: sum(1 for _ in passes(epoch_count)))


def facts(*, paths: str, field: str) -> Figures:
    """Without anything in the cache."""
    from ultar_dataloader import Dataset

    dataset = Dataset(paths)
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        dataset.select([0]).probe(field)
        return _timed(lambda: len(dataset.probe(field)["frames"]))


def decoded(*, paths: str, field: str) -> Figures:
    """The same rows in full, or as a clip, on two threads."""
    from ultar_dataloader import Dataset, decode

    decoder: Any = decode.Clip(16, 7.5, SIDE) if field == "mp4" else True
    stream = Dataset(paths).stream(decode={field: decoder}, threads=2)
    next(stream)
    return _timed(lambda: sum(1 for _ in stream))


def remote_film(*, url: str, is_spread: bool) -> Figures:
    """What one clip, or 16 frames, of a long film take."""
    from ultar_dataloader import Dataset, decode

    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        dataset, count = Dataset(url), 1 if is_spread else 10
        decoder = decode.Frames(16) if is_spread else decode.Clip(16, 4, SIDE)
        stream = dataset.stream(epochs=count, decode={"mp4": decoder})
        figures, stats = _timed(lambda: sum(1 for _ in stream)), stream.stats()
        share = stats["bytes_fetched"] / count / int(dataset.sizes("mp4")[0])
    return figures | {Metric.REQUESTS: stats["requests"] / count, Metric.AMPLIFICATION: share}


def quality(*, folder: str) -> Figures:
    """The worst centre crop of 200, beside Pillow's bilinear one."""
    from PIL import Image, ImageOps

    from ultar_dataloader import Dataset, decode

    ours, errors = decode.Image(SIDE, crop="center"), []
    for sample in Dataset(folder)[:200]:
        picture = Image.open(io.BytesIO(sample["jpg"]))
        theirs = ImageOps.fit(picture, (SIDE, SIDE), Image.Resampling.BILINEAR)
        errors.append(np.mean((np.asarray(theirs, float) - ours(sample["jpg"])) ** 2))
    return {Metric.DECIBELS: float(10 * np.log10(255**2 / max(errors)))}


def clips(*, folder: str, seconds: int) -> Figures:
    """Clips of four seconds. Their own bytes are that share of the video's."""
    from ultar_dataloader import Dataset, decode

    dataset, count = Dataset(folder), 40
    stream = dataset.stream(epochs=count, threads=2, decode={"mp4": decode.Clip(16, 4, SIDE)})
    began = time.perf_counter()
    rate = sum(1 for _ in stream) / (time.perf_counter() - began)
    own_bytes = count * int(dataset.sizes("mp4")[0]) * 4 / seconds
    fetched = stream.stats()["bytes_fetched"]
    return {Metric.ROWS_PER_SECOND: rate, Metric.AMPLIFICATION: fetched / own_bytes}
