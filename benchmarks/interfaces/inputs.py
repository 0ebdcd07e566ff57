"""Write rows that nothing was tuned to in each form, and say what every feature must give."""

import gzip
import io
import json
import shutil
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import ultar_dataloader as ultar
from benchmarks.harness.processes import find_program, run
from benchmarks.tokens.inputs import words

SHARD_COUNT, WINDOW_TOKENS, SIZE_MAX = 12, 256, 1 << 20
FOLDERS = ("tar", "version", "zip", "tar.gz")


def key_of(number: int) -> str:
    """A third are too long for a tar header."""
    deep = "" if number % 3 else "pages-from-a-site-with-a-long-address/" * 3
    return f"crawl/part-{number // 700:04d}/{deep}{number:08d}"


def noted(samples: list[Any]) -> list[dict[str, str]]:
    return [{"note": sample["__key__"][-8:]} for sample in samples]


class Rows:
    """Each row's number ends its key, and tells what it holds."""

    def __init__(self, folder: str | Path, count: int) -> None:
        self.folder, self.count, rng = Path(folder), count, np.random.default_rng(0)
        self.sizes = rng.lognormal(6, 1.3, count).clip(16, SIZE_MAX).astype(int).tolist()
        self.starts = rng.integers(0, SIZE_MAX, count).tolist()
        self.shuffled = rng.permutation(count).tolist()
        shares = rng.lognormal(0, 1, SHARD_COUNT).cumsum()
        self.bounds = [0, *(shares / shares[-1] * count).astype(int).tolist()]

    @cached_property
    def _words(self) -> bytes:
        return " ".join(words(SIZE_MAX // 2, seed=0)).encode()

    def text(self, number: int, feature: str = "tar") -> bytes:
        if feature == "version" and number % 50 == 1:
            return b"in place of %d" % number
        return self._words[self.starts[number] : self.starts[number] + self.sizes[number]]

    def numbers(self, feature: str) -> Sequence[int]:
        """The rows of a feature's dataset, in its order."""
        every = range(self.count)
        match feature:
            case "select":
                return [n for n in every if self.sizes[n] > 300]
            case "split":
                return list(json.loads((self.folder / "split.json").read_text()))
            case "version":
                return [n for n in every if n % 50]
            case "attach":
                return list(self.shuffled)
            case "windows":
                return range(sum(size // 8 for size in self.sizes) // WINDOW_TOKENS)
        return every

    def dataset(self, feature: str) -> ultar.Dataset:
        at = self.folder
        if feature == "windows":
            return ultar.Dataset(at / "tokens").windows("tok", length=WINDOW_TOKENS)
        dataset = ultar.Dataset(self.shards(feature))
        match feature:
            case "select":
                return dataset.select(lambda rows: rows.sizes("txt") > 300)
            case "split":
                return dataset.split([0.9, 0.1])[0]
            case "join":
                return dataset.join(at / "notes.csv", on="key")
            case "derive":
                return dataset.derive(noted, at / "derived", tag="1")
            case "attach":
                return ultar.Dataset.from_table(at / "names.csv", key="id").attach(dataset, "txt")
        return dataset

    def shards(self, feature: str) -> Path:
        return self.folder / (feature if feature in FOLDERS else "tar")

    def paths(self, feature: str) -> list[str]:
        suffix = "tar" if feature == "version" else feature
        return sorted(map(str, self.shards(feature).glob(f"*.{suffix}")))

    def stream(self, feature: str) -> Any:
        dataset = self.dataset(feature)
        match feature:
            case "mix":
                return ultar.mix([dataset, self.dataset("version")], [3, 1], limit=self.count)
            case "weights":
                return dataset.stream(shuffle=True, weights=1 + np.arange(self.count) % 2)
            case "plan":
                lengths = dataset.sizes("txt")
                return dataset.stream(shuffle=True, plan=ultar.Bins(lengths, int(lengths.max())))
        return dataset.stream(shuffle=True)


def _write_shard(rows: Rows, shard: int) -> None:
    tar, zipped, gzipped = (rows.folder / x / f"{shard:02d}.{x}" for x in ("tar", "zip", "tar.gz"))
    with tarfile.open(tar, "w") as plain, zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as z:
        for n in range(*rows.bounds[shard : shard + 2]):
            fields = {"txt": rows.text(n), "json": n % 5 < 2 and b"{}", "cls": n % 11 == 0 and b"7"}
            for field, payload in fields.items():
                if payload:
                    info = tarfile.TarInfo(f"{key_of(n)}.{field}")
                    info.size = len(payload)
                    plain.addfile(info, io.BytesIO(payload))
                    z.writestr(info.name, payload)
    with tar.open("rb") as source, gzip.open(gzipped, "wb", 6) as target:
        shutil.copyfileobj(source, target)
    (rows.folder / "version" / tar.name).hardlink_to(tar)


def write(*, folder: str, count: int) -> dict[str, int]:
    """The indexes and the cache are left as a second job finds them."""
    rows, program = Rows(folder, count), find_program("ultar-dataloader")

    def lines(name: str, *parts: Iterable[str]) -> Path:
        (rows.folder / name).write_text("".join(f"{line}\n" for part in parts for line in part))
        return rows.folder / name

    for name in FOLDERS:
        rows.shards(name).mkdir()
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_write_shard, rows), range(SHARD_COUNT)))
    lines("notes.csv", ["key,note"], (f"{key_of(n)},{n:08d}" for n in rows.shuffled))
    lines("names.csv", ["id,txt"], (f"{key_of(n)},{key_of(n)}.txt" for n in rows.shuffled))
    new = (f"{key_of(n)},{rows.text(n, 'version').decode()}" for n in range(1, count, 50))
    gone = lines("gone.txt", map(key_of, range(0, count, 50)))
    for name in FOLDERS:
        ultar.index(rows.shards(name), keys=True)
    run([program, "commit", version := rows.shards("version")])
    run([program, "delete", version, "--keys-from", gone])
    run([program, "commit", version, "--overlay", lines("new.csv", ["key,txt"], new)])
    # The tokens count up through all documents, so that a window tells its number.
    ends = np.cumsum([0, *(size // 8 for size in rows.sizes)])

    def encode(texts: list[str]) -> list[Any]:
        return [np.arange(*ends[int(x) : int(x) + 2]) if x.isdigit() else [0] for x in texts]

    documents = lines("documents.jsonl", (f'{{"text": "{n}"}}' for n in range(count)))
    ultar.tokenize(documents, rows.folder / "tokens", encode, tag="1")
    keys = rows.dataset("split").metadata("__key__")
    lines("split.json", [json.dumps([int(key[-8:]) for key in keys])])
    return {name: len(rows.dataset(name)) for name in ("join", "derive", "attach", "windows")}
