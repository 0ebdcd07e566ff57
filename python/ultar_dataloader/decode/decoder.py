"""`Decoder`: what a stream needs to know of our own decoders, beyond calling them."""

import dataclasses
import io
from typing import IO, Any

from ultar_dataloader.errors import DecodeError
from ultar_dataloader.views.attached import Excerpt

Payload = bytes | IO[bytes]


class Decoder:
    takes_file = False
    """Whether it is given a seekable file, in which case the stream does not read the payload."""

    shape: tuple[int, ...] | None = None
    """If all its results are uint8 arrays of one shape. It then fills an array given as `out`."""

    def __call__(self, payload: Any, /) -> Any:
        raise NotImplementedError


class FileDecoder(Decoder):
    """Gives a seekable file, which fetches only the ranges that are read."""

    takes_file = True

    def __call__(self, payload: Payload | Excerpt, /) -> Any:
        if isinstance(payload, Excerpt):
            return dataclasses.replace(payload, recording=as_file(payload.recording))
        return as_file(payload)


file = FileDecoder()
"""Gives a field as a seekable file, which fetches only the ranges that are read."""


def as_file(payload: Payload) -> IO[bytes]:
    return io.BytesIO(payload) if isinstance(payload, bytes | bytearray | memoryview) else payload


def refusal(cause: str) -> DecodeError:
    """A stream adds the shard, the key and the field."""
    return DecodeError(cause)._with(cause=cause)
