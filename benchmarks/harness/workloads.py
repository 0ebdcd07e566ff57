"""Write the workloads that every speed target refers to.

    python -m benchmarks.harness.workloads WORKLOAD DIR

text   8 shards x 61,000 rows: .txt (about 1.5 KB) + .json        2.6 GB
image  8 shards x  2,500 rows: .jpg (about 110 KB) + .json + .cls 2.3 GB
video  1 shard  x  4,000 rows: .mp4 (about 1 MB) + .json          4.0 GB

Every member has a pax header. Sizes are log-normal and seeded.
Payloads are random bytes, not decodable media.
"""

import argparse
import json
import math
import random
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

SIGMA = 0.5


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    shard_count: int
    rows_per_shard: int
    fields: tuple[str, ...]
    """The field of random bytes, then `json`, then perhaps `cls`."""
    mean_bytes: int
    distinct_count: int | None = None
    """Only so many shards are written, and the others are hard links to them."""

    @property
    def row_count(self) -> int:
        return self.shard_count * self.rows_per_shard

    def scaled(self, scale: float) -> "Workload":
        """Shrink whichever is larger: the number of shards, or the rows in each."""
        if self.shard_count > self.rows_per_shard:
            return replace(self, shard_count=math.ceil(self.shard_count * scale))
        return replace(self, rows_per_shard=math.ceil(self.rows_per_shard * scale))


TEXT = Workload(
    name="text", shard_count=8, rows_per_shard=61_000, fields=("txt", "json"), mean_bytes=1_500
)
IMAGE = Workload(
    name="image",
    shard_count=8,
    rows_per_shard=2_500,
    fields=("jpg", "json", "cls"),
    mean_bytes=110_000,
)
VIDEO = Workload(
    name="video", shard_count=1, rows_per_shard=4_000, fields=("mp4", "json"), mean_bytes=1_000_000
)
STANDARD = {workload.name: workload for workload in (TEXT, IMAGE, VIDEO)}

NFS = replace(IMAGE, name="nfs", shard_count=32, rows_per_shard=12_000, distinct_count=2)

# These stress counts rather than bytes, so their rows are tiny.
_TINY = replace(TEXT, mean_bytes=100)
MANY_SHARDS = replace(_TINY, name="many-shards", shard_count=10_000, rows_per_shard=4)
LARGE_SHARD = replace(_TINY, name="large-shard", shard_count=1, rows_per_shard=250_000)
BILLION_SEED = replace(_TINY, name="billion-seed", shard_count=4, rows_per_shard=10_000)


def _member(name: str, payload: bytes) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = len(payload)
    info.mtime = 1_700_000_000.5  # A fraction forces a pax header, as webdataset's TarWriter does.
    return info.tobuf(tarfile.PAX_FORMAT) + payload + bytes(-len(payload) % 512)


def write(workload: Workload, folder: Path) -> None:
    # Published figures refer to these exact bytes, so the order of the draws must not change.
    rng = random.Random(workload.name)
    mu = math.log(workload.mean_bytes) - SIGMA**2 / 2
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{workload.name}-{i:05d}.tar" for i in range(workload.shard_count)]
    distinct_count = workload.distinct_count or workload.shard_count
    for shard_index, path in enumerate(paths):
        if shard_index >= distinct_count:
            path.hardlink_to(paths[shard_index % distinct_count])
            continue
        with open(path, "wb") as tar:
            for row_index in range(workload.rows_per_shard):
                key = f"{shard_index:05d}{row_index:07d}"
                size = int(rng.lognormvariate(mu, SIGMA)) + 1
                label = rng.randrange(1000)
                meta = {"key": key, "label": label, "width": rng.randrange(64, 2048), "bytes": size}
                tar.write(_member(f"{key}.{workload.fields[0]}", rng.randbytes(size)))
                tar.write(_member(f"{key}.json", json.dumps(meta).encode()))
                if "cls" in workload.fields:
                    tar.write(_member(f"{key}.cls", str(label).encode()))
            tar.write(bytes(1024))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=STANDARD)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    write(STANDARD[arguments.workload], arguments.folder)
