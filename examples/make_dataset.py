"""Write a small dataset of JPEG images, each a light or a dark square: FOLDER [ROWS]."""

import io
import json
import random
import sys
import tarfile
from pathlib import Path

from PIL import Image

SHARD_COUNT = 4


def members(number: int) -> dict[str, bytes]:
    rng = random.Random(number)
    label, width = rng.randrange(2), rng.randrange(32, 96)
    pixels = bytes(rng.randrange(128) + 127 * label for _ in range(3 * width * width))
    jpeg = io.BytesIO()
    Image.frombytes("RGB", (width, width), pixels).save(jpeg, "JPEG")
    return {
        "jpg": jpeg.getvalue(),
        "cls": str(label).encode(),
        "json": json.dumps({"label": label, "width": width}).encode(),
    }


def write(folder: Path, row_count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(SHARD_COUNT):
        start, stop = (row_count * i // SHARD_COUNT for i in (shard, shard + 1))
        with tarfile.open(folder / f"train-{shard:03d}.tar", "w") as tar:
            for number in range(start, stop):
                for field, payload in members(number).items():
                    info = tarfile.TarInfo(f"{number:06d}.{field}")
                    info.size = len(payload)
                    tar.addfile(info, io.BytesIO(payload))


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 240)
