"""The one package that uses ultar.h. It wraps handles and turns statuses into exceptions."""

from ultar_dataloader import _native
from ultar_dataloader._core.calls import ERRORS
from ultar_dataloader._core.chunks import PIECE, chunk_check, cut, place
from ultar_dataloader._core.finder import Finder
from ultar_dataloader._core.indexer import Delegated, IndexerRun, Outcome, Shard, Shards
from ultar_dataloader._core.lister import Lister, Listing, encode_cells
from ultar_dataloader._core.loader import (
    CONTINUES,
    JOINED,
    Catalog,
    CatalogPart,
    Loader,
    complete_script,
    header,
)
from ultar_dataloader._core.orders import SHUFFLES, Blend, Order, Source
from ultar_dataloader._core.remote import Answer, Kind, Remote, Ticket
from ultar_dataloader._native import Entries, Rows

__all__ = [
    "CONTINUES",
    "ERRORS",
    "JOINED",
    "LIBRARY_PATH",
    "PIECE",
    "SHUFFLES",
    "Answer",
    "Blend",
    "Catalog",
    "CatalogPart",
    "Delegated",
    "Entries",
    "Finder",
    "IndexerRun",
    "Kind",
    "Lister",
    "Listing",
    "Loader",
    "Order",
    "Outcome",
    "Remote",
    "Rows",
    "Shard",
    "Shards",
    "Source",
    "Ticket",
    "chunk_check",
    "complete_script",
    "cut",
    "encode_cells",
    "header",
    "place",
]

LIBRARY_PATH = _native.__file__
