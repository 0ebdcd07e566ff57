"""Huge datasets on a small disk."""

import tempfile
from pathlib import Path

from benchmarks.harness.processes import find_program, run
from benchmarks.harness.runner import progress
from benchmarks.harness.workspace import Shards, emptied


def link_many(seeds: Shards, shard_count: int, folder: Path) -> Path:
    """Fill a folder with hard links to a few real shards and their indexes, and a manifest."""
    indexer = find_program("ultar-index")
    progress(f"linking {shard_count:,} shards")
    emptied(folder)
    # Hard links cannot leave a file system, so they start from copies beside the folder.
    with tempfile.TemporaryDirectory(dir=folder.parent) as originals:
        for path in seeds.paths:
            Path(originals, path.name).write_bytes(path.read_bytes())
        run([indexer, originals, "--quiet"])
        for shard_index in range(shard_count):
            # Taking the seeds in turn keeps each below ext4's limit of 65,000 links.
            name = seeds.paths[shard_index % len(seeds.paths)].name
            for suffix in ("", ".utix"):
                link = folder / f"{shard_index:06d}.tar{suffix}"
                link.hardlink_to(Path(originals, name + suffix))
    run([indexer, folder, "--quiet"])
    return folder
