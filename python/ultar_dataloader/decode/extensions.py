"""What `decode=True` does with a field, by the end of its name. Nothing is ever unpickled."""

import functools
import io
from collections.abc import Callable
from typing import Any

from ultar_dataloader.decode.audio import Audio
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.image import DeepImage

Function = Callable[[Any], Any]

UNPACKED_BYTES_MAX = 2**30

IMAGES = frozenset(
    "avif bmp gif heic heif jfif jp2 jpeg jpg pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
)
_KINDS = {
    **dict.fromkeys(IMAGES, "image"),
    **dict.fromkeys("aac aif aiff flac m4a mp3 oga ogg opus sph wav wma".split(), "sound"),  # noqa: SIM905
    **dict.fromkeys(("txt", "text", "transcript"), "text"),
    **dict.fromkeys(("cls", "cls2"), "label"),
    **dict.fromkeys(("json", "jsn"), "json"),
    "npy": "array",
    "npz": "arrays",
}


def kind_of(field: str) -> str:
    """Such as `"image"` or `"json.gz"`; nothing for a field that stays bytes."""
    rest, _, extension = field.rpartition(".")
    return f"{kind_of(rest)}.gz" if extension == "gz" else _KINDS.get(extension, "")


def decoder_for(kind: str) -> Function | None:
    if kind.endswith(".gz"):
        return functools.partial(_unpacked, decoder_for(kind.removesuffix(".gz")))
    return DeepImage() if kind == "image" else Audio() if kind == "sound" else _PLAIN.get(kind)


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


def _arrays(payload: bytes) -> dict[str, Any]:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(payload)) as archive:
        members = archive.infolist()
        _require_few_bytes(sum(member.file_size for member in members))
        return {x.filename.removesuffix(".npy"): _array(archive.read(x)) for x in members}


def _require_few_bytes(count: int) -> None:
    if count > UNPACKED_BYTES_MAX:
        raise refusal(f"it unpacks to more than the limit of {UNPACKED_BYTES_MAX:,} bytes")


def _unpacked(decoder: Function | None, payload: bytes) -> Any:
    import gzip

    pieces: list[bytes] = []
    with gzip.open(io.BytesIO(payload)) as file:
        while piece := file.read(2**20):
            pieces.append(piece)
            _require_few_bytes(len(pieces) * 2**20)
    return decoder(b"".join(pieces)) if decoder else b"".join(pieces)


_PLAIN: dict[str, Function] = {
    "text": _text,
    "label": _label,
    "json": _json,
    "array": _array,
    "arrays": _arrays,
}
