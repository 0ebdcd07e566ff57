"""Keeps fetched members on local disk, for all the processes of a machine."""

from ultar_dataloader.storage.disk_cache.cache import (
    READER_COUNT_MAX,
    SUBFOLDER,
    DiskCache,
    known_folders,
)

__all__ = ["READER_COUNT_MAX", "SUBFOLDER", "DiskCache", "known_folders"]
