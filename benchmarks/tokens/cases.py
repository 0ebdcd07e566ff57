"""The cases and targets of tokens, each on short, usual and long documents."""

import math
import shutil
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    MeasurementError,
    Metric,
    Target,
    at_least,
    at_most,
    figure,
    peak_at_most,
    ratio,
)
from benchmarks.harness.processes import (
    find_program,
    measure_probe,
    require_module,
    run,
    run_probe,
)
from benchmarks.harness.workspace import Workspace, emptied
from benchmarks.remote.server import serving
from benchmarks.tokens.inputs import TOKENIZER, WINDOW_TOKENS

MEAN_TOKENS = {"short": 33, "usual": 700, "long": 25_000}
MAPPED, GATHER = "`numpy.memmap`, sliced", "`numpy.memmap`, gathered"
LITDATA, ALONE, MEGATRON = "LitData", "the tokenizer alone", ".bin and .idx"
RATE = Metric.ROWS_PER_SECOND

_LINK_COUNT = 1000
_STRIDE = WINDOW_TOKENS - 1


def _environment(root: Path) -> list[str]:
    """Each run has empty caches. LitData would look for updates, and empty a shared folder."""
    caches = emptied(root / "caches")
    names = ("XDG_CACHE_HOME", "DATA_OPTIMIZER_CACHE_FOLDER", "DATA_OPTIMIZER_DATA_CACHE_FOLDER")
    return ["env", "LITDATA_DISABLE_VERSION_CHECK=1", *(f"{x}={caches / x}" for x in names)]


@cache
def _input(root: Path, writer: str, **sizes: int) -> tuple[Path, dict[str, Any]]:
    folder = emptied(root / "-".join([writer, *map(str, sizes.values())]))
    name = f"tokens.inputs.{writer}"
    return folder, run_probe(name, under=_environment(root), folder=folder, **sizes)


def _times(bound: float, other: str, scope: str) -> Target:
    return at_least(
        bound, f"times the rate of {other}", ratio(RATE, of=ULTAR, to=other), scope=scope
    )


class _Documents:
    """The cases on documents of one mean length."""

    def __init__(self, workspace: Workspace, kind: str) -> None:
        self.root, self.scale = workspace.scratch / "tokens", workspace.scale
        self.kind, self.mean = kind, MEAN_TOKENS[kind]
        self.token_count = self._scaled(128_000_000)

    def _scaled(self, token_count: int) -> int:
        """Every file gets a few of the longest documents."""
        return max(math.ceil(token_count * self.scale), 500_000)

    def _probe(self, name: str, *, due: int, slack: int = 0, **arguments: Any) -> Figures:
        figures = measure_probe(f"tokens.probes.{name}", under=_environment(self.root), **arguments)
        if abs(figures[Metric.ROWS] - due) > slack:
            raise MeasurementError(f"{name} gave {figures[Metric.ROWS]:,} rows, not {due:,}")
        return figures

    def _pairs(self) -> tuple[Path, int]:
        folder, made = _input(self.root, "pairs", mean=self.mean, token_count=self.token_count)
        return folder / "pairs", made["count"]

    def windows(self) -> Case:
        due = (self.token_count - 1) // _STRIDE

        def ours() -> Figures:
            return self._probe("windows", due=due, reader="ultar", folder=self._pairs()[0])

        def mapped(reader: str) -> Figures:
            folder, _ = _input(self.root, "flat_file", token_count=self.token_count)
            return self._probe("windows", due=due, reader=reader, folder=folder)

        def litdata() -> Figures:
            require_module("litdata")
            folder, _ = _input(self.root, "litdata_chunks", token_count=self.token_count)
            # Its windows do not overlap, and it drops the end of each chunk.
            return self._probe(
                "windows", due=due, slack=due // 100, reader="litdata", folder=folder
            )

        scope = "windows of 2,049 tokens"
        return Case(
            f"tokens/windows/{self.kind}",
            f"windows of {self.kind} documents, shuffled",
            [
                Contender(ULTAR, ours),
                Contender(MAPPED, partial(mapped, "slices")),
                Contender(GATHER, partial(mapped, "gather")),
                Contender(LITDATA, litdata, is_peer=True, runs_once=True),
            ],
            [_times(2, other, scope) for other in (MAPPED, GATHER, LITDATA)],
            compared_by=RATE,
        )

    def disk(self) -> Case:
        metric = Metric.INDEX_BYTES_PER_ROW

        def measure(*patterns: str) -> Figures:
            folder, count = self._pairs()
            files = [path for x in patterns for path in folder.rglob(x) if path.is_file()]
            return {metric: sum(path.stat().st_size for path in files) / count}

        share = ratio(metric, of=ULTAR, to=MEGATRON)
        return Case(
            f"tokens/disk/{self.kind}",
            f"disk for each {self.kind} document, with keys",
            [
                Contender(ULTAR, partial(measure, "*"), runs_once=True),
                Contender(MEGATRON, partial(measure, "*.bin", "*.idx"), runs_once=True),
            ],
            [at_most(1.3, f"times the bytes of {MEGATRON}", share, scope="token shards with keys")],
            compared_by=metric,
        )

    def requests(self) -> Case:
        # So few of all windows that neighbours seldom share a request.
        count = min(1000, self.token_count // _STRIDE // 15)

        def measure() -> Figures:
            folder, _ = self._pairs()
            with serving(folder) as server:
                urls = [server.url + path.name for path in sorted(folder.glob("*.bin"))]
                figures = self._probe("some_windows", due=count, urls=urls, count=count)
            each = server.request_count / count
            return figures | {Metric.READS_PER_ROW: each, Metric.BYTES_READ: server.payload_bytes}

        return Case(
            f"tokens/requests/{self.kind}",
            f"remote windows of {self.kind} documents",
            [Contender(ULTAR, measure, runs_once=True)],
            [
                at_most(
                    1.1, "requests a window", figure(Metric.READS_PER_ROW), scope="remote windows"
                )
            ],
            compared_by=RATE,
        )

    def _convert(self, probe: str, word_count: int, **arguments: Any) -> Figures:
        folder, made = _input(
            self.root, "text", mean=self.mean, word_count=self._scaled(word_count)
        )
        out = emptied(self.root / "out")
        return self._probe(probe, due=made["count"], folder=folder, out=out, **arguments)

    def tokenize(self) -> Case:
        def measure(probe: str) -> Figures:
            require_module("tokenizers")
            path = _input(self.root, "tokenizer")[0] / TOKENIZER
            return self._convert(probe, 2_000_000, tokenizer=path)

        return Case(
            f"tokens/tokenize/{self.kind}",
            f"`tokenize` of {self.kind} documents",
            [
                Contender(ULTAR, partial(measure, "tokenize")),
                Contender(ALONE, partial(measure, "tokenizer_alone")),
            ],
            [_times(0.9, ALONE, "`tokenize`")],
            compared_by=RATE,
        )

    def convert(self) -> Case:
        measure = partial(self._convert, word_count=8_000_000)

        def litdata() -> Figures:
            require_module("litdata")
            return measure("optimize")

        return Case(
            f"tokens/convert/{self.kind}",
            f"`tokenize` of {self.kind} documents, without a tokenizer",
            [
                Contender(ULTAR, partial(measure, "tokenize")),
                Contender(LITDATA, litdata, is_peer=True, runs_once=True),
            ],
            [_times(2, LITDATA, "`tokenize` without a tokenizer")],
            compared_by=RATE,
        )

    def billion(self) -> Case:
        links = self.root / f"links-{self.kind}"

        @cache
        def prepare() -> int:
            count, indexer = math.ceil(1_000_000 * self.scale), find_program("ultar-index")
            seed, made = _input(self.root, "hollow_pair", mean=self.mean, count=count)
            run([indexer, seed, "--quiet"])
            emptied(links)
            for i in range(_LINK_COUNT):
                for suffix in (".bin", ".idx", ".bin.utix"):
                    (links / f"{i:04d}{suffix}").hardlink_to(seed / f"seed{suffix}")
            run([indexer, links, "--quiet"])
            return int(made["token_count"] * _LINK_COUNT - 1) // _STRIDE

        scope = "windows of a billion documents"
        return Case(
            f"tokens/billion/{self.kind}",
            f"opening a billion {self.kind} documents for windows",
            [Contender(ULTAR, lambda: self._probe("first_batch", due=prepare(), folder=links))],
            [
                at_most(1, "second to the first batch", figure(Metric.SECONDS), scope=scope),
                peak_at_most(200, scope=scope),
            ],
            release=lambda: shutil.rmtree(links, ignore_errors=True),
        )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    kinds = [_Documents(workspace, kind) for kind in MEAN_TOKENS]
    each = _Documents
    for work in (each.windows, each.requests, each.disk, each.tokenize, each.convert, each.billion):
        yield from map(work, kinds)
