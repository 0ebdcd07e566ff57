"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import io
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.decoding.loaders import BATCH_SIZE, LOADERS, SIDE
from benchmarks.harness.model import Figures, MeasurementError, Metric

_WARM_UP_BATCHES = 6


def batches(*, loader: str, folder: str, row_count: int, **options: Any) -> Figures:
    """An epoch's worth of pictures, after the tool has started."""
    made = LOADERS[loader](Path(folder), **options)
    for batch in itertools.islice(made, _WARM_UP_BATCHES):
        if batch.shape[1:] != (SIDE, SIDE, 3) or not batch[0].std():
            raise MeasurementError(f"a batch is blank, or has the shape {batch.shape}")
    began = time.perf_counter()
    count = sum(map(len, itertools.islice(made, -(-row_count // BATCH_SIZE))))
    return {Metric.ROWS_PER_SECOND: count / (time.perf_counter() - began)}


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
