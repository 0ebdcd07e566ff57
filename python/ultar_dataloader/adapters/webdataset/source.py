"""`Source`: what a pipeline's stages up to the reading of its tars come to."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import webdataset as wds
from webdataset import tariterators

from ultar_dataloader.adapters.shard_lists import dataset_of, listed, location_of
from ultar_dataloader.adapters.webdataset import own_stages
from ultar_dataloader.adapters.webdataset.stages import Stage, parts_of
from ultar_dataloader.dataset import Dataset
from ultar_dataloader.stream import ranks
from ultar_dataloader.torch.workers import this_worker

_SHARD_COUNT_MAX = 10**6


class TarReading:
    """The stage that turns shards into samples. It keeps the dataset from loop to loop."""

    def __init__(
        self,
        select_files: Callable[[str], bool] | None = None,
        rename_files: Callable[[str], str] | None = None,
        *,
        has_local_paths: bool = False,
        **options: Any,
    ) -> None:
        self._select, self._rename = select_files, rename_files
        self._has_local_paths, self._options = has_local_paths, options
        self._urls: list[str] | None = None
        self._labels: dict[str, dict[str, str]] = {}

    @property
    def may_drop(self) -> bool:
        return bool(self._select or self._rename)

    def open(self, urls: list[str]) -> Dataset:
        if urls != self._urls:
            self._dataset, self._urls = dataset_of(urls, **self._options), urls
            spelled = listed(urls)
            if len(spelled) != len(self._dataset.shards):
                spelled = self._dataset.shards
            pairs = zip(self._dataset.shards, spelled, strict=True)
            self._labels = {x: y for x, url in pairs if (y := self._labels_of(x, url))}
        return self._dataset

    def finish(self, samples: Any) -> Any:
        """Give the samples the keys and values that they have under webdataset."""
        samples = map(self._labelled, samples) if self._labels else samples
        return filter(None, map(self._chosen, samples)) if self.may_drop else samples

    def _labels_of(self, shard: str, url: str) -> dict[str, str]:
        labels = {} if shard == url else {"__url__": url}
        path = location_of(url).removeprefix("file://")
        if self._has_local_paths and "://" not in path and not url.startswith("pipe:"):
            labels["__local_path__"] = path
        return labels

    def _labelled(self, sample: dict[str, Any]) -> dict[str, Any]:
        sample.update(self._labels.get(sample["__url__"], ()))
        return sample

    def _chosen(self, sample: dict[str, Any]) -> dict[str, Any] | None:
        chosen = {name: x for name, x in sample.items() if name[:2] == name[-2:] == "__"}
        keys = set()
        for field in [name for name in sample if name not in chosen]:
            name = f"{sample['__key__']}.{field}"
            name = self._rename(name) if self._rename else name
            key, new_field = tariterators.base_plus_ext(name)
            if key is None or (self._select and not self._select(name)):
                continue
            keys.add(key)
            if len(keys) > 1 or new_field.lower() in chosen:
                raise ValueError(
                    f"{sample['__url__']!r}: rename_files regroups the members of "
                    f"{sample['__key__']!r}, but the index decides which belong together; "
                    "give WebDataset a key_rule=, or repack the shards"
                )
            chosen |= {"__key__": key, new_field.lower(): sample[field]}
        return chosen if keys else None


@dataclasses.dataclass
class Source:
    reading: TarReading
    urls: list[str]
    weights: Sequence[float] | None = None
    """For each shard."""
    is_resampled: bool = False
    is_shuffled: bool = False
    is_split: bool = False
    splits_workers: bool = False
    """Whether the program's stages do. That matters only if a worker has made the pipeline."""
    group: Any = None
    seeds: list[Any] = dataclasses.field(default_factory=list)
    passes: int | None = 1
    """Over the rows, in one loop. None is without an end."""
    keeps_passes: bool = False
    """Whether its stages must see each pass end, even if they are shuffled."""

    @classmethod
    def of(cls, shard_list: Any, stages: Sequence[Any], reading: TarReading) -> Self:
        """`stages` are those between the two, which act on shards."""
        source = cls(reading, [])
        source._take(shard_list)
        for stage in stages:
            source._apply(Stage.of(stage))
        return source

    @functools.cached_property
    def dataset(self) -> Dataset:
        return self.reading.open(self.urls)

    @property
    def goes_on(self) -> bool:
        """Whether a loop takes up where the last one stopped."""
        return self.passes is None and self.is_shuffled

    def shuffle(self, seed: Any) -> None:
        self.is_shuffled = True
        self.seeds += [] if seed is None else [seed]

    def _resample(self, seed: Any) -> None:
        self.shuffle(seed)
        self.is_resampled, self.is_split, self.passes = True, True, None

    def _take(self, shards: Any) -> None:
        if type(shards) is wds.SimpleShardList:
            self.urls = listed(shards.urls)
            if shards.seed is not None:
                self.shuffle(shards.seed)
        elif type(shards).__name__.startswith("ResampledShard") and hasattr(shards, "urls"):
            if getattr(shards, "nshards", _SHARD_COUNT_MAX) < _SHARD_COUNT_MAX:
                raise ValueError(
                    "samples are drawn here, and not shards, so nshards= has no meaning; "
                    "give the length of an epoch to with_epoch"
                )
            self.urls, self.weights = listed(shards.urls), getattr(shards, "weights", None)
            is_fixed = getattr(shards, "deterministic", False)
            self._resample(getattr(shards, "seed", 0) if is_fixed else None)
        else:
            first, again = (_urls(wds.DataPipeline.invoke(None, shards)) for _ in range(2))
            if len(first) >= _SHARD_COUNT_MAX or sorted(first) != sorted(again):
                raise ValueError(
                    f"{Stage.of(shards).name} does not give one fixed list of shards; use "
                    "SimpleShardList or ResampledShards, and RandomMix to weigh several"
                )
            self.urls = first if first == again else sorted(first)
            if first != again:
                self.shuffle(None)

    def _apply(self, stage: Stage) -> None:
        function, arguments, keywords = parts_of(stage.given)
        if function in (wds.split_by_node, wds.single_node_only):
            self.is_split, self.group = True, keywords.get("group", next(iter(arguments), None))
        elif function is wds.shardlists.resampled_ and not (arguments or keywords):
            self._resample(None)
        elif stage.kind == "shuffle":
            if stage.shuffles:
                self.shuffle(stage.seed)
        elif function is wds.split_by_worker:
            self.splits_workers = True
        else:
            self._try(stage)

    def _try(self, stage: Stage) -> None:
        """See what any other stage makes of the list."""
        stage, urls = stage._replace(given=copy.copy(stage.given)), self.urls
        found = _urls(stage(iter([{"url": url} for url in urls])))
        rank, world_size, _ = ranks.resolve(rank=None, world_size=None, group=None)
        worker = this_worker()
        own = urls[rank::world_size]
        if stage.function in (wds.filters._map, wds.filters._select, itertools.islice):
            self.urls = found
        elif world_size > 1 and found in (own, own[worker.number :: worker.of]):
            self.is_split = True
            self.splits_workers |= _keeps_one_in(world_size * worker.of, stage, urls)
        elif found in (urls, urls[worker.number :: worker.of]):
            self.splits_workers |= _keeps_one_in(worker.of, stage, urls)
        elif sorted(found) == sorted(urls):
            self.shuffle(None)
        else:
            raise ValueError(
                f"the stage {stage.name} chooses shards in a way of its own, but Ultar splits "
                "samples; use split_by_node and split_by_worker, or choose in the list of shards"
            )
        if self.weights is not None and len(self.urls) != len(urls):
            raise ValueError(f"{stage.name} leaves out shards that have weights; shorten the list")


def with_tar_reading(stages: Sequence[Any]) -> list[Any]:
    """The same stages, with a `TarReading` in the place of those that are known to read tars."""
    stages = list(stages)
    parts = list(map(parts_of, stages))
    for i, (function, _, _) in enumerate(parts):
        reader, count = None, 1
        if function is wds.tarfile_samples:
            reader = Stage.of(stages[i]).arguments
        elif own_stages.reads_tars(function):
            reader = {}
        elif function is tariterators.url_opener and _expands_and_groups(parts[i + 1 : i + 3]):
            reader, count = Stage.of(stages[i + 1]).arguments, 3
        if i and reader is not None:
            reading = TarReading(reader.get("select_files"), reader.get("rename_files"))
            return [*stages[:i], reading, *stages[i + count :]]
    return stages


def _expands_and_groups(parts: Sequence[Any]) -> bool:
    if len(parts) != 2 or parts[0][0] is not tariterators.tar_file_expander:
        return False
    grouper, arguments, keywords = parts[1]
    return own_stages.groups_by_keys(grouper) and not arguments and keywords.keys() <= {"handler"}


def _keeps_one_in(count: int, stage: Stage, urls: list[str]) -> bool:
    """A list with fewer shards than workers would not show it."""
    return len(_urls(stage(iter([{"url": urls[0]}] * count)))) == 1


def _urls(shards: Any) -> list[str]:
    some = itertools.islice(shards, _SHARD_COUNT_MAX)
    return [str(x["url"] if isinstance(x, dict) else x) for x in some]
