"""Pipelines of the shapes that public projects build give the same samples under the adapter.

Each is a function of the module `wds`, and has the stages of its project in their order, with
small transforms of our own. Only `import webdataset as wds` changes, so what a project takes from
webdataset's inner modules by another import stays the original's.
"""

import io
import json
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from multiprocessing import Value

import numpy as np
import pytest
import torch
import webdataset
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info
from webdataset.filters import _shuffle
from webdataset.tariterators import base_plus_ext, tar_file_expander, url_opener

from support import write_tar
from ultar_dataloader.adapters import webdataset as adapter
from ultar_dataloader.errors import CheckpointError

pytestmark = pytest.mark.filterwarnings("ignore:WebDataset.shardshuffle", "ignore:This DataLoader")

SHARD_COUNT, SHARD_ROWS, BATCH = 4, 12, 2
ROW_COUNT = SHARD_COUNT * SHARD_ROWS
PICTURES = "jpg;png;jpeg;webp"


def members_of(number):
    """In each shard, two captions are missing and two JPEGs are junk."""
    picture = Image.fromarray(
        np.random.default_rng(number).integers(256, size=(6, 8, 3), dtype="B")
    )
    for field, kind in (("png", "PNG"), ("jpg", "JPEG")):
        picture.save(file := io.BytesIO(), kind)
        yield field, b"<html>" if field == "jpg" and number % 6 == 1 else file.getvalue()
    if number % 6 != 4:
        yield "txt", f"picture {number}\nof noise".encode()
    yield "cls", str(number).encode()
    yield "json", json.dumps({"number": number}).encode()


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """`clean` has no junk, for the projects that have no handler."""
    folder = tmp_path_factory.mktemp("public")
    for shard in range(SHARD_COUNT):
        numbers = range(shard * SHARD_ROWS, (shard + 1) * SHARD_ROWS)
        members = {f"{n:04d}.{field}": data for n in numbers for field, data in members_of(n)}
        write_tar(folder / f"dirty-{shard}.tar", members)
        kept = {name: data for name, data in members.items() if int(name[:4]) % 3 != 1}
        write_tar(folder / f"clean-{shard}.tar", kept)
    return {name: f"{folder}/{name}-{{0..{SHARD_COUNT - 1}}}.tar" for name in ("clean", "dirty")}


# What the projects write for themselves.


def carry_on(error):
    return True


def tensor_of(picture):
    return torch.from_numpy(np.array(picture.resize((4, 4))))


def opened(payload):
    return Image.open(io.BytesIO(payload)).convert("RGB")


def only(*names):
    return lambda sample: {name: sample[name] for name in names}


def has_caption(sample):
    return "txt" in sample


def group_by_keys_nothrow(files, handler=None):
    row = {}
    for file in files:
        # An empty one marks the end of a shard.
        key, field = base_plus_ext(file["fname"]) if file else (None, None)
        if row and key != row["__key__"]:
            yield row
            row = {}
        if file:
            row |= {"__key__": key, "__url__": file["__url__"], field: file["data"]}


def tarfile_to_samples_nothrow(shards, handler=carry_on):
    """open_clip reads tars with a grouper of its own, and many projects have taken that over."""
    files = tar_file_expander(url_opener(shards, handler=handler), handler=handler)
    return group_by_keys_nothrow(files, handler=handler)


def shuffle_by_epoch(wds):
    class detshuffle2(wds.PipelineStage):
        def __init__(self):
            self.bufsize, self.initial, self.seed, self.epoch = 100, 10, 7, Value("i", 0)

        def run(self, shards):
            rng = random.Random(self.seed + self.epoch.value)
            return _shuffle(shards, self.bufsize, self.initial, rng)

    return detshuffle2()


class ResampledShards2(IterableDataset):
    def __init__(self, urls):
        self.urls, self.weights, self.rng = urls, None, random.Random(0)

    def __iter__(self):
        while True:
            yield {"url": self.rng.choice(self.urls)}


def share_of_worker(shards):
    info = get_worker_info()
    yield from islice(shards, info.id, None, info.num_workers) if info else shards


# The pipelines.


@dataclass(frozen=True)
class Program:
    build: Callable
    data: str = "dirty"
    drawn_from: int | None = None
    """If it draws its samples without an end: how many pass its stages."""
    is_batched: bool = True
    refuses: str | None = None
    """The stage that `state_dict` must name."""


PROGRAMS = {}


def program(**traits):
    def register(build):
        PROGRAMS[build.__name__] = Program(build, **traits)
        return build

    return register


def web_loader(wds, dataset, workers):
    loader = wds.WebLoader(
        dataset, batch_size=None, shuffle=False, num_workers=workers, persistent_workers=workers > 0
    )
    loader.num_batches = 1
    return loader


def epoch_of(wds, stages, *, rows, workers):
    """The projects give each worker its part of an epoch's batches."""
    dataset = wds.DataPipeline(*stages).with_epoch(rows // BATCH // max(workers, 1))
    return web_loader(wds, dataset, workers)


def open_clip_stages(wds, *, is_training=True):
    return [
        wds.select(has_caption),
        wds.rename(image=PICTURES, text="txt", keep=False),
        wds.map_dict(text=bytes.decode),
        wds.map_dict(image=opened, handler=carry_on),
        wds.map_dict(image=tensor_of),
        wds.batched(BATCH, partial=not is_training, collation_fn=default_collate),
    ]


def open_clip_source(wds, urls):
    shards = [wds.SimpleShardList(urls), shuffle_by_epoch(wds)]
    reading = [tarfile_to_samples_nothrow, wds.shuffle(bufsize=50, initial=10)]
    return [*shards, wds.split_by_node, wds.split_by_worker, *reading]


@program(data="clean")
def open_clip(wds, urls, workers):
    stages = [*open_clip_source(wds, urls), *open_clip_stages(wds)]
    return epoch_of(wds, stages, rows=32, workers=workers)


@program(drawn_from=32)
def open_clip_resampled(wds, urls, workers):
    shards = ResampledShards2(wds.shardlists.expand_urls(urls))
    stages = [shards, tarfile_to_samples_nothrow, wds.shuffle(5), *open_clip_stages(wds)]
    return epoch_of(wds, stages, rows=120, workers=workers)


@program()
def open_clip_validation(wds, urls, workers):
    source = [wds.SimpleShardList(urls), wds.split_by_worker, wds.tarfile_to_samples(carry_on)]
    stages = open_clip_stages(wds, is_training=False)
    return web_loader(wds, wds.DataPipeline(*source, *stages), workers)


@program(data="clean")
def open_flamingo(wds, urls, workers):
    stages = [
        *open_clip_source(wds, urls),
        wds.select(has_caption),
        wds.decode("pilrgb", handler=carry_on),
        wds.to_tuple(PICTURES, "txt", handler=carry_on),
        wds.batched(BATCH, partial=False),
        wds.map_tuple(lambda x: torch.stack([*map(tensor_of, x)]), list, handler=carry_on),
    ]
    return epoch_of(wds, stages, rows=32, workers=workers)


@program(is_batched=False)
def timm(wds, urls, workers):
    def decoded(sample):
        label = int(sample["cls"])
        return {"jpg": tensor_of(opened(sample["jpg"])), "target": label} if label % 5 else None

    dataset = wds.DataPipeline(
        wds.SimpleShardList(wds.shardlists.expand_urls(urls)),
        shuffle_by_epoch(wds),
        share_of_worker,
        wds.tarfile_to_samples(handler=carry_on),
        wds.shuffle(bufsize=50, initial=10, rng=random.Random(3)),
        wds.map(decoded, handler=carry_on),
        wds.rename(image=PICTURES, target="target"),
    )
    return web_loader(wds, dataset, workers)


@program(drawn_from=32)
def diffusers_lcm(wds, urls, workers):
    stages = [
        wds.ResampledShards(urls),
        tarfile_to_samples_nothrow,
        wds.shuffle(5),
        wds.decode("pil", handler=wds.ignore_and_continue),
        wds.rename(image=PICTURES, text="text;txt;caption", handler=wds.ignore_and_continue),
        wds.map(only("image", "text")),
        wds.map(lambda sample: sample | {"image": tensor_of(sample["image"])}),
        wds.to_tuple("image", "text"),
        wds.batched(BATCH, partial=False, collation_fn=default_collate),
    ]
    return epoch_of(wds, stages, rows=120, workers=workers)


@program(drawn_from=40)
def open_muse(wds, urls, workers):
    stages = [
        wds.ResampledShards(urls),
        wds.tarfile_to_samples(handler=wds.ignore_and_continue),
        wds.shuffle(5),
        wds.decode("pil", handler=wds.ignore_and_continue),
        wds.rename(image=PICTURES, class_id="cls", handler=wds.warn_and_continue),
        wds.map(only("image", "class_id")),
        wds.map_dict(image=tensor_of, class_id=int),
        wds.to_tuple("image", "class_id"),
        wds.batched(BATCH, partial=False, collation_fn=default_collate),
    ]
    return epoch_of(wds, stages, rows=120, workers=workers)


@program(data="clean")
def titok_evaluation(wds, urls, workers):
    dataset = wds.DataPipeline(
        wds.SimpleShardList(urls),
        wds.split_by_worker,
        wds.tarfile_to_samples(handler=wds.ignore_and_continue),
        wds.decode(wds.autodecode.ImageHandler("pil", extensions=["png", "jpg"])),
        wds.rename(image=PICTURES, class_id="cls", handler=wds.warn_and_continue),
        wds.map(only("image", "class_id")),
        wds.map_dict(image=tensor_of, class_id=int, handler=wds.warn_and_continue),
        wds.batched(3, partial=True, collation_fn=default_collate),
    )
    return web_loader(wds, dataset, workers)


@program()
def clap(wds, urls, workers):
    def collate(samples, *, field):
        return {"url": [x["__url__"] for x in samples], "value": [x[field] for x in samples]}

    stages = [
        wds.SimpleShardList(urls),
        wds.detshuffle(bufsize=100, initial=10, seed=1),
        wds.split_by_node,
        wds.split_by_worker,
        wds.tarfile_to_samples(handler=carry_on),
        wds.shuffle(bufsize=50, initial=10, rng=random.Random(1)),
        wds.decode(wds.torch_audio),
        wds.batched(BATCH, partial=False, collation_fn=partial(collate, field="cls")),
    ]
    return epoch_of(wds, stages, rows=ROW_COUNT, workers=workers)


@program(data="clean", refuses="add_embedding")
def dalle2(wds, urls, workers):
    def add_embedding(samples, width):
        url = table = None
        for sample in samples:
            if sample["__url__"] != url:
                url = sample["__url__"]
                table = torch.arange(ROW_COUNT * width).view(-1, width) * (1 + int(url[-5]))
            yield sample | {"npy": table[int(sample["__key__"])]}

    def require_embedding(samples):
        for sample in samples:
            assert "npy" in sample
            yield sample

    class Embedded(wds.DataPipeline, wds.compat.FluidInterface):
        def __init__(self):
            super().__init__()
            for stage in (
                *(wds.SimpleShardList(urls), wds.filters.shuffle(1000)),
                *(wds.split_by_node, wds.split_by_worker),
                wds.tarfile_to_samples(handler=wds.handlers.warn_and_continue),
                wds.decode("torchrgb"),
                wds.filters.pipelinefilter(add_embedding)(width=3),
                require_embedding,
                wds.to_tuple("jpg", "npy"),
            ):
                self.append(stage)

    return wds.WebLoader(Embedded(), num_workers=workers, batch_size=BATCH, shuffle=False)


@program(refuses="listed")
def nemo(wds, urls, workers):
    def listed(pairs):
        return (pair for pair in pairs if int(pair[1]) % 4)

    def each_offset(pairs):
        return ((*pair, offset) for pair in pairs for offset in range(1 + int(pair[1]) % 3))

    dataset = wds.DataPipeline(
        wds.SimpleShardList(urls=urls),
        share_of_worker,
        wds.shuffle(10),
        wds.tarfile_to_samples(),
        wds.rename(audio="wav;png", key="__key__"),
        wds.to_tuple("audio", "key"),
        listed,
        each_offset,
        wds.map(lambda x: (x[0][-8:], x[1], x[2])),
    )
    return wds.WebLoader(dataset, batch_size=BATCH, num_workers=workers)


@program()
def clip_retrieval(wds, urls, workers):
    def prepared(sample):
        pixels = tensor_of(opened(sample["jpg"]))
        return {"name": sample["__key__"], "pixels": pixels, "text": sample["txt"].decode()}

    dataset = wds.WebDataset(urls, cache_dir=None, cache_size=10**10, handler=carry_on)
    dataset = dataset.select(has_caption).map(prepared, handler=wds.handlers.ignore_and_continue)
    return DataLoader(dataset, batch_size=3, shuffle=False, num_workers=workers)


@program(data="clean")
def clip_benchmark(wds, urls, workers):
    dataset = wds.WebDataset(urls, cache_dir=None)
    dataset = dataset.decode(wds.autodecode.ImageHandler("pil", extensions=["png", "jpg"]))
    dataset = dataset.to_tuple(["webp", "png", "jpg"], "cls").map_tuple(tensor_of, None)
    dataset.classes = ["noise"]
    return DataLoader(dataset.batched(3), batch_size=None, num_workers=workers)


def labelled(pair):
    picture, about = pair
    return tensor_of(picture), about["number"]


@program(data="clean", is_batched=False)
def readme_fluent(wds, urls, workers):
    dataset = wds.WebDataset(urls).shuffle(10).decode("pil").to_tuple("png", "json")
    assert isinstance(dataset, IterableDataset)
    return web_loader(wds, dataset.map(labelled), workers)


@program(data="clean")
def readme_pipeline(wds, urls, workers):
    dataset = wds.DataPipeline(
        *(wds.SimpleShardList(urls), wds.shuffle(100), wds.split_by_worker),
        *(wds.tarfile_to_samples(), wds.shuffle(10)),
        *(wds.decode("pil"), wds.to_tuple("png", "json"), wds.map(labelled), wds.batched(3)),
    )
    return web_loader(wds, dataset, workers)


# The checks.


def frozen(value):
    """Its type and contents, in a form that can be counted."""
    if isinstance(value, dict):
        return tuple((name, frozen(each)) for name, each in sorted(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value).__name__, str(value.dtype), frozen(value.tolist())
    return value


def samples_in(item, *, is_batched):
    if not is_batched:
        return [frozen(item)]
    if isinstance(item, dict):
        return [frozen(dict(zip(item, x, strict=True))) for x in zip(*item.values(), strict=True)]
    return [*map(frozen, zip(*item, strict=True))]


def samples_of(program, items):
    return [x for item in items for x in samples_in(item, is_batched=program.is_batched)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_adapter_gives_the_samples_that_webdataset_gives(name, shards):
    program = PROGRAMS[name]
    urls = shards[program.data]
    original = samples_of(program, program.build(webdataset, urls, 0))
    assert len(set(original)) >= 8
    for workers in (0, 2):
        ours = samples_of(program, program.build(adapter, urls, workers))
        assert len(ours) == len(original)
        if program.drawn_from:
            # By chance, webdataset may never draw one of the shards.
            assert set(ours) >= set(original)
            assert len(set(ours)) == program.drawn_from
        else:
            assert Counter(ours) == Counter(original)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_state_resumes_exactly_or_is_refused_by_name(name, shards):
    program = PROGRAMS[name]

    def build(workers):
        loader = program.build(adapter, shards[program.data], workers)
        if type(loader) is DataLoader:
            # torch's loader has no state, and the adapter's takes the same arguments.
            return adapter.WebLoader(
                loader.dataset, batch_size=loader.batch_size, num_workers=workers
            )
        return loader

    def resumed(state, workers):
        loader = build(workers)
        loader.load_state_dict(json.loads(json.dumps(state)))
        return samples_of(program, loader)

    first = build(0)
    items = iter(first)
    given = samples_of(program, islice(items, 4))
    if program.refuses:
        with pytest.raises(CheckpointError, match=f"^{program.refuses} may hold samples back"):
            first.state_dict()
        return
    state = first.state_dict()
    rest = samples_of(program, items)
    assert given and rest
    assert resumed(state, 0) == rest

    on_workers = resumed(state, 2)
    if program.drawn_from:
        # Each worker drops other samples, so the epoch may end on others. The pass goes on.
        assert len(on_workers) == len(rest)
        assert len({*given, *on_workers[:8]}) == len(given) + 8
    else:
        assert Counter(on_workers) == Counter(rest)


class MadeInWorkers(IterableDataset):
    """timm makes its pipeline in each worker, and seeds its shuffle with the worker's seed."""

    def __init__(self, shard_stages):
        self.shard_stages = shard_stages

    def __iter__(self):
        info = get_worker_info()
        pipeline = adapter.DataPipeline(
            *self.shard_stages(info),
            adapter.tarfile_to_samples(),
            adapter.shuffle(50, rng=random.Random(info.seed)),
        )
        return (int(sample["cls"]) for sample in pipeline)


@pytest.mark.parametrize("splitter", [share_of_worker, adapter.split_by_worker, None])
def test_a_pipeline_that_each_worker_makes_gives_each_sample_once(splitter, shards):
    urls = adapter.shardlists.expand_urls(shards["clean"])

    def shard_stages(info):
        if splitter:
            return adapter.SimpleShardList(urls), splitter
        return [adapter.SimpleShardList(urls[info.id :: info.num_workers])]

    numbers = DataLoader(MadeInWorkers(shard_stages), batch_size=None, num_workers=3)
    assert sorted(numbers) == [n for n in range(ROW_COUNT) if n % 3 != 1]
