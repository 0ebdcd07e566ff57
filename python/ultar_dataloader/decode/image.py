"""`Image`: pictures of any common kind, as RGB."""

import io
from typing import Any

from ultar_dataloader.decode import jpeg
from ultar_dataloader.decode.box import (
    PIXELS_MAX,
    RATIO,
    SCALE,
    Box,
    BoxRule,
    Crop,
    Size,
    require_few_pixels,
    resized,
)
from ultar_dataloader.decode.decoder import Decoder, refusal
from ultar_dataloader.util.extras import imported

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
"""Of Pillow's others, some start programs."""


class Image(Decoder):
    """Gives a picture as uint8 RGB, height by width by channel, turned as its EXIF says.

    The format is told by the bytes. Alpha is dropped, and an animation gives its first frame.

    Args:
        size: Of the result: a square's side, or `(height, width)`. By default, the picture's own.
        crop: `None` stretches the whole picture. `"center"` takes the largest box in the middle
            that has the result's shape. `"random"` is torchvision's `RandomResizedCrop`.
        flip: Mirror half of the pictures, at random.
        fraction: For `"center"`: the share of that box's sides to keep. ImageNet's is 0.875.
        scale, ratio: For `"random"`: the bounds of the box's share of the area, and of its width
            over its height.
    """

    def __init__(
        self,
        size: Size = None,
        crop: Crop = None,
        *,
        flip: bool = False,
        fraction: float = 1,
        scale: tuple[float, float] = SCALE,
        ratio: tuple[float, float] = RATIO,
    ) -> None:
        self._box_rule = BoxRule.of(size, crop, flip, fraction, scale, ratio)
        self.shape = self._box_rule.size and (*self._box_rule.size, 3)
        for module in ("simplejpeg", "PIL.Image"):
            imported(module, extra="decode")

    def __call__(self, payload: bytes, /, out: Any = None) -> Any:
        box = None
        if header := jpeg.header_of(payload):
            box = self._box_rule.box(
                height=header.height, width=header.width, orientation=header.orientation
            )
            if decoded := jpeg.decode(payload, header, box):
                return resized(*decoded, out)
        return resized(*self._by_pillow(payload, box), out)

    def _by_pillow(self, payload: bytes, box: Box | None) -> tuple[Any, Box]:
        import numpy as np
        from PIL import Image as Pillow
        from PIL import UnidentifiedImageError

        Pillow.init()
        try:
            formats = [name for name in _FORMATS if name in Pillow.OPEN]
            picture: Any = Pillow.open(io.BytesIO(payload), formats=formats)
        except UnidentifiedImageError:
            start = bytes(payload[:12])
            raise refusal(
                f"it is no picture of a known format, and starts with {start!r}"
            ) from None
        except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
            raise refusal(f"it has too many pixels; the limit is {PIXELS_MAX:,}") from None
        require_few_pixels(height=picture.height, width=picture.width)
        # Pillow turns a TIFF as it loads it, and a PNG's EXIF may follow its pixels.
        picture.load()
        orientation = jpeg.orientation_in(picture.getexif)
        box = box or self._box_rule.box(
            height=picture.height, width=picture.width, orientation=orientation
        )
        if picture.mode.startswith("I"):  # Pillow would clip 16 bits of grey, and not scale them.
            picture = Pillow.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
        picture.info.pop("transparency", None)
        return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB")), box
