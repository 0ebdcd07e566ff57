"""Open each reader at its best settings, inside the process that measures it.

An opener does all that precedes the first row, and imports only its own package.
"""

import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from benchmarks.harness.listing import Member, listed_rows, shards_in, span_bytes

T = TypeVar("T")
Shuffle = bool | Literal["blocks"]

SHUFFLE_BUFFER_ROWS = 100
"""For peers that cannot permute a dataset. Filling a larger one would use up their time limit."""
BATCH_ROWS = 1_000
DALI_BATCH_ROWS = 256
"""It is no quicker with 64, and slower with 1,000."""


@dataclass(frozen=True, kw_only=True)
class Request:
    source: str
    prepared: str
    """The scratch folder with this reader's index."""
    fields: Sequence[str]
    row_count: int
    shuffle: Shuffle
    is_slow: bool = False
    io: str | None = None
    world_size: int = 1
    worker_count: int = 0
    dali_thread_count: int = 2

    @property
    def shards(self) -> list[Path]:
        return shards_in(Path(self.source))

    def listed_rows(self, shard: Path) -> Iterator[tuple[Member, ...]]:
        return listed_rows(shard, Path(self.prepared), len(self.fields))

    def ordered(self, rows: list[T]) -> list[T]:
        if self.shuffle:
            random.Random(0).shuffle(rows)
        return rows

    def as_tuples(self, rows: Iterable[Sequence[bytes]]) -> "Opened":
        return Opened(rows, range(len(self.fields)))


class Opened(NamedTuple):
    """Rows in the reader's own form, so that no adapter is timed; `row[subscript]` is bytes.

    For a reader of batches, the rows are batches, and `row[subscript]` is a column.
    """

    rows: Iterable[Any]
    subscripts: Sequence[str | int]


def _ultar_stream(request: Request, **batching: Any) -> Any:
    import ultar_dataloader

    options: dict[str, Any] = {"io": request.io} if request.io else {}
    dataset = ultar_dataloader.Dataset(request.source, index_dir=request.prepared, **options)
    return dataset.stream(
        shuffle=request.shuffle, seed=0, rank=0, world_size=request.world_size, **batching
    )


def ultar(request: Request) -> Opened:
    stream = _ultar_stream(request)
    if request.worker_count == 0:
        return Opened(stream, request.fields)

    from ultar_dataloader.torch import StreamLoader

    loader = StreamLoader(stream, batch_size=32, num_workers=request.worker_count, collate_fn=list)
    return Opened(chain.from_iterable(loader), request.fields)


def ultar_columns(request: Request) -> Opened:
    return Opened(_ultar_stream(request, batch_size=BATCH_ROWS, columns=True), request.fields)


def ultar_store(request: Request) -> Opened:
    import ultar_dataloader

    options: dict[str, Any] = {"io": request.io} if request.io else {}
    dataset = ultar_dataloader.Dataset(request.prepared, version=1, **options)
    stream = dataset.stream(shuffle=request.shuffle, seed=0, rank=0, world_size=1)
    return Opened(stream, request.fields)


def ultar_lua(request: Request) -> Opened:
    from ultar_dataloader import DataLoader

    script = Path(__file__).resolve().parents[2] / "examples/lua/split_by_rank.lua"
    loader = DataLoader.from_file(str(script), config={"folder": request.prepared})
    return Opened(loader, [f".{field}" for field in request.fields])


def bare_loop(request: Request) -> Opened:
    reads = []
    for shard in request.shards:
        file = os.open(shard, os.O_RDONLY)
        if request.shuffle:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
        reads += [(file, span_bytes(r), r[0].payload_offset) for r in request.listed_rows(shard)]
    # Allocated again in the order of use, or every shuffled row would start with a cache miss.
    reads = [(file, size + 0, offset + 0) for file, size, offset in request.ordered(reads)]
    # A row stays one buffer: cutting it into fields would slow the baseline and flatter Ultar.
    return Opened(zip(starmap(os.pread, reads)), [0])


def webdataset(request: Request) -> Opened:
    from webdataset import WebDataset

    urls = [str(shard) for shard in request.shards]
    if not request.shuffle:
        return Opened(WebDataset(urls, shardshuffle=False), request.fields)
    dataset = WebDataset(urls, shardshuffle=len(urls), seed=0)
    return Opened(dataset.shuffle(SHUFFLE_BUFFER_ROWS), request.fields)


def wids(request: Request) -> Opened:
    from wids import ShardListDataset

    links = shards_in(Path(request.prepared))
    rows_per_shard = request.row_count // len(links)
    dataset = ShardListDataset(
        [{"url": str(link), "nsamples": rows_per_shard} for link in links],
        localname=str,  # Otherwise it copies each shard into a cache.
        lru_size=len(links),
        transformations=[],
    )
    # It scans a shard at its first use, which is opening and not reading.
    for row_index in range(0, request.row_count, rows_per_shard):
        dataset[row_index]
    suffixes = [f".{field}" for field in request.fields]
    samples = map(dataset.__getitem__, request.ordered(list(range(request.row_count))))
    return request.as_tuples([sample[s].getvalue() for s in suffixes] for sample in samples)


def itar(request: Request) -> Opened:
    from itar import IndexedTarFile

    # Its own indexer takes these same numbers from tarfile, in a minute that this saves.
    index: dict[str, Any] = {}
    rows = []
    for shard_index, shard in enumerate(request.shards):
        for row in request.listed_rows(shard):
            rows.append([member.name for member in row])
            for m in row:
                index[m.name] = (shard_index, (m.header_offset, m.payload_offset, m.payload_bytes))
    archive = IndexedTarFile(list(request.shards), index, buffered_file_reader=False)
    return request.as_tuples([archive[n].read() for n in names] for names in request.ordered(rows))


def _dali_pipeline(request: Request, *, batch_size: int) -> Any:
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(
        batch_size=batch_size, num_threads=request.dali_thread_count, device_id=None, seed=0
    )
    with pipeline:
        outputs: Any = fn.readers.webdataset(
            paths=[str(shard) for shard in request.shards],
            index_paths=[str(path) for path in sorted(Path(request.prepared).glob("*.idx"))],
            ext=list(request.fields),
            missing_component_behavior="error",
            random_shuffle=bool(request.shuffle),
            initial_fill=SHUFFLE_BUFFER_ROWS,
            dont_use_mmap=request.is_slow,  # Its manual advises this for network file systems.
        )
        pipeline.set_outputs(*outputs)
    pipeline.build()
    return pipeline


def dali_batches(request: Request) -> Opened:
    pipeline = _dali_pipeline(request, batch_size=DALI_BATCH_ROWS)
    return request.as_tuples(pipeline.run() for _ in range(0, request.row_count, DALI_BATCH_ROWS))


def dali(request: Request) -> Opened:
    batch_size = 64
    pipeline = _dali_pipeline(request, batch_size=batch_size)

    def rows() -> Iterator[Sequence[bytes]]:
        while True:
            columns = pipeline.run()
            # Its arrays may be views of a mapped shard, whose bytes only a copy would read.
            for row_index in range(batch_size):
                yield [column.at(row_index).tobytes() for column in columns]

    return request.as_tuples(islice(rows(), request.row_count))


def energon(request: Request) -> Opened:
    from megatron.energon import WorkerConfig
    from megatron.energon.dataset_config import get_dataset_from_config

    worker_config = WorkerConfig(rank=0, world_size=1, num_workers=0)
    # This is the layer below its task encoders, batches and watchdog, so the fastest.
    dataset = get_dataset_from_config(
        request.prepared,
        training=bool(request.shuffle),
        worker_config=worker_config,
        decoder=None,
        max_samples_per_sequence=100 if request.shuffle else None,
    ).build()
    worker_config.worker_activate(0)
    return Opened(dataset, request.fields)


OPENERS: dict[str, Callable[[Request], Opened]] = {
    opener.__name__: opener
    for opener in (
        *(ultar, ultar_columns, ultar_store, ultar_lua),
        *(bare_loop, webdataset, wids, itar, dali, dali_batches, energon),
    )
}
