"""`Image` and `Mask`: pictures of any common kind, as RGB or with the values that they have."""

from collections.abc import Callable, Sequence
from typing import Any

from ultar_dataloader.decode import jpeg, png, webp
from ultar_dataloader.decode.box import RATIO, SCALE, BoxRule, CropKind, Size, nearest, resized
from ultar_dataloader.decode.decoder import Decoder
from ultar_dataloader.decode.output import Output, checked, converted
from ultar_dataloader.decode.picture import Picture
from ultar_dataloader.util.arguments import choice
from ultar_dataloader.util.extras import imported

_SHORT_CUTS: tuple[Any, ...] = (jpeg, png, webp)
"""Each knows the size of the plain files of its format, and decodes a box of those quickly."""


class Image(Decoder):
    """Gives a picture as uint8 RGB, height by width by channel, turned as its EXIF says.

    The format is told by the bytes. Alpha is dropped, and an animation gives its first frame. The
    fields of a row share their random crop and flip.

    Args:
        size: Of the result: a square's side, or `(height, width)`. By default, the picture's own.
        crop: `None` stretches the whole picture. `"center"` takes the largest box in the middle
            that has the result's shape. `"random"` is torchvision's `RandomResizedCrop`.
        flip: Mirror half of the pictures, at random.
        fraction: For `"center"`: the share of that box's sides to keep. ImageNet's is 0.875.
        scale, ratio: For `"random"`: the bounds of the box's share of the area, and of its width
            over its height.
        shapes: In place of `size`: a list of `(height, width)`. A picture is cropped to the one
            whose aspect is nearest to its own. `ratio` then counts from that aspect.
        output: `"array"`; `"tensor"`, which has the channels first; or `"pil"`.
        exif: False leaves the picture as it is stored.
    """

    _gives_rgb = True
    _keeps_depth = False

    def __init__(
        self,
        size: Size = None,
        crop: CropKind = None,
        *,
        flip: bool = False,
        fraction: float = 1,
        scale: tuple[float, float] = SCALE,
        ratio: tuple[float, float] = RATIO,
        shapes: Sequence[tuple[int, int]] | None = None,
        output: Output = "array",
        exif: bool = True,
    ) -> None:
        self._box_rule = BoxRule.of(size, crop, flip, fraction, scale, ratio, shapes)
        self._output, self._exif = checked(output), choice("exif", exif, (False, True))
        if self._box_rule.size and output == "array" and self._gives_rgb:
            self.shape = *self._box_rule.size, 3
        for module in ("simplejpeg", "PIL.Image"):
            imported(module, extra="decode")

    def __call__(self, payload: bytes, /, out: Any = None) -> Any:
        box = decoded = None
        for codec in _SHORT_CUTS:
            if header := codec.header_of(payload, exif=self._exif):
                decoded = codec.decode(payload, header, box := self._box_rule.box(header.stored))
                break
        if not decoded:
            picture = Picture(payload, exif=self._exif)
            box = box or self._box_rule.box(picture.stored)
            if self._keeps_depth and picture.is_deep:
                return nearest(picture.values(), box)
            decoded = picture.rgb(), box
        pixels, box = decoded
        return converted(resized(pixels, box, out), self._output)

    def begin(self, payload: bytes, out: Any) -> Callable[[], object] | None:
        """Make all draws and choices, and return what then fills `out`.

        It gives None, and has drawn nothing, unless the payload is a usual JPEG.
        """
        if not (header := jpeg.header_of(payload, exif=self._exif)) or not header.is_usual:
            return None
        plan = jpeg.plan_of(payload, header, box := self._box_rule.box(header.stored))

        def finish() -> None:
            pixels, own = jpeg.carry_out(plan) or (Picture(payload, exif=self._exif).rgb(), box)
            resized(pixels, own, out)

        return finish


class DeepImage(Image):
    """For `decode=True`: a picture of 16 bits or of floats keeps its values and its channels."""

    _keeps_depth = True


class Mask(Image):
    """Gives a picture of labels, depths or the like, with no value changed or mixed.

    It keeps its type and its channels. With one channel it is height by width, and a palette
    gives its numbers. It takes the arguments of `Image`, and gets the same crop and flip.
    """

    _gives_rgb = False

    def __call__(self, payload: bytes, /, out: None = None) -> Any:
        picture = Picture(payload, exif=self._exif)
        box = self._box_rule.box(picture.stored, is_mask=True)
        return converted(nearest(picture.values(), box), self._output)
