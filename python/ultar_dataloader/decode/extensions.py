"""What `decode=True` does with a field, by the end of its name. Nothing is ever unpickled."""

import functools
import io
from collections.abc import Callable
from typing import Any

from ultar_dataloader.decode.audio import Audio
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.image import Image

Function = Callable[[Any], Any]

UNPACKED_BYTES_MAX = 2**30

IMAGES = frozenset("avif bmp gif jfif jp2 jpeg jpg pbm pgm png pnm ppm tif tiff webp".split())  # noqa: SIM905
_SOUNDS = "aac aif aiff flac m4a mp3 oga ogg opus sph wav wma"


def decoder_for(field: str) -> Function | None:
    rest, _, extension = field.rpartition(".")
    if extension == "gz":
        return functools.partial(_unpacked, decoder_for(rest))
    if extension in IMAGES:
        return Image()
    if extension in _SOUNDS.split():
        return Audio()
    return _PLAIN.get(extension)


def _text(payload: bytes) -> str:
    return payload.decode("utf-8-sig")


def _label(payload: bytes) -> int:
    return int(_text(payload))


def _json(payload: bytes) -> Any:
    import json

    return json.loads(payload)


def _array(payload: bytes) -> Any:
    from numpy.lib.format import read_array

    try:
        return read_array(io.BytesIO(payload), allow_pickle=False)
    except MemoryError:
        raise refusal("the array's header claims more than memory holds") from None


def _unpacked(decoder: Function | None, payload: bytes) -> Any:
    import gzip

    pieces: list[bytes] = []
    with gzip.open(io.BytesIO(payload)) as file:
        while piece := file.read(2**20):
            pieces.append(piece)
            if len(pieces) * 2**20 > UNPACKED_BYTES_MAX:
                raise refusal(f"it unpacks to more than the limit of {UNPACKED_BYTES_MAX:,} bytes")
    return decoder(b"".join(pieces)) if decoder else b"".join(pieces)


_PLAIN: dict[str, Function] = {
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("cls", "cls2"), _label),
    **dict.fromkeys(("json", "jsn"), _json),
    "npy": _array,
}
