"""Write the inputs of the token cases. Each function is a probe, and fills one folder."""

import itertools
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ultar_dataloader as ultar

WINDOW_TOKENS = 2049
VOCABULARY = 50_000
FILE_COUNT = 4
TOKENIZER = "tokenizer.json"


def _tokens(token_count: int) -> NDArray[np.uint16]:
    return np.random.default_rng(0).integers(VOCABULARY, size=token_count, dtype=np.uint16)


def _lengths(mean: int, count: int) -> NDArray[np.int64]:
    return np.ceil(np.random.default_rng(0).lognormal(np.log(mean - 0.5) - 0.5, 1, count)).astype(
        int
    )


def _spans(mean: int, total: int) -> list[tuple[int, int]]:
    """Documents that cover exactly that total."""
    ends = np.cumsum(_lengths(mean, 2 * total // mean + 1))
    bounds = [0, *ends[ends < total].tolist(), total]
    return list(itertools.pairwise(bounds))


def _write_lines(folder: str, texts: list[str]) -> None:
    for i, numbers in enumerate(np.array_split(np.arange(len(texts)), FILE_COUNT)):
        lines = (f'{{"id": "{n:09d}", "text": {json.dumps(texts[n])}}}\n' for n in numbers.tolist())
        Path(folder, f"{i}.jsonl").write_text("".join(lines))


def pairs(*, folder: str, mean: int, token_count: int) -> dict[str, int]:
    """They come from `tokenize`, so they have all that a user's have."""
    tokens, spans = _tokens(token_count), _spans(mean, token_count)

    def encode(texts: list[str]) -> list[Any]:
        return [tokens[slice(*spans[int(text)])] for text in texts]

    _write_lines(folder, list(map(str, range(len(spans)))))
    options: dict[str, Any] = {"column": "text", "key": "id", "dtype": "uint16", "tag": "spans"}
    ultar.tokenize(f"{folder}/*.jsonl", f"{folder}/pairs", encode, **options)
    return {"count": len(spans)}


def flat_file(*, folder: str, token_count: int) -> dict[str, int]:
    _tokens(token_count).tofile(f"{folder}/tokens")
    return {}


def litdata_chunks(*, folder: str, token_count: int) -> dict[str, int]:
    """Its windows take no notice of documents, so one set of chunks serves all lengths."""
    from litdata.streaming import Cache, TokensLoader

    cache = Cache(folder, chunk_size=WINDOW_TOKENS * 8192, item_loader=TokensLoader(WINDOW_TOKENS))
    tokens = _tokens(token_count)
    for number, (start, end) in enumerate(_spans(25_000, token_count)):
        cache[number] = tokens[start:end]
    cache.done()
    cache.merge()
    return {}


def words(count: int, *, seed: int = 0) -> list[str]:
    """Made-up words, whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(seed)
    letters = rng.integers(ord("a"), ord("z") + 1, (8000, 7), np.uint8)
    known = [row[: 2 + i % 6].tobytes().decode() for i, row in enumerate(letters)]
    shares = 1 / np.arange(1, len(known) + 1)
    return [known[i] for i in rng.choice(len(known), count, p=shares / shares.sum()).tolist()]


def text(*, folder: str, mean: int, word_count: int) -> dict[str, int]:
    every = words(word_count)
    texts = [" ".join(every[start:end]) for start, end in _spans(mean, word_count)]
    _write_lines(folder, texts)
    return {"count": len(texts)}


def tokenizer(*, folder: str) -> dict[str, int]:
    """Byte-level BPE, with room for each word to be one token."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, show_progress=False)
    trained.train_from_iterator([" ".join(words(200_000))], trainer)
    trained.save(f"{folder}/{TOKENIZER}")
    return {}


def hollow_pair(*, folder: str, mean: int, count: int) -> dict[str, int]:
    """A real .idx, as Megatron writes it, beside a .bin that is one hole."""
    lengths = _lengths(mean, count)
    # Version 1, and the code of uint16.
    head = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1)
    arrays = lengths.astype("<i4"), 2 * (lengths.cumsum() - lengths), np.arange(count + 1)
    Path(folder, "seed.idx").write_bytes(head + b"".join(array.tobytes() for array in arrays))
    with Path(folder, "seed.bin").open("wb") as file:
        file.truncate(2 * lengths.sum())
    return {"token_count": int(lengths.sum())}
