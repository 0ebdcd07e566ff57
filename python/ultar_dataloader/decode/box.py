"""`Box`: the part of a picture that is kept, and its new size; and the rule that chooses one."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from ultar_dataloader._core import Span, resize
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.util.arguments import choice, whole
from ultar_dataloader.util.randomness import any_rng

Crop = Literal["center", "random"] | None
Size = int | tuple[int, int] | None

PIXELS_MAX = 2**27
"""More than a camera of 108 megapixels makes. As RGB it is 400 MB."""

SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)

_ATTEMPT_COUNT = 10
"""As many as torchvision makes to fit a random box, which shapes the distribution."""


class Box(NamedTuple):
    """Part of a picture as it is stored. A reversed span mirrors it."""

    across: Span
    down: Span
    height: int
    width: int
    """These two are what it is resized to."""
    is_transposed: bool
    """Whether the result's rows are then to become its columns."""


@dataclass(frozen=True, kw_only=True)
class BoxRule:
    size: tuple[int, int] | None
    crop: Crop
    flip: bool
    fraction: float
    scale: tuple[float, float]
    ratio: tuple[float, float]

    @classmethod
    def of(
        cls,
        size: Size,
        crop: Crop,
        flip: bool,
        fraction: float,
        scale: tuple[float, float],
        ratio: tuple[float, float],
    ) -> Self:
        sides = None
        if size is not None:
            pair = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
            height, width = (whole("size", side, least=1, most=2**13) for side in pair)
            sides = height, width
        if choice("crop", crop, (None, "center", "random")) and not sides:
            raise ValueError(f"crop={crop!r} needs a size")
        if not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {fraction!r}")
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            if len(bounds) != 2 or not 0 < bounds[0] <= bounds[1] < 2**20:
                raise ValueError(f"{name} must be a lowest and a highest above 0, not {bounds!r}")
        flips = choice("flip", flip, (False, True))
        return cls(size=sides, crop=crop, flip=flips, fraction=fraction, scale=scale, ratio=ratio)

    def box(self, *, height: int, width: int, orientation: int = 1) -> Box:
        """For a picture that is stored at this size, and shown as EXIF's `orientation` says."""
        require_few_pixels(height=height, width=width)
        is_transposed = orientation in (5, 6, 7, 8)
        shown = (width, height) if is_transposed else (height, width)
        draws = []
        if self.flip or self.crop == "random":
            draws = any_rng().random(3 + 2 * _ATTEMPT_COUNT).tolist()
        if self.crop == "random":
            across, down = self._random(*shown, draws)
        elif self.size and self.crop:
            across, down = _centered(*shown, self.size[1] / self.size[0], self.fraction)
        else:
            across, down = (0, shown[1]), (0, shown[0])
        if self.flip and draws[0] < 0.5:
            across = across[::-1]
        size = self.size or shown
        if is_transposed:
            across, down, size = down, across, size[::-1]
        if orientation in (2, 3, 7, 8):
            across = width - across[0], width - across[1]
        if orientation in (3, 4, 6, 7):
            down = height - down[0], height - down[1]
        return Box(across, down, *size, is_transposed)

    def _random(self, height: int, width: int, draws: list[float]) -> tuple[Span, Span]:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for area_draw, ratio_draw in zip(draws[3::2], draws[4::2], strict=True):
            area = height * width * (least + (most - least) * area_draw)
            ratio = narrowest * (widest / narrowest) ** ratio_draw
            own_width, own_height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < own_width <= width and 0 < own_height <= height:
                left = int(draws[1] * (width - own_width + 1))
                top = int(draws[2] * (height - own_height + 1))
                return (left, left + own_width), (top, top + own_height)
        return _centered(height, width, min(max(width / height, narrowest), widest), 1)


def resized(pixels: Any, box: Box, out: Any = None) -> Any:
    """`pixels` are contiguous RGB. The result is `out`, if that is given."""
    import numpy as np

    shape = box.height, box.width, 3
    is_whole = box[:2] == ((0, box.width), (0, box.height)) and pixels.shape == shape
    if is_whole and out is None and not box.is_transposed and pixels.flags.writeable:
        return pixels
    target = np.empty(shape, np.uint8) if out is None or box.is_transposed else out
    resize(pixels, box.across, box.down, target)
    if not box.is_transposed:
        return target
    if out is None:
        return target.swapaxes(0, 1).copy()
    out[:] = target.swapaxes(0, 1)
    return out


def require_few_pixels(*, height: int, width: int) -> None:
    if height * width > PIXELS_MAX:
        raise refusal(f"it has {width} by {height} pixels, and the limit is {PIXELS_MAX:,}")


def _centered(height: int, width: int, ratio: float, fraction: float) -> tuple[Span, Span]:
    side_margin = (width - fraction * min(width, height * ratio)) / 2
    top_margin = (height - fraction * min(height, width / ratio)) / 2
    return (side_margin, width - side_margin), (top_margin, height - top_margin)
