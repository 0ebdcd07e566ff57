"""The cases and targets of gzipped tars and zips."""

import math
from collections.abc import Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks.archives.inputs import SHARD_COUNT, SUFFIXES
from benchmarks.archives.probes import INDEX_PERCENT_MAX, percent_of, shards_in
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    Results,
    Target,
    at_least,
    at_most,
    figure,
    ratio,
)
from benchmarks.harness.processes import (
    find_program,
    measure_probe,
    require_module,
    run,
    run_probe,
    run_timed,
)
from benchmarks.harness.workspace import Workspace, emptied
from benchmarks.remote.server import serving

RATE = Metric.ROWS_PER_SECOND
LISTING, PLAIN = "`tar -tzf`", "a plain tar"

_SEEKER_MODULES = {
    "rapidgzip": "rapidgzip",
    "indexed_gzip": "indexed_gzip",
    "ratarmount": "ratarmountcore",
}


def _times(bound: float, words: str, *names: str) -> Target:
    def lead(results: Results) -> float:
        return results.figure(ULTAR, RATE) / max(results.medians(names, RATE))

    return at_least(bound, f"times the rate of {words}", lead)


class _Rows:
    """The cases on photos, or on text."""

    def __init__(self, workspace: Workspace, kind: str, count: int, forms: list[str]) -> None:
        self.root, self.kind, self.forms = workspace.scratch / "archives" / kind, kind, forms
        self.count = 4 * SHARD_COUNT * math.ceil(count * workspace.scale / SHARD_COUNT / 4)

    @cached_property
    def _written(self) -> Path:
        if self.kind == "photos":
            require_module("skimage")
        folder = emptied(self.root / "shards")
        sizes = {"kind": self.kind, "count": self.count, "forms": self.forms}
        run_probe("archives.inputs.shards", under=(), folder=folder, **sizes)
        return folder

    def _probe(self, name: str, due: int, **arguments: Any) -> Figures:
        under = ["env", f"XDG_CACHE_HOME={emptied(self.root / 'cache')}"]
        figures = measure_probe(f"archives.probes.{name}", under=under, **arguments)
        if figures[Metric.ROWS] != due:
            raise MeasurementError(f"{name} gave {figures[Metric.ROWS]:,} right rows, not {due:,}")
        return figures

    def _index_percent(self, form: str) -> Figures:
        folder = self._written / form
        return {Metric.INDEX_PERCENT: percent_of(shards_in(folder), folder.glob("*.utix"))}

    def _ours(self, form: str, **options: Any) -> Figures:
        run([find_program("ultar-index"), folder := self._written / form, "--quiet"])
        figures = self._probe("ours", options.get("limit", self.count), folder=folder, **options)
        return figures | self._index_percent(form)

    def shuffled(self) -> Case:
        # So few of all rows that neighbours seldom share their work.
        limit = self.count // 4

        @cache
        def indexed(tool: str) -> tuple[dict[str, Any], dict[str, Any]]:
            require_module(_SEEKER_MODULES[tool])
            indexes = emptied(self.root / tool)
            given = {"tool": tool, "folder": self._written / "gzip", "indexes": indexes}
            return given, run_probe("archives.probes.seek_points", under=(), **given)

        def peer(tool: str) -> Figures:
            given, made = indexed(tool)
            figures = self._probe("seeker", limit, spacing=made["spacing"], limit=limit, **given)
            return figures | {Metric.INDEX_PERCENT: made["percent"]}

        share = figure(Metric.INDEX_PERCENT)
        return Case(
            f"archives/gzip/shuffled/{self.kind}",
            f"{self.kind} in a tar.gz, shuffled",
            [
                Contender(ULTAR, partial(self._ours, "gzip", shuffle=True, limit=limit)),
                *(Contender(x, partial(peer, x), is_peer=True) for x in _SEEKER_MODULES),
            ],
            [
                _times(2, "the best peer", *_SEEKER_MODULES),
                at_most(INDEX_PERCENT_MAX, "percent of the shard for its index", share),
            ],
            compared_by=RATE,
        )

    def epoch(self, *, in_blocks: bool) -> Case:
        def webdataset() -> Figures:
            require_module("webdataset")
            folder = self._written / "gzip"
            return self._probe("webdataset", self.count, folder=folder, shuffles=in_blocks)

        return Case(
            f"archives/gzip/{'blocks' if in_blocks else 'ordered'}/{self.kind}",
            f"{self.kind} in a tar.gz, {'shuffled in blocks' if in_blocks else 'in order'}",
            [
                Contender(ULTAR, partial(self._ours, "gzip", shuffle=in_blocks and "blocks")),
                Contender("webdataset", webdataset, is_peer=True, runs_once=True),
            ],
            [_times(2, "webdataset", "webdataset")],
            compared_by=RATE,
        )

    def indexing(self) -> Case:
        def ours() -> Figures:
            command = [find_program("ultar-index"), "--force", "--quiet", self._written / "gzip"]
            return run_timed([list(map(str, command))]).figures | self._index_percent("gzip")

        def listing() -> Figures:
            shards = shards_in(self._written / "gzip")
            return run_timed([[find_program("tar"), "-tzf", x] for x in shards]).figures

        def ratarmount() -> Figures:
            require_module("ratarmountcore")
            folder, indexes = self._written / "gzip", emptied(self.root / "indexes")
            name = "archives.probes.ratarmount_indexes"
            return measure_probe(name, folder=folder, indexes=indexes)

        return Case(
            f"archives/gzip/index/{self.kind}",
            f"indexing {self.kind} in a tar.gz",
            [
                Contender(ULTAR, ours),
                Contender(LISTING, listing),
                Contender("ratarmount", ratarmount, is_peer=True),
            ],
            [
                at_least(bound, f"times as fast as {x}", ratio(Metric.SECONDS, of=x, to=ULTAR))
                for bound, x in ((2, LISTING), (1, "ratarmount"))
            ],
        )

    def zipped(self, form: str) -> Case:
        def zip_file(thread_count: int) -> Figures:
            folder = self._written / form
            return self._probe("zip_file", self.count, folder=folder, thread_count=thread_count)

        peers = [
            Contender(name, partial(zip_file, count), is_peer=True, tool="`zipfile`")
            for count, name in enumerate(("`zipfile`", "`zipfile`, two threads"), 1)
        ]
        contenders = [Contender(ULTAR, partial(self._ours, form, shuffle=True)), *peers]
        targets = [_times(2, "`zipfile`", *(peer.name for peer in peers))]
        if form == "stored":
            contenders.append(Contender(PLAIN, partial(self._ours, "tar", shuffle=True)))
            targets.append(_times(0.9, PLAIN, PLAIN))
        title = f"{form} {self.kind} in a zip, shuffled"
        return Case(
            f"archives/zip/{form}/{self.kind}", title, contenders, targets, compared_by=RATE
        )

    def remote(self) -> Case:
        def measure() -> Figures:
            # Without the index that another case has put beside it.
            folder = emptied(self.root / "served")
            (folder / "0.zip").hardlink_to(self._written / "stored/0.zip")
            with serving(folder) as server:
                self._probe("opening", self.count // SHARD_COUNT, url=server.url + "0.zip")
            return {
                Metric.REQUESTS: server.request_count,
                Metric.PAYLOAD_REQUESTS: server.payload_request_count,
                Metric.BYTES_READ: server.payload_bytes,
            }

        return Case(
            f"archives/zip/remote/{self.kind}",
            f"indexing a remote zip of {self.kind}",
            [Contender(ULTAR, measure, runs_once=True)],
            [at_most(3, "requests for the zip's bytes", figure(Metric.PAYLOAD_REQUESTS))],
            compared_by=Metric.REQUESTS,
        )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    photos = _Rows(workspace, "photos", 800, list(SUFFIXES))
    text = _Rows(workspace, "text", 16_000, ["gzip", "stored"])
    yield photos.shuffled()
    yield from (rows.epoch(in_blocks=False) for rows in (photos, text))
    yield text.epoch(in_blocks=True)
    yield from (rows.indexing() for rows in (photos, text))
    yield from map(photos.zipped, ("stored", "deflated"))
    yield text.remote()
