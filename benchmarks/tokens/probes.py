"""The measurements of `cases`, each of which runs in a fresh interpreter."""

import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ultar_dataloader as ultar
from benchmarks.harness.model import Figures, Metric
from benchmarks.reading.probes import peak_bytes
from benchmarks.tokens.inputs import WINDOW_TOKENS

BATCH_SIZE = 64
STRIDE = WINDOW_TOKENS - 1
EPOCH_COUNT = 4
WORKER_COUNT = 2

Epoch = Callable[[int], Iterable[Any]]
"""From a seed, the arrays of all windows."""


def _windows(source: str | list[str]) -> ultar.Dataset:
    return ultar.Dataset(source).windows("tok", length=WINDOW_TOKENS, stride=STRIDE)


def _batches(windows: ultar.Dataset, **options: Any) -> Iterator[Any]:
    stream = windows.stream(shuffle=True, batch_size=BATCH_SIZE, columns=True, **options)
    return (batch["tok"] for batch in stream)


def _ultar(folder: str) -> Epoch:
    windows = _windows(folder)
    return lambda seed: _batches(windows, seed=seed)


def _mapped(folder: str, *, gathers: bool) -> Epoch:
    flat = np.memmap(f"{folder}/tokens", "uint16", "r")
    windows = np.lib.stride_tricks.sliding_window_view(flat, WINDOW_TOKENS)

    def epoch(seed: int) -> Iterator[Any]:
        starts = np.random.default_rng(seed).permutation(np.arange(0, len(windows), STRIDE))
        for batch in np.split(starts, range(BATCH_SIZE, len(starts), BATCH_SIZE)):
            if gathers:
                yield windows[batch]
            else:
                yield np.stack([flat[start : start + WINDOW_TOKENS] for start in batch.tolist()])

    return epoch


def _litdata(folder: str) -> Epoch:
    from litdata.streaming import StreamingDataset, TokensLoader

    dataset = StreamingDataset(folder, item_loader=TokensLoader(WINDOW_TOKENS), shuffle=True)

    def epoch(_seed: int) -> Iterator[Any]:
        # Its windows are views of a mapping that it closes, so each is copied at once.
        batch, count = np.empty((BATCH_SIZE, WINDOW_TOKENS), np.uint16), 0
        for tokens in dataset:
            batch[count] = tokens
            if (count := count + 1) == BATCH_SIZE:
                yield batch
                batch, count = np.empty_like(batch), 0
        yield batch[:count]

    return epoch


_READERS: dict[str, Callable[[str], Epoch]] = {
    "ultar": _ultar,
    "slices": partial(_mapped, gathers=False),
    "gather": partial(_mapped, gathers=True),
    "litdata": _litdata,
}


def windows(*, reader: str, folder: str) -> Figures:
    """The first epoch warms up, and the median of the others counts."""
    epoch, rates = _READERS[reader](folder), []
    for seed in range(EPOCH_COUNT):
        start = time.perf_counter()
        count = sum(batch.size for batch in epoch(seed)) // WINDOW_TOKENS
        rates.append(count / (time.perf_counter() - start))
    return {Metric.ROWS: count, Metric.ROWS_PER_SECOND: statistics.median(rates[1:])}


def some_windows(*, urls: list[str], count: int) -> Figures:
    start = time.perf_counter()
    count = sum(map(len, _batches(_windows(urls), limit=count)))
    return {Metric.ROWS: count, Metric.ROWS_PER_SECOND: count / (time.perf_counter() - start)}


def first_batch(*, folder: str) -> Figures:
    start = time.perf_counter()
    windows = _windows(folder)
    next(_batches(windows))
    seconds = time.perf_counter() - start
    return {Metric.ROWS: len(windows), Metric.SECONDS: seconds, Metric.PEAK_BYTES: peak_bytes()}


def _texts_in(path: str | Path) -> Iterator[str]:
    with open(path) as lines:
        yield from (json.loads(line)["text"] for line in lines)


def _encoder(path: str) -> Callable[[list[str]], list[list[int]]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return lambda texts: [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]


def _free_tokens(text: str) -> Any:
    """About as many tokens as words, for next to no work."""
    return np.frombuffer(text.encode(), np.uint16, len(text) // 5)


def _encode_for_free(texts: list[str]) -> list[Any]:
    return list(map(_free_tokens, texts))


def _free_tokens_in(path: str) -> Iterator[Any]:
    yield from map(_free_tokens, _texts_in(path))


def _rate(count: int, start: float) -> Figures:
    return {Metric.ROWS: count, Metric.ROWS_PER_SECOND: count / (time.perf_counter() - start)}


def _files(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).glob("*.jsonl")))


def tokenize(*, folder: str, out: str, tokenizer: str | None = None) -> Figures:
    """A real tokenizer has threads of its own. Without one, there are processes as for LitData."""
    encode = _encoder(tokenizer) if tokenizer else _encode_for_free
    call = partial(ultar.tokenize, _files(folder), out, column="text", key="id", dtype="uint16")
    start = time.perf_counter()
    if tokenizer:
        return _rate(len(call(encode)), start)
    with ProcessPoolExecutor(WORKER_COUNT) as pool:
        return _rate(len(call(encode, executor=pool)), start)


def tokenizer_alone(*, folder: str, out: str, tokenizer: str) -> Figures:
    encode = _encoder(tokenizer)
    texts = [text for path in _files(folder) for text in _texts_in(path)]
    start = time.perf_counter()
    return _rate(sum(len(encode(texts[i : i + 1000])) for i in range(0, len(texts), 1000)), start)


def optimize(*, folder: str, out: str) -> Figures:
    import litdata

    start = time.perf_counter()
    litdata.optimize(
        _free_tokens_in,
        _files(folder),
        out,
        chunk_size=WINDOW_TOKENS * 8192,
        item_loader=litdata.TokensLoader(),
        num_workers=WORKER_COUNT,
        # Spawned workers would import torch again, on the clock.
        start_method="fork",
        verbose=False,
    )
    chunks = json.loads(Path(out, "index.json").read_text())["chunks"]
    return _rate(sum(chunk["chunk_size"] for chunk in chunks), start)
