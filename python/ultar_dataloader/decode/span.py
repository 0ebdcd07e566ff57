"""`Span`: the part of a sound or a video that is wanted."""

import math
from typing import Literal, NamedTuple, Self

from ultar_dataloader.util import randomness
from ultar_dataloader.util.arguments import choice

Start = Literal["random", "center"] | float


class Span(NamedTuple):
    start: Start = 0
    seconds: float | None = None
    """None goes on to the end."""

    @classmethod
    def of(cls, start: Start, seconds: float | None) -> Self:
        if seconds is not None and not 0 < seconds < math.inf:
            raise ValueError(f"seconds must be a number above 0, not {seconds!r}")
        if isinstance(checked_start(start), str) and seconds is None:
            raise ValueError(f"start={start!r} needs seconds")
        return cls(start, seconds)

    @property
    def is_whole(self) -> bool:
        return self == (0, None)

    def overruled(self, start: Start | None, seconds: float | None) -> Self:
        """By those of a call's arguments that are given."""
        if start is None and seconds is None:
            return self
        return self.of(
            self.start if start is None else start, self.seconds if seconds is None else seconds
        )

    def start_within(self, total_seconds: float) -> float:
        """The fields of a row share their draw, so that a film and its sound stay together."""
        if not isinstance(self.start, str):
            return self.start
        is_random = self.start == "random"
        share = randomness.shared("start", lambda rng: rng.random()) if is_random else 0.5
        return share * max(0, total_seconds - (self.seconds or 0))


def checked_start(start: Start) -> Start:
    if isinstance(start, str):
        choice("start", start, ("random", "center"))
    elif not 0 <= start < math.inf:
        raise ValueError(f"start must be seconds from 0 up, not {start!r}")
    return start
