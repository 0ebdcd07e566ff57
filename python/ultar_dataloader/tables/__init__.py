"""Tables to join: CSV, JSON, Parquet and Arrow, read as keys and columns of bytes."""

from ultar_dataloader.tables.formats import is_in_memory, is_table_name
from ultar_dataloader.tables.pieces import TablePiece
from ultar_dataloader.tables.reader import read_table

__all__ = ["TablePiece", "is_in_memory", "is_table_name", "read_table"]
