"""`Plan`: a program's pipeline as a tree of sources, mixes and stages. It reads no samples."""

import dataclasses
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import webdataset as wds

from ultar_dataloader.adapters.webdataset.source import Source, TarReading, with_tar_reading
from ultar_dataloader.adapters.webdataset.stages import Stage, parts_of


class Adapted:
    """Marks the datasets that Ultar runs."""


class Blend(NamedTuple):
    """A `RandomMix`, a `RoundRobin`, or one pipeline within another."""

    parts: list["Node"]
    probs: Any = None
    longest: bool = False
    is_random: bool = False


@dataclasses.dataclass
class Node:
    head: Any
    """A `Source`, a `Blend`, or any iterable that is not Ultar's."""
    stages: list[Stage] = dataclasses.field(default_factory=list)
    quota: int | None = None
    """The most that it gives in one loop."""

    def nodes(self) -> Iterator["Node"]:
        yield self
        for part in self.head.parts if isinstance(self.head, Blend) else ():
            yield from part.nodes()

    def sources(self) -> list[Source]:
        return [node.head for node in self.nodes() if isinstance(node.head, Source)]

    def follow(self, stages: Sequence[Any], pipeline: Any) -> None:
        """Take a pipeline's stages, less the shuffles that the sources can do, and its length."""
        for stage in map(Stage.of, stages):
            if stage.kind != "shuffle":
                self.stages.append(stage)
            elif stage.shuffles and not self._is_shuffled_at_source(stage.seed):
                self.stages.append(stage._replace(kind="opaque"))
        if pipeline.repetitions != 1:
            is_endless = pipeline.repetitions == sys.maxsize
            self._repeat(None if is_endless else pipeline.repetitions)
            self.quota = pipeline.nsamples if pipeline.nsamples > 0 else None
        elif self.stages and self.stages[-1].kind == "slice":
            arguments = parts_of(self.stages[-1].given)[1]
            if len(arguments) == 1:
                self.quota = arguments[0]
                self.stages.pop()

    def _is_shuffled_at_source(self, seed: Any) -> bool:
        """The pieces into which a stage has cut its samples still need the buffer."""
        nodes = list(self.nodes())
        kinds = [stage.kind for node in nodes for stage in node.stages]
        if "slice" in kinds or "opaque" in kinds:
            return False
        for source in self.sources():
            source.shuffle(seed)
        is_own = all(isinstance(node.head, Source | Blend) for node in nodes)
        return is_own and kinds.count("unbatch") <= kinds.count("batch")

    def _repeat(self, count: int | None) -> None:
        for node in self.nodes():
            node.quota = count and node.quota and count * node.quota
            if isinstance(source := node.head, Source):
                source.passes = count and source.passes and count * source.passes
                source.keeps_passes = any(x.kind in ("slice", "opaque") for x in node.stages)


def node_of(dataset: Any) -> Node:
    if not isinstance(dataset, Adapted):
        return Node(dataset)
    given: Any = dataset
    if not isinstance(given, wds.DataPipeline):
        parts, is_random = list(map(node_of, given.datasets)), isinstance(given, wds.RandomMix)
        return Node(Blend(parts, getattr(given, "probs", None), given.longest, is_random))
    stages = given.pipeline = with_tar_reading(given.pipeline)
    i = next((i for i, x in enumerate(stages) if isinstance(x, TarReading)), 0)
    if i:
        node = Node(Source.of(stages[0], stages[1:i], stages[i]))
    elif (inner := node_of(stages[0])).sources():
        node = Node(Blend([inner]))
    else:
        _refuse_own_reader(stages)
        return Node(_Original(given))
    node.follow(stages[i + 1 :], given)
    return node


class Plan:
    """The dataset's stages run in the workers, as does `collation`, and the loader's after them."""

    def __init__(self, dataset: Any, collation: Sequence[Stage] = (), loader: Any = None) -> None:
        self.root, self.collation = node_of(dataset), list(collation)
        self._collated = Node(Blend([self.root]), self.collation)
        self.outer = Node(Blend([self._collated]))
        self.sources = self.root.sources()
        if loader is not None and self.sources:
            self.outer.follow(loader.pipeline[1:], loader)
        self.is_split = any(source.is_split for source in self.sources)
        self.group = next((x.group for x in self.sources if x.group is not None), None)

    def __getstate__(self) -> dict[str, Any]:
        """Workers do not need the loader's stages, which then need not be picklable."""
        return vars(self) | {"outer": None}

    @property
    def block(self) -> int:
        """The rows that make one of a worker's batches."""
        return math.prod(_batch_sizes(self._line(self._collated)))

    @property
    def holder(self) -> str | None:
        """The name of something that makes it unknown which rows have come out."""
        for node in self.outer.nodes():
            if not isinstance(node.head, Source | Blend):
                return type(node.head).__name__
            if node.quota is not None and node is not self.root and node is not self.outer:
                return "with_epoch or slice of an inner pipeline"
        return self._first("opaque", "slice")

    @property
    def dropper(self) -> str | None:
        """The name of something that can make the ranks differ in what a step takes."""
        if any(source.reading.may_drop for source in self.sources):
            return "select_files"
        if len(self.sources) > 1:
            return "the mix"
        stages = [stage for node in self.outer.nodes() for stage in node.stages]
        depth = sum((x.kind == "batch") - (x.kind == "unbatch") for x in stages)
        if self.sources[0].passes != 1 and not self.sources[0].is_resampled and self.block > 1:
            return "batched() before a repeat"
        return self.holder or self._first("select", "lossy", *["unbatch"] * (depth < 0))

    def length(self, row_counts: Sequence[int | None]) -> int:
        """The steps of a loop in which no sample fails, if the workers have that many rows."""
        quota = self.root.quota
        counts: list[float] = [math.inf if x is None else x for x in row_counts]
        if self.outer.quota is not None and counts[0] == math.inf and quota is None:
            return self.outer.quota
        is_endless = all(source.passes is None for source in self.sources)
        has_quota = is_endless and quota is not None
        stages = [*self.collation, *self.outer.stages] if has_quota else self._line(self.outer)
        unknown = [x.name for x in stages if x.kind in ("select", "slice", "opaque")]
        if not has_quota and (len(self.sources) > 1 or self.holder):
            unknown.append(self.holder or "the mix")
        if unknown:
            raise TypeError(f"{unknown[0]} makes the length unknown; give it to with_length")
        sizes: list[list[float]] = []
        for stage in self._line(self.root):
            counts = _counts_after(stage, counts, sizes)
        if quota is not None:
            most = quota * (_batch_sizes(self._line(self.root)) or [1])[-1]
            counts = [min(x, quota) for x in counts]
            sizes = [[min(x, most) for x in level] for level in sizes[-1:]]
        for stage in self.collation:
            counts = _counts_after(stage, counts, sizes)
        counts, sizes = [sum(counts)], [[sum(x)] for x in sizes]
        for stage in self.outer.stages:
            counts = _counts_after(stage, counts, sizes)
        if (count := min(counts[0], self.outer.quota or math.inf)) == math.inf:
            raise TypeError("a pipeline without an end has no length; use with_epoch")
        return int(count)

    def _line(self, node: Node) -> list[Stage]:
        """The stages from a source to that node. Those of a mix's parts do not count."""
        is_line = isinstance(node.head, Blend) and len(node.head.parts) == 1
        return (self._line(node.head.parts[0]) if is_line else []) + node.stages

    def _first(self, *kinds: str) -> str | None:
        stages = (stage for node in reversed([*self.outer.nodes()]) for stage in node.stages)
        return next((stage.name for stage in stages if stage.kind in kinds), None)


class _Original:
    """A pipeline that reads no shards, as webdataset runs it."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline

    def __iter__(self) -> Any:
        return wds.DataPipeline.__iter__(self._pipeline)


def _refuse_own_reader(stages: Sequence[Any]) -> None:
    splitters = (wds.split_by_node, wds.split_by_worker, wds.single_node_only)
    own = [x for x in map(Stage.of, stages[1:]) if x.kind == "opaque" and x.given not in splitters]
    if own and isinstance(stages[0], wds.SimpleShardList | wds.ResampledShards):
        raise ValueError(
            f"the shards are read by a stage that Ultar cannot take the place of: one of "
            f"{', '.join(x.name for x in own)}. Use tarfile_to_samples(), which goes on after a "
            "repeated field too, and put the rest of that stage's work into a later one"
        )


def _batch_sizes(stages: Sequence[Stage]) -> list[int]:
    """Those of the batches that the last stage gives, from the innermost."""
    sizes: list[int] = []
    for stage in stages:
        if stage.kind == "batch":
            sizes = [*sizes, stage.arguments["batchsize"]]
        elif stage.kind == "unbatch":
            sizes = sizes[:-1]
    return sizes


def _counts_after(stage: Stage, counts: list[float], within: list[list[float]]) -> list[float]:
    """`within` has the counts of what the batches hold, for each level of them."""
    if stage.kind == "unbatch":
        if not within:
            raise TypeError(f"{stage.name} makes the length unknown; give it to with_length")
        return within.pop()
    if stage.kind != "batch":
        return counts
    size, is_partial = stage.arguments["batchsize"], stage.arguments["partial"]
    within.append([x if is_partial or x == math.inf else x - x % size for x in counts])
    return [x if x == math.inf else -(-x // size) for x in within[-1]]
