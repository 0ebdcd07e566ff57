"""The default `collate_fn`. torch's own goes by the first sample, and drops what that lacks."""

import copy
from collections.abc import MutableMapping
from typing import Any

import torch
from torch.utils.data._utils.collate import collate as _collate
from torch.utils.data._utils.collate import default_collate_fn_map

from ultar_dataloader.views.columns import BOUNDS, joined_bounds


def collate(batch: list[Any]) -> Any:
    """A field that some samples lack becomes a list, with None for those."""
    functions: Any = {**default_collate_fn_map, MutableMapping: _collate_fields}
    return _collate(batch, collate_fn_map=functions)


def collate_groups(groups: list[list[Any]]) -> list[Any]:
    return list(map(collate, groups))


def _collate_fields(batch: list[Any], *, collate_fn_map: Any) -> Any:
    collated = copy.copy(batch[0])
    for name in {name: None for sample in batch for name in sample}:
        values = [sample.get(name) for sample in batch]
        if name == BOUNDS and all(hasattr(value, "ndim") for value in values):
            collated[name] = torch.from_numpy(joined_bounds(values))
            continue
        is_whole = all(value is not None for value in values)
        collated[name] = _collate(values, collate_fn_map=collate_fn_map) if is_whole else values
    return collated
