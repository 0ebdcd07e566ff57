"""`Folder`: one split of a prepared folder, as a `Dataset` and as Energon's raw samples."""

import functools
import os
from typing import Any

import numpy as np
from megatron.energon import BaseWebdatasetFactory, SourceInfo

from ultar_dataloader.adapters.energon.refusal import refusal
from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import DataError
from ultar_dataloader.util.wording import text_of
from ultar_dataloader.views.members import Listers, keys_and_fields, keys_and_members
from ultar_dataloader.views.view import View


class Folder:
    """`factory` is what Energon has made of the folder's `.nv-meta` and of the metadataset."""

    def __init__(self, factory: Any) -> None:
        _require_plain_shards(factory)
        self._factory = factory
        paths = [os.fspath(shard.path.local_path()) for shard in factory.shards]
        dataset = Dataset(paths, key_rule="first-dot")
        self._require_same_rows(dataset, paths)
        if factory.sample_excludes or factory.subset:
            dataset = dataset.select(functools.partial(_kept, factory))
        self.dataset = dataset
        self._listers = Listers([part.shard_set for part in dataset._view.parts])

    def raw_sample(self, sample: dict[str, Any], row: int) -> dict[str, Any]:
        """What Energon's reader gives. It keeps the case of a field, which only the index has."""
        factory, view = self._factory, self.dataset._view
        with self._listers.lent() as listers:
            ((_, _, members),) = keys_and_members(view, [row], listers)
        fields = [text_of(field) for field, _ in members]
        parts = {
            field: sample[text_of(spelled.lower())]
            for field, (spelled, _) in zip(fields, members, strict=True)
            if factory.part_filter is None or factory.part_filter(field)
        }
        key, index = sample["__key__"], view.parts[view.base_index].row_at(row)
        shard_name = factory.shards[view.base.shard_of(index)].name
        source = SourceInfo(
            dataset_path=factory.path,
            index=index,
            shard_name=shard_name,
            file_names=tuple(f"{key}.{field}" for field in parts),
        )
        own = {"__key__": key, "__shard__": shard_name, "__restore_key__": ("Webdataset", index)}
        return own | {"__sources__": (source,)} | parts

    def _require_same_rows(self, dataset: Dataset, paths: list[str]) -> None:
        if dataset.shards != paths:
            raise refusal(
                f"the split of {str(self._factory.path)!r}, which names a shard twice, or by a "
                "name that reads as a pattern"
            )
        for i, shard in enumerate(self._factory.shards):
            if (count := len(dataset._view.base.shard_rows(i))) != shard.count:
                cause = f"it has {count} rows, but .nv-meta counts {shard.count}"
                remedy = (
                    "if it has changed, run `energon prepare` again; otherwise Energon groups its "
                    "members in another way, so rewrite it with `ultar-dataloader pack`"
                )
                raise DataError._about(paths[i], cause, remedy)


def _require_plain_shards(factory: Any) -> None:
    kind = type(factory)
    if not isinstance(factory, BaseWebdatasetFactory):
        raise refusal(f"{kind.__name__}, as it reads neither joins nor JSON Lines")
    for name in ("build", "sample_filter"):
        if getattr(kind, name) is not getattr(BaseWebdatasetFactory, name):
            raise refusal(f"{kind.__name__}, which overrides {name}")
    if not factory.path.is_local():
        raise refusal(f"{str(factory.path)!r}, which is no local folder", "mount it")


def _kept(factory: Any, dataset: Dataset) -> Any:
    """The mask of the subset without the excludes. Energon cuts the subset first."""
    view = dataset._view
    base, kept = view.base, np.zeros(view.base.row_count, bool)
    start, end = factory.subset.compute_subset(len(kept)) if factory.subset else (0, len(kept))
    kept[start:end] = True
    # Both a shard's name and a key may have slashes.
    prefixes = {x[:i] for x in factory.sample_excludes for i in range(len(x)) if x[i] == "/"}
    for i, shard in enumerate(factory.shards):
        if shard.name in prefixes:
            for row, key, _ in keys_and_fields(View.of(base), base.shard_rows(i)):
                kept[row] &= factory.sample_filter(f"{shard.name}/{text_of(key)}")
    return kept if view.base_rows is None else kept[view.base_rows[np.arange(view.row_count)]]
