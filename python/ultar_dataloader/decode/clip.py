"""`Clip`: a few frames of a video, for which little else of it is read."""

import math
from collections.abc import Iterator
from typing import Any, Literal

from ultar_dataloader.decode import media
from ultar_dataloader.decode.box import (
    RATIO,
    SCALE,
    BoxRule,
    Crop,
    Size,
    require_few_pixels,
    resized,
)
from ultar_dataloader.decode.decoder import Decoder, Payload, refusal
from ultar_dataloader.util.arguments import choice, whole
from ultar_dataloader.util.randomness import any_rng

_ORIENTATIONS = {0: 1, 90: 8, 180: 3, 270: 6}
"""EXIF's for each turn to the left."""

_ROUNDING_SECONDS = 0.001
"""Matroska keeps times no more exactly."""

_SHORTFALL_SECONDS = 1
"""A video's frames may end this much before it says that they do."""


class Clip(Decoder):
    """Gives one clip of a video as uint8 RGB, frame by height by width by channel.

    In a stream it fetches only the video's own index and the clip, from the key frame before it.
    If the video ends before the clip does, its last frame is repeated.

    Args:
        frames: How many.
        fps: How many to a second. By default, the video's own rate.
        size, crop, flip, fraction, scale, ratio: As for `Image`, and the same for all frames.
            With a size, `crop` is `"center"` by default.
        start: `"random"`, `"center"`, or seconds.
    """

    takes_file = True

    def __init__(
        self,
        frames: int,
        fps: float | None = None,
        size: Size = None,
        *,
        start: Literal["random", "center"] | float = "random",
        crop: Crop = "center",
        flip: bool = False,
        fraction: float = 1,
        scale: tuple[float, float] = SCALE,
        ratio: tuple[float, float] = RATIO,
    ) -> None:
        self._frame_count = whole("frames", frames, least=1, most=2**16)
        if fps is not None and not 0 < fps < math.inf:
            raise ValueError(f"fps must be a number above 0, not {fps!r}")
        if isinstance(start, str):
            choice("start", start, ("random", "center"))
        elif not 0 <= start < math.inf:
            raise ValueError(f"start must be seconds from 0 up, not {start!r}")
        self._fps, self._start = fps, start
        crop = None if size is None and crop == "center" else crop
        self._box_rule = BoxRule.of(size, crop, flip, fraction, scale, ratio)
        self.shape = self._box_rule.size and (self._frame_count, *self._box_rule.size, 3)
        media.library()

    def __call__(self, payload: Payload, /, out: Any = None) -> Any:
        import numpy as np

        with media.first_stream(payload, "video") as stream:
            require_few_pixels(height=stream.height, width=stream.width)
            box, size = None, {}
            for i, frame in enumerate(self._frames(stream)):
                if box is None:
                    size = {"height": frame.height, "width": frame.width}
                    orientation = _ORIENTATIONS.get(frame.rotation % 360, 1)
                    box = self._box_rule.box(**size, orientation=orientation)
                    sides = (box.width, box.height) if box.is_transposed else box[2:4]
                    out = np.empty((self._frame_count, *sides, 3), np.uint8) if out is None else out
                pixels = frame.to_ndarray(format="rgb24", **size)
                resized(np.ascontiguousarray(pixels), box, out[i])
        return out

    def _frames(self, stream: Any) -> Iterator[Any]:
        """For each time of the clip, the frame that is on show then."""
        container, own_rate = stream.container, float(stream.guessed_rate or 25)
        origin = float((stream.start_time or 0) * stream.time_base)
        if stream.duration:
            seconds = float(stream.duration * stream.time_base)
        else:
            seconds = (container.duration or 0) / media.library().time_base
        step = 1 / (self._fps or own_rate)
        start = self._start_within(seconds - (self._frame_count - 1) * step, own_rate)
        shown, decoded = _from_before(stream, origin, start)
        if shown is None or start > seconds > 0:
            raise refusal(f"the video has no frame at {start:.1f} s")
        shown_at = origin + start if shown.time is None else shown.time
        upcoming = next(decoded, None)
        for number in range(self._frame_count):
            time = origin + start + number * step
            while upcoming is not None:
                next_at = shown_at + 1 / own_rate if upcoming.time is None else upcoming.time
                if next_at > time + _ROUNDING_SECONDS:
                    break
                shown, shown_at, upcoming = upcoming, next_at, next(decoded, None)
            end = shown_at - origin + max(1 / own_rate, shown.duration * stream.time_base)
            # The container's duration may be that of a longer sound.
            is_short = stream.duration and end + _SHORTFALL_SECONDS < min(seconds, time - origin)
            if upcoming is None and is_short:
                raise refusal(f"the video is cut short, at {end:.1f} s of {seconds:.1f}")
            yield shown

    def _start_within(self, spare_seconds: float, own_rate: float) -> float:
        if not isinstance(self._start, str):
            return self._start
        share = any_rng().random() if self._start == "random" else 0.5
        return math.floor(share * max(0, spare_seconds) * own_rate) / own_rate


def _from_before(stream: Any, origin: float, start: float) -> tuple[Any, Iterator[Any]]:
    """The last key frame that is shown by `start`, and the frames after it.

    A seek goes by the order of decoding, and so may land on one that is shown later.
    """
    container, margin = stream.container, 0.0
    while True:
        if start:
            container.seek(int((origin + start - margin) / stream.time_base), stream=stream)
        decoded = container.decode(stream)
        first = next(decoded, None)
        is_late = first is None or (first.time or 0) > origin + start + _ROUNDING_SECONDS
        if not is_late or margin >= start:
            return first, decoded
        margin = min(start, max(0.5, 2 * margin))
