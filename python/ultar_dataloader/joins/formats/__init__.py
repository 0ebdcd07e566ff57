"""Tables to join: CSV, JSON, Parquet and Arrow, read as keys and columns of bytes."""

from ultar_dataloader.joins.formats.kinds import is_in_memory, is_table_name
from ultar_dataloader.joins.formats.pieces import Piece
from ultar_dataloader.joins.formats.reading import read_table

__all__ = ["Piece", "is_in_memory", "is_table_name", "read_table"]
