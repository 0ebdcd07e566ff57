"""Tables to join: CSV, JSON, Parquet and Arrow, read as keys and columns of bytes."""

from ultar_dataloader.tables.kinds import is_in_memory, is_table_name
from ultar_dataloader.tables.pieces import Piece
from ultar_dataloader.tables.reading import read_table

__all__ = ["Piece", "is_in_memory", "is_table_name", "read_table"]
