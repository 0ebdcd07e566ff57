"""Makes a picture fit to be looked at. Depths and transparency would else pass for black."""

import io
from typing import IO, Any

import numpy as np
from PIL import Image as Pillow

from ultar_dataloader.decode import Image, Mask, jpeg
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.picture import Picture

_BYTES_MAX = 1 << 28
_SQUARES_ACROSS = 24
_SQUARE_GREYS = np.array([150, 200], np.uint8)
"""Both white and black show on these."""

_NAN_COLOUR = 255, 0, 255
_LABEL_MAX = 31
"""A grey picture with no greater value looks black, and is most likely a mask."""


def visible(file: IO[bytes], size: int, *, side: int) -> tuple[Pillow.Image, str]:
    """As RGB within that square, and with what was done to it, in sentences."""
    if size > _BYTES_MAX:
        raise refusal("it is too large to show; download it")
    data = file.read()
    if header := jpeg.header_of(data):
        # Decoding at a smaller size is several times quicker.
        scale = min(1, side / max(header.stored[:2]))
        height, width = (max(1, round(x * scale)) for x in header.stored.shown_size)
        return Pillow.fromarray(Image((height, width))(data)), ""
    picture = Picture(data, exif=True)
    if picture.is_deep or _is_mask(picture):
        values = np.atleast_3d(Mask()(data))
        pixels, notes = _stretched(values[..., :3])
    else:
        pixels, notes = Image()(data), []
    shown = Pillow.fromarray(pixels)
    if (alpha := picture.alpha()) is not None and alpha.min() < 255:
        shown.putalpha(Pillow.fromarray(alpha))
        notes.append("It is transparent where the checkerboard shows.")
    shown.thumbnail((side, side))
    return _on_checkerboard(shown) if shown.mode == "RGBA" else shown, " ".join(notes)


def encoded(picture: Pillow.Image) -> bytes:
    picture.save(out := io.BytesIO(), "JPEG", quality=88)
    return out.getvalue()


def _is_mask(picture: Picture) -> bool:
    return picture.is_grey and 0 < int(picture.values().max()) <= _LABEL_MAX


def _stretched(values: Any) -> tuple[Any, list[str]]:
    finite = values[np.isfinite(values)]
    low, high = _range_of(finite) if finite.size else (0, 0)
    if low < high:
        # Halves, since the span of two floats may be no float.
        shares = (values / np.float32(2) - low / 2) / (high / 2 - low / 2)
        note = f"Stretched to be visible: {low:g} is black and {high:g} is white."
    else:
        shares = np.where(np.isfinite(values), 0.5, values)
        note = f"Its one finite value, {low:g}, is shown as grey." if finite.size else ""
    pixels = np.empty((*values.shape[:2], 3), np.uint8)
    pixels[:] = (np.nan_to_num(shares).clip(0, 1) * 255).round()
    notes = [f"Its values are {values.dtype.name}.", *filter(None, [note])]
    if (is_nan := np.isnan(values).any(axis=2)).any():
        pixels[is_nan] = _NAN_COLOUR
        notes.append("NaN is magenta.")
    if np.isinf(values).any():
        notes.append("Infinity is white, or black if it is negative.")
    return pixels, notes


def _range_of(values: Any) -> tuple[float, float]:
    """A mark for "no depth", such as 65535 or -9999, must not squeeze the rest into one grey."""
    distinct = np.unique(values)
    margin = len(distinct) // 100
    least, low, high, most = (float(distinct[i]) for i in (0, margin, -1 - margin, -1))
    return (low, high) if 4 * (high - low) < most - least else (least, most)


def _on_checkerboard(picture: Pillow.Image) -> Pillow.Image:
    square = max(1, max(picture.size) // _SQUARES_ACROSS)
    down, across = (np.arange(x) // square % 2 == 1 for x in (picture.height, picture.width))
    board = Pillow.fromarray(_SQUARE_GREYS[(down[:, None] ^ across).view(np.uint8)]).convert("RGB")
    board.paste(picture, mask=picture)
    return board
