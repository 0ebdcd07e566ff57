"""Streams in torch's `DataLoader`. A `Dataset` needs no adapter: it is a map-style dataset."""

from ultar_dataloader.torch.iterable import IterableStream
from ultar_dataloader.torch.loader import StreamLoader
from ultar_dataloader.torch.packing import PackedCollate

__all__ = ["IterableStream", "PackedCollate", "StreamLoader"]
