"""Ten million rows with metadata of each kind, and a filter for each."""

import io
import json
import tarfile
from pathlib import Path

from benchmarks.harness.processes import find_program, run
from benchmarks.harness.workspace import emptied

SHARD_COUNT = 500
_SHARD_ROWS = 20_000

FILTERS = {
    "size": ({"by": "size of json", "least": "200"}, _SHARD_ROWS // 100),
    "integer": ({"by": ".width", "below": "400"}, _SHARD_ROWS // 10),
    "float": ({"by": ".score", "least": "0.5"}, _SHARD_ROWS // 2),
    "label": ({"by": ".language", "equals": "de"}, _SHARD_ROWS // 4),
    "caption": ({"by": ".caption", "contains": "heron"}, _SHARD_ROWS // 5),
}
"""Each with how many rows of a shard pass it."""


def write(folder: Path, shard_count: int) -> Path:
    """The shards are hard links to one."""
    first = emptied(folder) / "000000.tar"
    with tarfile.open(first, "w") as tar:
        for n in range(_SHARD_ROWS):
            values = {
                "width": n % 4000,
                "score": (n + 1 / 3) / _SHARD_ROWS,
                "language": ("en", "de", "fr", "ja")[n % 4],
                "caption": f"A photo of the {'kite' if n % 5 else 'heron'} number {n}",
            }
            payload = json.dumps(values).encode().ljust(0 if n % 100 else 200)
            info = tarfile.TarInfo(f"{n:08d}.json")
            info.size = len(payload)
            tar.addfile(info, io.BytesIO(payload))
    rule = ".json:.width;.score;.language;.caption"
    command: list[str | Path] = [find_program("ultar-index"), folder, "--meta-rule", rule]
    run(command)
    for shard_index in range(1, shard_count):
        for suffix in ("", ".utix"):
            (folder / f"{shard_index:06d}.tar{suffix}").hardlink_to(f"{first}{suffix}")
    run(command)
    return folder
