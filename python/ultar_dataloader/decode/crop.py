"""`Crop`: the part of a picture that a decoder has kept, for a transform to move its labels by."""

from typing import Any, NamedTuple

from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.errors import UltarError
from ultar_dataloader.util import randomness
from ultar_dataloader.util.wording import listed


class Crop(NamedTuple):
    """Its edges are in pixels of the whole picture, as that is shown."""

    left: float
    top: float
    right: float
    bottom: float
    is_flipped: bool
    height: int
    width: int
    """These two are of the result."""

    def points(self, points: Any) -> Any:
        """Move rows of `(x, y)` from the picture into the result. Some may then lie outside it."""
        import numpy as np

        scale = self.width / (self.right - self.left), self.height / (self.bottom - self.top)
        given = np.asarray(points, float)
        moved = ((given if given.size else given.reshape(0, 2)) - (self.left, self.top)) * scale
        if self.is_flipped:
            moved[..., 0] = self.width - moved[..., 0]
        return moved

    def boxes(self, boxes: Any) -> Any:
        """The same for `(left, top, right, bottom)`, cut to the result. One outside has no area."""
        import numpy as np

        corners = self.points(np.reshape(boxes, (-1, 2))).clip(0, (self.width, self.height))
        return np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def crop_of(field: str | None = None) -> Crop:
    """In a transform, return the crop of one of the row's fields, or of its latest picture."""
    draws = randomness.current.get()
    crops: dict[str | None, Crop] = draws.notes.get(Crop, {}) if draws else {}
    if field not in crops:
        own = listed([name for name in crops if name]) if len(crops) > 1 else "none"
        raise UltarError(
            f"crop_of({'' if field is None else repr(field)}) has no such picture here; call it in "
            f"a stream's transform, for a field that one of ours has decoded ({own})"
        )
    return crops[field]


def note(crop: Crop, shown_size: tuple[int, int], is_mask: bool) -> None:
    if (draws := randomness.current.get()) is None:
        return
    crops = draws.notes.setdefault(Crop, {})
    crops[draws.field] = crops[None] = crop
    first_size, was_mask = draws.notes.setdefault("first picture", (shown_size, is_mask))
    if is_mask != was_mask and first_size == shown_size[::-1] != shown_size:
        raise refusal(
            f"a picture and its mask lie crosswise, at {first_size[1]} by {first_size[0]} and "
            f"{shown_size[1]} by {shown_size[0]} pixels; if only one has EXIF, give both exif=False"
        )
