"""Each tool's way from tars to shuffled batches of random crops with flips."""

import io
import math
import random
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.harness.listing import shards_in

if TYPE_CHECKING:
    from ultar_dataloader import Stream

SIDE = 224
BATCH_SIZE = 50

Batches = Iterator[Any]
"""They never end, and are picture by height by width by channel."""


def crops(folder: str | Path, *, thread_count: int, batch_size: int) -> "Stream":
    from ultar_dataloader import Dataset, decode

    decoders: Any = {"jpg": decode.Image(SIDE, crop="random", flip=True), "cls": int}
    return Dataset(folder).stream(
        shuffle=True,
        epochs=None,
        batch_size=batch_size,
        columns=True,
        threads=thread_count,
        decode=decoders,
    )


def ultar(folder: Path, thread_count: int) -> Batches:
    stream = crops(folder, thread_count=thread_count, batch_size=BATCH_SIZE)
    return (batch["jpg"] for batch in stream)


def _random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, width and height, for the tools that have no such crop of their own."""
    while True:
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down


def _by_pillow(sample: dict[str, Any]) -> tuple[Any, int]:
    from PIL import Image, ImageOps

    picture = Image.open(io.BytesIO(sample["jpg"]))
    left, top, across, down = _random_box(*picture.size)
    width, divisor = picture.width, max(1, min(across, down) // SIDE)
    picture.draft("RGB", (picture.width // divisor, picture.height // divisor))
    box: Any = [x * picture.width / width for x in (left, top, left + across, top + down)]
    box[3] = min(box[3], picture.height)
    crop = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
    return np.asarray(ImageOps.mirror(crop) if random.random() < 0.5 else crop), int(sample["cls"])


def webdataset(folder: Path, thread_count: int) -> Batches:
    import webdataset as wds

    shards = wds.WebDataset(list(map(str, shards_in(folder))), resampled=True, shardshuffle=False)
    batches = shards.shuffle(1000).map(_by_pillow).batched(BATCH_SIZE)
    loader = wds.WebLoader(batches, batch_size=None, num_workers=thread_count)
    return (images.numpy() for images, _ in loader)


def dali(folder: Path, thread_count: int, *, crops_while_decoding: bool = True) -> Batches:
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(batch_size=BATCH_SIZE, num_threads=thread_count, device_id=None, seed=0)
    with pipeline:
        paths = list(map(str, shards_in(folder)))
        read: Any = fn.readers.webdataset(paths=paths, ext=["jpg", "cls"], random_shuffle=True)
        if crops_while_decoding:
            crops = fn.decoders.image_random_crop(read[0], random_area=[0.08, 1.0])
        else:
            crops = fn.decoders.image(read[0])
        resize = fn.resize if crops_while_decoding else fn.random_resized_crop
        resized = resize(crops, size=[SIDE, SIDE])
        pipeline.set_outputs(fn.flip(resized, horizontal=fn.random.coin_flip()), read[1])
    pipeline.build()
    while True:
        yield np.asarray(pipeline.run()[0].as_tensor())


def turboloader(folder: Path, thread_count: int, *, antialias: bool = True) -> Batches:
    """It reads one tar, and gives float32."""
    import turboloader

    if not (joined := folder / "joined.turbo").exists():
        with tarfile.open(joined, "w") as out:
            for path in shards_in(folder):
                with tarfile.open(path) as tar:
                    for member in tar:
                        out.addfile(member, tar.extractfile(member))
    loader = turboloader.DataLoader(
        str(joined),
        batch_size=BATCH_SIZE,
        num_workers=thread_count,
        image_size=SIDE,
        output_format="numpy",
        shuffle=True,
        train_aug=True,
        antialias=antialias,
    )
    for epoch in range(2**31):
        loader.set_epoch(epoch)
        yield from (images for images, _ in loader)


def spdl(folder: Path, thread_count: int) -> Batches:
    """It has no index of tars, so it gets the pictures' offsets for free."""
    import os

    import spdl.io
    from spdl.pipeline import PipelineBuilder

    places = []
    for path in shards_in(folder):
        with tarfile.open(path) as tar:
            file = os.open(path, os.O_RDONLY)
            places += [(file, x.size, x.offset_data) for x in tar if x.name.endswith(".jpg")]

    def shuffled() -> Iterator[tuple[int, int, int]]:
        while True:
            yield from random.sample(places, len(places))

    def decoded(place: tuple[int, int, int]) -> Any:
        packets = spdl.io.demux_image(os.pread(*place))
        left, top, across, down = _random_box(packets.width, packets.height)
        flip = ",hflip" if random.random() < 0.5 else ""
        steps = f"crop={across}:{down}:{left}:{top},scale={SIDE}:{SIDE}:flags=bilinear"
        return spdl.io.decode_packets(packets, filter_desc=f"{steps},format=rgb24{flip}")

    builder = PipelineBuilder().add_source(shuffled()).pipe(decoded, concurrency=thread_count)
    builder.aggregate(BATCH_SIZE).pipe(lambda x: spdl.io.to_numpy(spdl.io.convert_frames(x)))
    pipeline = builder.add_sink(2).build(num_threads=thread_count)
    with pipeline.auto_stop():
        yield from pipeline


LOADERS: dict[str, Callable[..., Batches]] = {
    loader.__name__: loader for loader in (ultar, webdataset, dali, turboloader, spdl)
}
