"""Runs a Megatron-Energon program on Ultar's streams. Import from here, not `megatron.energon`.

Ultar orders, splits and reads the rows. The configuration, the decoders and the task encoder stay
Energon's own code, and so does every name that is not defined here.
"""

from typing import Any

from megatron import energon as _energon

from ultar_dataloader.adapters.energon.datasets import (
    LimitDataset,
    RepeatDataset,
    get_train_dataset,
    get_val_dataset,
    get_val_datasets,
)
from ultar_dataloader.adapters.energon.loader import (
    SavableDataLoader,
    get_loader,
    get_savable_loader,
)

__all__ = [
    "LimitDataset",
    "RepeatDataset",
    "SavableDataLoader",
    "get_loader",
    "get_savable_loader",
    "get_train_dataset",
    "get_val_dataset",
    "get_val_datasets",
]
__all__ += [name for name in _energon.__all__ if name not in __all__]


def __getattr__(name: str) -> Any:
    return getattr(_energon, name)
