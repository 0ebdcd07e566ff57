"""`Shapes`: some sizes of pictures, and which of them has the aspect nearest to a picture's."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from ultar_dataloader.util.arguments import whole


class Shapes:
    """A plan and a decoder must choose alike, so both ask this."""

    def __init__(self, shapes: Sequence[tuple[int, int]]) -> None:
        self.sizes = [sides_of("shapes", shape) for shape in shapes]
        aspects = sorted((width / height, i) for i, (height, width) in enumerate(self.sizes))
        if len({aspect for aspect, _ in aspects}) != max(1, len(aspects)):
            raise ValueError(f"shapes must be (height, width), each of its own aspect: {shapes!r}")
        self._places = [place for _, place in aspects]
        self._bounds = [math.sqrt(x[0] * y[0]) for x, y in itertools.pairwise(aspects)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shapes) and self._bounds == other._bounds

    def __hash__(self) -> int:
        return hash(tuple(self._bounds))

    def nearest(self, *, height: int, width: int) -> tuple[int, int]:
        return self.sizes[self._places[bisect.bisect_left(self._bounds, width / height)]]

    def places(self, *, heights: Any, widths: Any) -> Any:
        """The same for arrays, as places in `sizes`."""
        import numpy as np

        return np.array(self._places, np.int32)[np.searchsorted(self._bounds, widths / heights)]


def sides_of(name: str, size: int | Sequence[int]) -> tuple[int, int]:
    pair: Any = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    height, width = (whole(name, side, least=1, most=2**13) for side in pair)
    return height, width
