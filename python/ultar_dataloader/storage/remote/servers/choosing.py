"""`Servers`: the server of each URL. A cloud's libraries are imported when it is first named."""

import threading

from cachetools import LRUCache

from ultar_dataloader.storage.remote.servers.server import Context, Server
from ultar_dataloader.storage.remote.servers.web import Web
from ultar_dataloader.storage.urls import FAMILIES, Place


class Servers:
    def __init__(self, context: Context) -> None:
        self._context = context
        # Each signed URL of Azure needs one of its own.
        self._servers: LRUCache[tuple[str, str, str], Server] = LRUCache(256)
        self._lock = threading.Lock()

    def of(self, url: str) -> Server:
        """Wrong options raise `ValueError`."""
        scheme, host, _ = Place.of(url)
        family = FAMILIES[scheme]
        key = family, host, self._context.secrets.of(url).query if family == "az" else ""
        with self._lock:
            if key not in self._servers:
                self._servers[key] = self._make(family, url)
            return self._servers[key]

    def _make(self, family: str, url: str) -> Server:
        if family == "http":
            return Web(self._context)
        if family == "hf":
            from ultar_dataloader.storage.remote.servers.hub import Hub

            return Hub(self._context)
        from ultar_dataloader.storage.remote.servers import azure, gcs, s3

        kind = s3.S3 if family == "s3" else gcs.Gcs if family == "gs" else azure.Azure
        return kind(self._context, url)
