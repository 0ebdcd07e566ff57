"""Write the inputs of the archive cases. Deflate must meet real JPEG and text, not noise."""

import gzip
import io
import json
import random
import tarfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.tokens.inputs import words

SHARD_COUNT = 2
SUFFIXES = {"tar": ".tar", "gzip": ".tar.gz", "stored": ".zip", "deflated": ".zip"}
"""Each form has a folder of its name."""

_METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}
_WORDS_PER_ROW = 300


def _photos(count: int, seed: int) -> Iterator[tuple[str, bytes]]:
    """Each is another part of a photograph, so no two share their bytes."""
    from PIL import Image
    from skimage import data

    rng = random.Random(seed)
    sources = [Image.fromarray(load()) for load in (data.astronaut, data.coffee, data.chelsea)]
    for _ in range(count):
        source, file = rng.choice(sources), io.BytesIO()
        box = (rng.uniform(0, 100), rng.uniform(0, 100), *source.size)
        source.resize((720, 540), Image.Resampling.BILINEAR, box).save(file, "JPEG", quality=95)
        yield "jpg", file.getvalue()


def _text(count: int, seed: int) -> Iterator[tuple[str, bytes]]:
    every = words(count * _WORDS_PER_ROW, seed=seed)
    for start in range(0, len(every), _WORDS_PER_ROW):
        yield "txt", " ".join(every[start : start + _WORDS_PER_ROW]).encode()


def _write(path: Path, form: str, members: dict[str, bytes]) -> None:
    path.parent.mkdir(exist_ok=True)
    if form in _METHODS:
        with zipfile.ZipFile(path, "w", _METHODS[form]) as archive:
            for name, payload in members.items():
                archive.writestr(name, payload)
        return
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as tar:
        for name, payload in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(payload)
            tar.addfile(info, io.BytesIO(payload))
    path.write_bytes(gzip.compress(plain.getvalue(), 6) if form == "gzip" else plain.getvalue())


def shards(*, folder: str, kind: str, count: int, forms: list[str]) -> dict[str, int]:
    """The same rows in each form: a photo or a text, and a small JSON."""

    def write(number: int) -> int:
        members = {}
        rows = {"photos": _photos, "text": _text}[kind](count // SHARD_COUNT, number)
        for i, (field, payload) in enumerate(rows):
            members[f"{number}{i:07d}.{field}"] = payload
            members[f"{number}{i:07d}.json"] = json.dumps({"bytes": len(payload)}).encode()
        for form in forms:
            _write(Path(folder, form, f"{number}{SUFFIXES[form]}"), form, members)
        return sum(map(len, members.values()))

    with ThreadPoolExecutor(SHARD_COUNT) as pool:
        return {"bytes": sum(pool.map(write, range(SHARD_COUNT)))}
