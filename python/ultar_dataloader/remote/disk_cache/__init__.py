"""Keeps fetched members on local disk, for all the processes of a machine."""

from ultar_dataloader.remote.disk_cache.cache import DiskCache

__all__ = ["DiskCache"]
