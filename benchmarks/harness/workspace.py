"""Keep the workloads, and the scratch folders that hold everything derived from them."""

import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from benchmarks.harness import workloads
from benchmarks.harness.listing import Tally, listed_rows, shards_in, span_bytes, write_listing
from benchmarks.harness.runner import progress
from benchmarks.harness.workloads import Workload

T = TypeVar("T")


def emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def link_shards(*, source: Path, links: Path) -> None:
    """Point links at the shards, for a tool that writes beside whatever it reads."""
    links.mkdir(parents=True, exist_ok=True)
    for shard in shards_in(source):
        link = links / shard.name
        link.unlink(missing_ok=True)
        link.symlink_to(shard)


class Shards:
    """One workload on disk. Nothing is written until a selected case asks for it."""

    def __init__(self, workload: Workload, *, data: Path, scratch: Path) -> None:
        self.workload = workload
        self.scratch = scratch / workload.name
        self._folder = data / workload.name

    @cached_property
    def folder(self) -> Path:
        if not shards_in(self._folder):
            progress(f"writing the workload {self._folder}")
            # An interrupted run must not leave something that passes for a whole workload.
            unfinished = emptied(self._folder.with_suffix(".unfinished"))
            workloads.write(self.workload, unfinished)
            unfinished.rename(self._folder)
        return self._folder

    @cached_property
    def paths(self) -> list[Path]:
        return shards_in(self.folder)

    @cached_property
    def total_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def derived(self, name: str, build: Callable[[Path], object]) -> Path:
        """A scratch folder that `build` fills, kept between runs while the shards stay the same."""
        stamp = self.scratch / f"{name}.stamp"
        if not stamp.exists() or stamp.read_text() != self._fingerprint:
            progress(f"preparing {name} for {self.workload.name}")
            self.rebuild(name, build)
        return self.scratch / name

    def rebuild(self, name: str, build: Callable[[Path], T]) -> T:
        stamp = self.scratch / f"{name}.stamp"
        stamp.unlink(missing_ok=True)
        built = build(emptied(self.scratch / name))
        stamp.write_text(self._fingerprint)
        return built

    @cached_property
    def _fingerprint(self) -> str:
        return repr([(str(path), path.stat().st_mtime_ns) for path in self.paths])

    @cached_property
    def listing(self) -> Path:
        def build(folder: Path) -> None:
            with ProcessPoolExecutor() as pool:
                list(pool.map(partial(write_listing, listing_folder=folder), self.paths))

        return self.derived("listing", build)

    def expected_tally(self, *, whole_rows: bool) -> Tally:
        """What an epoch holds, field by field or with each row taken as one span."""
        by_field, by_span = self._tallies
        return by_span if whole_rows else by_field

    @cached_property
    def _tallies(self) -> tuple[Tally, Tally]:
        row_count = field_bytes = field_sum = row_bytes = row_sum = 0
        for path in self.paths:
            for row in listed_rows(path, self.listing, len(self.workload.fields)):
                row_count += 1
                field_bytes += sum(member.payload_bytes for member in row)
                field_sum += sum(member.last_byte for member in row)
                row_bytes += span_bytes(row)
                row_sum += row[-1].last_byte
        return Tally(row_count, field_bytes, field_sum), Tally(row_count, row_bytes, row_sum)


class Workspace:
    def __init__(self, *, data: Path, scratch: Path, scale: float) -> None:
        # Shrunken workloads must never be taken for the standard ones.
        subfolder = "" if scale == 1 else f"scale-{scale:g}"
        self.scratch = scratch.resolve() / subfolder
        self.scale = scale
        self.data = data.resolve() / subfolder
        self._shards: dict[Workload, Shards] = {}

    def shards(self, workload: Workload) -> Shards:
        fresh = Shards(workload.scaled(self.scale), data=self.data, scratch=self.scratch)
        return self._shards.setdefault(workload, fresh)
