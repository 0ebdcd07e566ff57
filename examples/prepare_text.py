"""From JSON Lines to a shuffled stream of tokens. Kill it at any moment, and run it again.

python examples/prepare_text.py FOLDER [--die-after COUNT]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import ultar_dataloader as ultar


def write_documents(path: Path) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        for number in range(2000):
            words = rng.choices(
                ["tar", "shard", "row", "index"], k=int(rng.lognormvariate(4, 1)) + 1
            )
            print(json.dumps({"id": f"doc{number}", "text": " ".join(words)}), file=file)


class Tokenizer:
    """A stand-in for a real one: each word becomes two bytes."""

    def __init__(self, die_after: int | None) -> None:
        self.count = 0
        self._die_after = die_after

    def __call__(self, samples: list[dict[str, Any]]) -> list[dict[str, bytes]]:
        self.count += len(samples)
        if self._die_after and self.count > self._die_after:
            os.kill(os.getpid(), signal.SIGKILL)
        tokens = [[zlib.crc32(word) % 2**16 for word in x["text"].split()] for x in samples]
        return [{"tok": np.array(each, np.uint16).tobytes()} for each in tokens]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--die-after", type=int)
    arguments = parser.parse_args()
    documents, shards = arguments.folder / "docs.jsonl", arguments.folder / "shards"
    if not documents.exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        write_documents(documents)

    pack = ["pack", documents, shards, "--records", "--key-column", "id", "--shard-size", "1MB"]
    subprocess.run([sys.executable, "-m", "ultar_dataloader", *pack], check=True, stdout=sys.stderr)

    tokenizer = Tokenizer(arguments.die_after)
    dataset = ultar.Dataset(shards).derive(tokenizer, arguments.folder / "tokens", batch_size=64)
    lengths = dataset.sizes("tok") // 2
    fitting = dataset.select((lengths >= 20) & (lengths <= 200))

    seen = [len(np.frombuffer(x["tok"], np.uint16)) for x in fitting.stream(shuffle=True, seed=1)]
    print(json.dumps({"tokenized": tokenizer.count, "documents": len(seen), "tokens": sum(seen)}))


if __name__ == "__main__":
    main()
