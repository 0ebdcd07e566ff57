"""Turns a value into the file that its field's name promises, and that `decode=True` reads back."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

from ultar_dataloader.decode.extensions import kind_of

Encoder = Callable[[Any], bytes]

_BYTES = bytes, bytearray, memoryview

_FOREIGN = {
    *("mp4", "webm", "mkv", "mov", "avi", "pth", "pt", "pkl", "pickle", "pyd", "safetensors"),
    *("msgpack", "cbor", "parquet", "zip", "tar", "zst", "bz2", "xz"),
}
"""Other readers expect their own formats in these. Text passes, as `pt` is also Portuguese."""


def encoder_for(field: str) -> Encoder:
    """It raises `TypeError` or `ValueError` for a value that such a file cannot hold."""
    rest, _, extension = field.rpartition(".")
    if extension == "gz":
        inner = encoder_for(rest)
        return lambda value: _packed(inner, value)
    encode = _BY_KIND.get(kind_of(field), _foreign if extension in _FOREIGN else _any)
    return lambda value: bytes(value) if isinstance(value, _BYTES) else encode(value)


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0))


def _packed(inner: Encoder, value: Any) -> bytes:
    """A dataset gives such a field as it is stored, and that is not packed twice."""
    import gzip

    if isinstance(value, _BYTES) and (payload := bytes(value)).startswith(b"\x1f\x8b\x08"):
        return payload
    return gzip.compress(inner(value), 6, mtime=0)


def _any(value: Any) -> bytes:
    return _npy(value) if _is_array(value) else _text(value)


def _foreign(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else _media(value)


def _media(value: Any) -> bytes:
    raise TypeError("Ultar has no encoder for such a file")


def _text(value: Any) -> bytes:
    if _is_array(value):
        raise TypeError("an array is no text, and belongs in an npy field")
    return value.encode() if isinstance(value, str) else _json(value)


def _label(value: Any) -> bytes:
    if isinstance(value, str):
        int(value)
        return value.encode()
    if _is_array(value) or value != int(value):
        raise ValueError("a class is one whole number, and anything else belongs in a json field")
    return b"%d" % int(value)


def _json(value: Any) -> bytes:
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain).encode()
    try:
        json.loads(payload := value.encode())
    except json.JSONDecodeError:
        raise ValueError("text must be JSON already there, as json.dumps gives it") from None
    return payload


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON has no {type(value).__name__}")
    return value.tolist()


def _npy(value: Any) -> bytes:
    import numpy as np

    np.save(content := io.BytesIO(), np.asarray(value, order="C"), allow_pickle=False)
    return content.getvalue()


def _npz(value: Any) -> bytes:
    """`numpy.savez` would take some names for its own arguments, and would pickle objects."""
    import zipfile

    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise TypeError("an npz holds a dict of arrays by their names")
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, array in value.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(array))
    return content.getvalue()


_BY_KIND: dict[str, Encoder] = {
    "image": _media,
    "sound": _media,
    "text": _text,
    "label": _label,
    "json": _json,
    "array": _npy,
    "arrays": _npz,
}
