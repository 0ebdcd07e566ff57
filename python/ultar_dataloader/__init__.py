"""Random access, true shuffles and exact resume on plain tar shards."""

from ultar_dataloader import decode
from ultar_dataloader._version import __version__ as __version__
from ultar_dataloader.dataset import Dataset, merge_states, mix
from ultar_dataloader.errors import (
    AmbiguousKeyError,
    CheckpointError,
    DamagedIndexError,
    DamagedShardError,
    DamagedStoreError,
    DataError,
    DecodeError,
    FieldClashError,
    MissingIndexError,
    MissingKeyIndexError,
    MissingMetadataError,
    PackError,
    RankError,
    SampleError,
    ScriptError,
    Skip,
    StaleIndexError,
    StoreError,
    TableError,
    UltarError,
    UltarWarning,
    UnavailableError,
    VersionError,
)
from ultar_dataloader.lua.loader import DataLoader
from ultar_dataloader.lua.row import LoadedRow
from ultar_dataloader.order.plans import Bins, Buckets, Padded
from ultar_dataloader.shards.index import index
from ultar_dataloader.shards.reports import Report
from ultar_dataloader.stream.failures import Failure
from ultar_dataloader.stream.mix import Mix
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.tokenization import tokenize
from ultar_dataloader.util.randomness import rng
from ultar_dataloader.views.columns import Column
from ultar_dataloader.writing.shard_writer import ShardWriter

__all__ = [
    "AmbiguousKeyError",
    "Bins",
    "Buckets",
    "CheckpointError",
    "Column",
    "DamagedIndexError",
    "DamagedShardError",
    "DamagedStoreError",
    "DataError",
    "DataLoader",
    "Dataset",
    "DecodeError",
    "Failure",
    "FieldClashError",
    "LoadedRow",
    "MissingIndexError",
    "MissingKeyIndexError",
    "MissingMetadataError",
    "Mix",
    "PackError",
    "Padded",
    "RankError",
    "Report",
    "SampleError",
    "ScriptError",
    "ShardWriter",
    "Skip",
    "StaleIndexError",
    "StoreError",
    "Stream",
    "TableError",
    "UltarError",
    "UltarWarning",
    "UnavailableError",
    "VersionError",
    "decode",
    "index",
    "merge_states",
    "mix",
    "rng",
    "tokenize",
]
