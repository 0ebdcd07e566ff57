"""The program that `cases` measures. `module` is the one that it imports as `wds`."""

import importlib
import json
import time
import warnings
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.harness.listing import shards_in
from benchmarks.harness.model import Figures, Metric

ORIGINAL, ADAPTER = "webdataset", "ultar_dataloader.adapters.webdataset"
BATCH_ROWS = 50


def _is_whole(sample: dict[str, Any]) -> tuple[str, bool]:
    """The payload stays in the worker, or the pipe to the main process would be the limit."""
    payload = sample.get("jpg") or sample["txt"]
    return sample["__key__"], len(payload) == json.loads(sample["json"])["bytes"]


def _pixels(picture: Any) -> Any:
    import numpy as np

    return np.array(picture.resize((224, 224)))


def _loader(wds: Any, *, folder: Path, decodes: bool, workers: int) -> Any:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    urls = list(map(str, shards_in(folder)))
    dataset = wds.WebDataset(urls, shardshuffle=100, seed=0).shuffle(1000)
    if decodes:
        dataset = dataset.decode("pil").to_tuple("__key__", "jpg").map_tuple(str, _pixels)
    else:
        dataset = dataset.map(_is_whole)
    return wds.WebLoader(
        dataset.batched(BATCH_ROWS),
        batch_size=None,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )


def epoch(module: str, **settings: Any) -> Figures:
    """Opening the shards and starting the workers are timed. Only distinct, right rows count."""
    wds = importlib.import_module(module)
    right: set[str] = set()
    start = time.perf_counter()
    for keys, values in _loader(wds, **settings):
        if settings["decodes"] or values.all():
            right.update(keys)
    rate = len(right) / (time.perf_counter() - start)
    return {Metric.ROWS: len(right), Metric.ROWS_PER_SECOND: rate}


def stop(*, steps: int, **settings: Any) -> tuple[Any, list[str]]:
    """The adapter's state after so many steps, and the keys of the next."""
    loader = _loader(importlib.import_module(ADAPTER), **settings)
    batches = iter(loader)
    for _ in range(steps):
        next(batches)
    return loader.state_dict(), list(next(batches)[0])


def resume(module: str, *, steps: int, state: Any, **settings: Any) -> tuple[float, list[str]]:
    """The seconds to the next batch, and its keys. Without a state, the loader reads up to it."""
    wds = importlib.import_module(module)
    start = time.perf_counter()
    loader = _loader(wds, **settings)
    if state is not None:
        loader.load_state_dict(state)
    batches = islice(loader, steps if state is None else 0, None)
    keys, _ = next(batches)
    return time.perf_counter() - start, list(keys)
