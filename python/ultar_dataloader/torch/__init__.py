"""Streams in torch's `DataLoader`. A `Dataset` needs no adapter: it is a map-style dataset."""

# Pickles of version 1 call some of these by the names with an underscore.
from ultar_dataloader.stream.sharing import Chain as _Chain  # noqa: F401
from ultar_dataloader.torch.iterable import IterableStream
from ultar_dataloader.torch.loader import StreamLoader
from ultar_dataloader.torch.workers import Channel as _SharedState  # noqa: F401
from ultar_dataloader.torch.workers import Steps as _Steps  # noqa: F401
from ultar_dataloader.torch.workers import collate as _collate  # noqa: F401

__all__ = ["IterableStream", "StreamLoader"]
