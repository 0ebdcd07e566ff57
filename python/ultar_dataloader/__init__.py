"""Random access, true shuffles and exact resume on plain tar shards."""

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import (
    CheckpointError,
    DamagedIndexError,
    DamagedShardError,
    MissingIndexError,
    ScriptError,
    StaleIndexError,
    UltarError,
    UltarWarning,
)
from ultar_dataloader.indexing import Report, index
from ultar_dataloader.lua.loader import DataLoader
from ultar_dataloader.lua.row import LoadedRow
from ultar_dataloader.stream.columns import Column
from ultar_dataloader.stream.mix import Mix, mix
from ultar_dataloader.stream.stream import Stream

__all__ = [
    "CheckpointError",
    "Column",
    "DamagedIndexError",
    "DamagedShardError",
    "DataLoader",
    "Dataset",
    "LoadedRow",
    "MissingIndexError",
    "Mix",
    "Report",
    "ScriptError",
    "StaleIndexError",
    "Stream",
    "UltarError",
    "UltarWarning",
    "index",
    "mix",
]
