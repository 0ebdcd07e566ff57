"""`Box`: the part of a picture that is kept, and its new size; and the rule that chooses one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from ultar_dataloader._core import Span, resize
from ultar_dataloader.decode.crop import Crop, note
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.shapes import Shapes, sides_of
from ultar_dataloader.util import randomness
from ultar_dataloader.util.arguments import choice

CropKind = Literal["center", "random"] | None
Size = int | tuple[int, int] | None

PIXELS_MAX = 2**27
"""More than a camera of 108 megapixels makes. As RGB it is 400 MB."""

_SIDE_MAX = 2**17
_RESULT_BYTES_MAX = 2**32

SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)

_ATTEMPT_COUNT = 10
"""As many as torchvision makes to fit a random box, which shapes the distribution."""


_MARGIN_ROWS = 8

_ASPECT_TOLERANCE = 0.02
"""Pictures whose aspects differ by less are taken to show the same thing."""


class Stored(NamedTuple):
    """A picture's size as it is stored, and how it is to be shown."""

    height: int
    width: int
    orientation: int = 1
    """As in EXIF."""
    pixel_aspect: float = 1

    @property
    def is_transposed(self) -> bool:
        return self.orientation in (5, 6, 7, 8)

    @property
    def shown_size(self) -> tuple[int, int]:
        sides = self.height, max(1, round(self.width * self.pixel_aspect))
        return sides[::-1] if self.is_transposed else sides


class Box(NamedTuple):
    """Part of a picture as it is stored. A reversed span mirrors it."""

    across: Span
    down: Span
    height: int
    width: int
    """These two are what it is resized to."""
    is_transposed: bool
    """Whether the result's rows are then to become its columns."""

    @property
    def shown_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.is_transposed else (self.height, self.width)

    @property
    def needed_rows(self) -> int:
        """Colour is interpolated from the rows below, of which the filter needs a few too."""
        top, bottom = self.down
        if top > bottom:
            top, bottom = bottom, top
        return math.ceil(bottom + (bottom - top) / self.height) + _MARGIN_ROWS

    def shrunk(self, *, height: int, width: int) -> tuple["Box", int, int]:
        """For the smallest copy of the picture that has all the box's detail; and its sides."""
        spans, sides = [], []
        for (a, b), side, wanted in (
            (self.down, height, self.height),
            (self.across, width, self.width),
        ):
            sides.append(own := min(side, math.ceil(side * wanted / abs(b - a))))
            spans.append((min(own, a * own / side), min(own, b * own / side)))
        return self._replace(down=spans[0], across=spans[1]), sides[0], sides[1]


@dataclass
class _Choice:
    """What the pictures of a row share."""

    draws: list[float]
    first: "tuple[BoxRule, tuple[int, int], tuple[Span, Span]] | None" = None
    """The rule, the size and the spans of the first that was cropped at random."""


@dataclass(frozen=True, kw_only=True)
class BoxRule:
    size: tuple[int, int] | None = None
    shapes: Shapes | None = None
    crop: CropKind = None
    flip: bool = False
    fraction: float = 1
    scale: tuple[float, float] = SCALE
    ratio: tuple[float, float] = RATIO

    @classmethod
    def of(
        cls,
        size: Size,
        crop: CropKind,
        flip: bool,
        fraction: float,
        scale: tuple[float, float],
        ratio: tuple[float, float],
        shapes: Sequence[tuple[int, int]] | None = None,
    ) -> Self:
        if shapes is not None and size is not None:
            raise ValueError("give either size or shapes")
        if shapes is not None:
            crop = crop or "center"
        elif choice("crop", crop, (None, "center", "random")) and size is None:
            raise ValueError(f"crop={crop!r} needs a size")
        if not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {fraction!r}")
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            if len(bounds) != 2 or not 0 < bounds[0] <= bounds[1] < 2**20:
                raise ValueError(f"{name} must be a lowest and a highest above 0, not {bounds!r}")
        return cls(
            size=None if size is None else sides_of("size", size),
            shapes=None if shapes is None else Shapes(shapes),
            crop=choice("crop", crop, (None, "center", "random")),
            flip=choice("flip", flip, (False, True)),
            fraction=fraction,
            scale=(scale[0], scale[1]),
            ratio=(ratio[0], ratio[1]),
        )

    def box(self, stored: Stored, *, is_mask: bool = False) -> Box:
        require_few_pixels(height=stored.height, width=stored.width)
        height, width = shown = stored.shown_size
        if stored.pixel_aspect != 1:
            require_few_pixels(height=height, width=width)
        size = self.shapes.nearest(height=height, width=width) if self.shapes else self.size
        across: Span = (0, width)
        down: Span = (0, height)
        if self.flip or self.crop == "random":
            shared = randomness.shared("crop", _choice, role=is_mask)
        if size and self.crop == "random":
            across, down = self._shared_random(shown, size, shared)
        elif size and self.crop:
            across, down = _centered(*shown, size[1] / size[0], self.fraction)
        is_flipped = self.flip and shared.draws[0] < 0.5
        size = size or shown
        note(Crop(across[0], down[0], across[1], down[1], is_flipped, *size), shown, is_mask)
        return placed(stored, across[::-1] if is_flipped else across, down, size)

    def _shared_random(
        self, shown: tuple[int, int], size: tuple[int, int], shared: _Choice
    ) -> tuple[Span, Span]:
        """A smaller copy of the first picture gets the same part, which rounding would spoil."""
        if shared.first and _draws_alike(shared.first[0], self):
            _, (height, width), ((left, right), (top, bottom)) = shared.first
            x, y = shown[1] / width, shown[0] / height
            if abs(x / y - 1) < _ASPECT_TOLERANCE:
                return (left * x, min(right * x, shown[1])), (top * y, min(bottom * y, shown[0]))
        # Among shapes, `ratio` says how far a crop may differ from its shape.
        spans = self._random(*shown, shared.draws, size[1] / size[0] if self.shapes else 1)
        shared.first = shared.first or (self, shown, spans)
        return spans

    def _random(
        self, height: int, width: int, draws: list[float], aspect: float
    ) -> tuple[Span, Span]:
        least, most = self.scale
        narrowest, widest = aspect * self.ratio[0], aspect * self.ratio[1]
        for i in range(3, len(draws), 2):
            area = height * width * (least + (most - least) * draws[i])
            ratio = narrowest * (widest / narrowest) ** draws[i + 1]
            own_width, own_height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < own_width <= width and 0 < own_height <= height:
                left = int(draws[1] * (width - own_width + 1))
                top = int(draws[2] * (height - own_height + 1))
                return (left, left + own_width), (top, top + own_height)
        return _centered(height, width, min(max(width / height, narrowest), widest), 1)


def placed(stored: Stored, across: Span, down: Span, size: tuple[int, int]) -> Box:
    """From the spans and the size as they are shown."""
    height, width, orientation, aspect = stored
    if stored.is_transposed:
        across, down, size = down, across, size[::-1]
    if aspect != 1:
        shown_width = stored.shown_size[not stored.is_transposed]
        across = across[0] * width / shown_width, across[1] * width / shown_width
    if orientation in (2, 3, 7, 8):
        across = width - across[0], width - across[1]
    if orientation in (3, 4, 6, 7):
        down = height - down[0], height - down[1]
    return Box(across, down, *size, stored.is_transposed)


def nearest(pixels: Any, box: Box) -> Any:
    """The box's pixels without any mixing, of whatever type and channels."""
    import numpy as np

    def places(span: Span, count: int, limit: int) -> Any:
        centres = span[0] + (np.arange(count) + 0.5) * ((span[1] - span[0]) / count)
        return centres.astype(np.intp).clip(0, limit - 1)

    rows = pixels.take(places(box.down, box.height, pixels.shape[0]), axis=0)
    found = rows.take(places(box.across, box.width, pixels.shape[1]), axis=1)
    return found.swapaxes(0, 1).copy() if box.is_transposed else found


def resized(pixels: Any, box: Box, out: Any = None) -> Any:
    """`pixels` are contiguous RGB. The result is `out`, if that is given."""
    import numpy as np

    shape = box.height, box.width, 3
    is_whole = box[:2] == ((0, box.width), (0, box.height)) and pixels.shape == shape
    if is_whole and out is None and not box.is_transposed and pixels.flags.writeable:
        return pixels
    target = np.empty(shape, np.uint8) if out is None or box.is_transposed else out
    if is_whole:
        target[:] = pixels
    else:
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
    if max(height, width) > _SIDE_MAX:
        raise refusal(f"it has {width} by {height} pixels, and a side's limit is {_SIDE_MAX:,}")


def require_few_bytes(shape: tuple[int, ...]) -> tuple[int, ...]:
    if (count := math.prod(shape)) > _RESULT_BYTES_MAX:
        raise refusal(
            f"its frames would take {count:,} bytes, and the limit is {_RESULT_BYTES_MAX:,}; "
            "ask for fewer or smaller ones"
        )
    return shape


def _choice(rng: Any) -> _Choice:
    return _Choice(rng.random(3 + 2 * _ATTEMPT_COUNT).tolist())


def _draws_alike(first: BoxRule, second: BoxRule) -> bool:
    return (first.scale, first.ratio, first.shapes) == (second.scale, second.ratio, second.shapes)


def _centered(height: int, width: int, ratio: float, fraction: float) -> tuple[Span, Span]:
    side_margin = (width - fraction * min(width, height * ratio)) / 2
    top_margin = (height - fraction * min(height, width / ratio)) / 2
    return (side_margin, width - side_margin), (top_margin, height - top_margin)
