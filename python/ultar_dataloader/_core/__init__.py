"""The one package that uses ultar.h. It wraps handles and turns statuses into exceptions."""

from ultar_dataloader import _native
from ultar_dataloader._core.calls import ERRORS, InvalidError, Problem
from ultar_dataloader._core.chunks import PIECE, chunk_check, cut, place
from ultar_dataloader._core.finder import Finder
from ultar_dataloader._core.indexer import (
    USABLE,
    Delegate,
    Delegated,
    IndexerRun,
    IndexShape,
    OnWait,
    Outcome,
    RunOptions,
    ShardFailure,
    parse_command,
)
from ultar_dataloader._core.lister import Lister, Listing, encode_cells
from ultar_dataloader._core.loader import (
    CONTINUES,
    JOINED,
    Caching,
    Catalog,
    CatalogPart,
    Loader,
    complete_script,
    header,
    slice_flags,
)
from ultar_dataloader._core.names import (
    KEY_RULES,
    KeyRule,
    NameFault,
    expand_braces,
    fields_by_query,
    is_ours,
    select_json,
    split_name,
)
from ultar_dataloader._core.orders import (
    SHUFFLES,
    Cycle,
    CycleSource,
    Permutation,
    cut_groups,
    permute,
)
from ultar_dataloader._core.pixels import Span, resize
from ultar_dataloader._core.remote import Answer, Kind, Remote, Ticket, read_cached
from ultar_dataloader._core.shards import Shard, Shards
from ultar_dataloader._native import Entries, Rows

__all__ = [
    "CONTINUES",
    "ERRORS",
    "JOINED",
    "KEY_RULES",
    "LIBRARY_PATH",
    "PIECE",
    "SHUFFLES",
    "USABLE",
    "Answer",
    "Caching",
    "Catalog",
    "CatalogPart",
    "Cycle",
    "CycleSource",
    "Delegate",
    "Delegated",
    "Entries",
    "Finder",
    "IndexShape",
    "IndexerRun",
    "InvalidError",
    "KeyRule",
    "Kind",
    "Lister",
    "Listing",
    "Loader",
    "NameFault",
    "OnWait",
    "Outcome",
    "Permutation",
    "Problem",
    "Remote",
    "Rows",
    "RunOptions",
    "Shard",
    "ShardFailure",
    "Shards",
    "Span",
    "Ticket",
    "chunk_check",
    "complete_script",
    "cut",
    "cut_groups",
    "encode_cells",
    "expand_braces",
    "fields_by_query",
    "header",
    "is_ours",
    "parse_command",
    "permute",
    "place",
    "read_cached",
    "resize",
    "select_json",
    "slice_flags",
    "split_name",
]

LIBRARY_PATH = _native.__file__
