"""The peers that read from a server, inside the process that measures them.

LitData and Mosaic Streaming read their own formats, and take the server for S3.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness.listing import shards_in
from benchmarks.plans.documents import mosaic
from benchmarks.reading.openers import SHUFFLE_BUFFER_ROWS, Opened
from benchmarks.reading.probes import Answer, time_rows

BUCKET = "bucket"
CHUNK_BYTES = 64 << 20
"""The default of both."""


def _samples(source: str, fields: list[str]) -> Iterator[dict[str, bytes]]:
    from webdataset import WebDataset

    for sample in WebDataset([str(x) for x in shards_in(Path(source))], shardshuffle=False):
        yield {field: sample[field] for field in fields}


def as_mosaic_streaming(*, source: str, folder: str, fields: list[str]) -> Answer:
    columns = dict.fromkeys(fields, "bytes")
    with mosaic().MDSWriter(out=f"{folder}/{BUCKET}", columns=columns) as writer:
        for sample in _samples(source, fields):
            writer.write(sample)
    return {}


def as_litdata(*, source: str, folder: str, fields: list[str]) -> Answer:
    from litdata.streaming import Cache

    os.makedirs(f"{folder}/{BUCKET}")
    cache = Cache(f"{folder}/{BUCKET}", chunk_bytes=CHUNK_BYTES)
    for number, sample in enumerate(_samples(source, fields)):
        cache[number] = sample
    cache.done()
    cache.merge()
    return {}


def _webdataset(url: str, names: list[str]) -> Any:
    from webdataset import WebDataset

    urls = [url + name for name in names]
    dataset = WebDataset(urls, shardshuffle=len(urls), seed=0, empty_check=False)
    return dataset.shuffle(SHUFFLE_BUFFER_ROWS)


def _litdata(url: str, names: list[str]) -> Any:
    from litdata import StreamingDataset
    from litdata.streaming import downloader

    # It has no option for a server without TLS.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    return StreamingDataset(
        f"s3://{BUCKET}",
        cache_dir=os.environ["XDG_CACHE_HOME"],
        shuffle=True,
        max_pre_download=8,
        storage_options={"endpoint_url": url.rstrip("/")},
    )


def _mosaic_streaming(url: str, names: list[str]) -> Any:
    return mosaic().StreamingDataset(
        remote=f"s3://{BUCKET}",
        local=os.environ["XDG_CACHE_HOME"],
        shuffle=True,
        batch_size=32,
        predownload=2048,
    )


def epoch(*, url: str, peer: str, names: list[str], fields: list[str], worker_count: int) -> Answer:
    from torch.utils.data import DataLoader

    os.environ |= dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"), url.rstrip("/"))
    os.environ |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "any")
    os.environ |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    rows = globals()[f"_{peer}"](url, names)
    if worker_count:
        loader = DataLoader(rows, batch_size=32, num_workers=worker_count, collate_fn=list)
        rows = itertools.chain.from_iterable(loader)
    return time_rows(Opened(rows, fields))
