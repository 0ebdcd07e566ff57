"""webdataset's datasets, with Ultar beneath. Any loader can run them, with any workers."""

import os
import secrets
import sys
from collections.abc import Iterator
from typing import Any, Self

import torch
import webdataset as wds

from ultar_dataloader.adapters.shard_lists import listed
from ultar_dataloader.adapters.webdataset.lanes import Lanes
from ultar_dataloader.adapters.webdataset.plan import Adapted, Plan
from ultar_dataloader.adapters.webdataset.rows import Order
from ultar_dataloader.adapters.webdataset.seeds import seed_of
from ultar_dataloader.adapters.webdataset.source import TarReading
from ultar_dataloader.adapters.webdataset.work import Task, Work
from ultar_dataloader.order.steps import Cursor, Worker
from ultar_dataloader.stream import ranks
from ultar_dataloader.torch.workers import shared, this_worker

_WORKER_COUNT_MAX = 256


class _Runnable(Adapted):
    """Workers of another loader cannot tell if the ranks agree, so nothing depends on that here.

    Each rank has the same rows in every epoch, and shuffles them by itself.
    """

    def _prepare(self) -> None:
        self._rank = ranks.Rank(0, 1, ranks.Authority.DEFAULT)
        self._own_seed = secrets.randbits(62)
        self._maker = this_worker()
        """Workers that each make a pipeline share no seed, so each shuffles rows of its own."""
        self._loop_counts = shared(torch.zeros(_WORKER_COUNT_MAX, dtype=torch.int64))
        """Each worker counts the loops by itself. The first also counts for the absent ones."""
        self._open()

    def _open(self) -> None:
        """Workers then inherit the shards' indexes."""
        for source in Plan(self).sources:
            _ = source.dataset

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return vars(self) | {"_rank": ranks.current(self._rank)}

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """This rank's items in a loop in which no sample fails."""
        if hasattr(self, "size"):
            return int(self.size)
        plan = Plan(self)
        if not plan.sources or plan.root.quota is not None:
            raise TypeError(
                "its length depends on the workers; ask a WebLoader, or use with_length"
            )
        lanes = _lanes(plan, self._orders(plan, 0), 1)
        return plan.length([lanes[0].length(0, 0)])

    def __iter__(self) -> Iterator[Any]:
        plan, worker = Plan(self), this_worker()
        if not plan.sources:
            return super().__iter__()  # type: ignore[misc, no-any-return]
        if worker.of > _WORKER_COUNT_MAX:
            raise ValueError(f"for more than {_WORKER_COUNT_MAX} workers, use WebLoader")
        counts = self._loop_counts.numpy()
        epoch = int(counts[worker.number])
        counts[worker.number] = epoch + 1
        if not worker.number:
            counts[worker.of :] = epoch + 1
        orders = self._orders(plan, epoch)
        if self._maker.of > 1:
            worker = Worker()
        task = Task(0, worker.number, [0] * (1 + len(orders)), plan.root.quota)
        seed = self._seed(plan, "mix", epoch)
        return iter(Work(plan, orders, _lanes(plan, orders, worker.of), task, seed=seed))

    def _orders(self, plan: Plan, epoch: int) -> list[Order]:
        rank = self._rank_in(plan)
        if plan.is_split:
            ranks.check_split(rank)
        return [
            Order(
                source,
                self._seed(plan, i, epoch),
                rank[:2] if source.is_split and not source.is_resampled else (0, 1),
                (self._maker.number, self._maker.of) if source.splits_workers else (0, 1),
            )
            for i, source in enumerate(plan.sources)
        ]

    def _seed(self, plan: Plan, *more: Any) -> int:
        given = [seed for source in plan.sources for seed in source.seeds]
        more += (self._maker.number,) if self._maker.number else ()
        return seed_of(given or self._own_seed, plan.is_split and self._rank_in(plan).rank, *more)

    def _rank_in(self, plan: Plan) -> ranks.Rank:
        if plan.group is None:
            return ranks.current(self._rank)
        return ranks.resolve(rank=None, world_size=None, group=plan.group)


class DataPipeline(_Runnable, wds.DataPipeline):  # type: ignore[misc]
    """As webdataset's. The shards are indexed, if need be, when it is made."""

    def __init__(self, *stages: Any, **options: Any) -> None:
        wds.DataPipeline.__init__(self, *stages, **options)
        self._prepare()

    def _open(self) -> None:
        has_reading = len(self.pipeline) > 1 or any(isinstance(x, Adapted) for x in self.pipeline)
        if has_reading:
            super()._open()

    def with_length(self, n: int, silent: bool = False) -> Self:
        self.size = n
        return self


class FluidWrapper(DataPipeline, wds.FluidInterface):  # type: ignore[misc]
    """As webdataset's."""


class WebDataset(DataPipeline, wds.FluidInterface):  # type: ignore[misc]
    """As webdataset's. Further options are those of `Dataset`, such as `storage_options`."""

    def __init__(
        self,
        urls: Any,
        handler: Any = None,
        mode: str | None = None,
        resampled: bool = False,
        repeat: bool = False,
        shardshuffle: int | None = None,
        cache_size: int = -1,
        cache_dir: str | None = None,
        url_to_name: Any = None,
        detshuffle: bool = False,
        nodesplitter: Any = wds.single_node_only,
        workersplitter: Any = wds.split_by_worker,
        select_files: Any = None,
        rename_files: Any = None,
        empty_check: bool = True,
        verbose: bool = False,
        seed: Any = None,
        **options: Any,
    ) -> None:
        if isinstance(urls, dict) or str(urls).endswith((".yaml", ".yml")):
            raise ValueError("a YAML list of datasets is not read; give their shards to RandomMix")
        self.seed = os.environ.get("WDS_SEED", 0 if detshuffle else None) if seed is None else seed
        shards = listed(urls)
        if resampled or mode == "resampled":
            is_fixed = self.seed is not None
            head = wds.ResampledShards(shards, sys.maxsize, self.seed, deterministic=is_fixed)
        else:
            head = wds.SimpleShardList(shards)
        cache_size = int(os.environ.get("WDS_CACHE_SIZE", cache_size))
        if (cache_dir := os.environ.get("WDS_CACHE", cache_dir)) and cache_size:
            options["cache_dir"] = os.path.expanduser(cache_dir)
            options |= {"cache_size": cache_size} if cache_size > 0 else {}
        reading = TarReading(select_files, rename_files, has_local_paths=True, **options)
        shuffle = wds.shuffle(len(shards) + 1, seed=self.seed) if shardshuffle else None
        super().__init__(head, nodesplitter, workersplitter or None, shuffle, reading)
        if empty_check and not len(Plan(self).sources[0].dataset):
            raise ValueError(
                f"{shards[0]!r}: the shards have no samples; or give empty_check=False"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class RandomMix(_Runnable, wds.RandomMix):  # type: ignore[misc]
    """As webdataset's."""

    def __init__(self, datasets: Any, probs: Any = None, longest: bool = False) -> None:
        wds.RandomMix.__init__(self, list(datasets), probs, longest)
        self._prepare()


class RoundRobin(_Runnable, wds.RoundRobin):  # type: ignore[misc]
    """As webdataset's."""

    def __init__(self, datasets: Any, longest: bool = False) -> None:
        wds.RoundRobin.__init__(self, list(datasets), longest)
        self._prepare()


def _lanes(plan: Plan, orders: list[Order], worker_count: int) -> list[Lanes]:
    pairs = zip(plan.sources, orders, strict=True)
    loops = [None if x.passes is None else range(x.passes * order.size) for x, order in pairs]
    return [Lanes(Cursor.at(0), loop, 1, worker_count, plan.block) for loop in loops]
