"""`Frames`: single frames from all over a video, with their times and its sound."""

import math
from collections.abc import Sequence
from typing import Any

from ultar_dataloader.decode import excerpts, media, sound, video
from ultar_dataloader.decode.box import Box, BoxRule, Stored, require_few_bytes
from ultar_dataloader.decode.decoder import Decoder, Payload
from ultar_dataloader.decode.output import Output, checked, converted
from ultar_dataloader.decode.packet_sound import track_of
from ultar_dataloader.decode.span import Span, Start
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.views.attached import Excerpt


class Frames(Decoder):
    """Gives a dict with a video's `"frames"` at their own aspect, and with their `"times"`.

    The frames are uint8 RGB, frame by height by width by channel. A time is the seconds from the
    video's first frame to that one. A call can give `times`, `start` and `seconds` too.

    Args:
        count: How many. Each is from the middle of an equal part of the span.
        short_side: Resize them so that their shorter side has so many pixels.
        times: In place of `count`: the frames that are on show at these seconds, in this order.
        start, seconds: The span, as for `Audio`. By default, the whole video.
        sound: Also give `"sound"`: the span's, in one channel at this rate. With `times`, it goes
            from the earliest frame to the end of the latest. It is None if the video has none.
        output: As for `Image`.
    """

    takes_file = True

    def __init__(
        self,
        count: int | None = None,
        *,
        short_side: int | None = None,
        times: Sequence[float] | None = None,
        start: Start = 0,
        seconds: float | None = None,
        sound: int | None = None,
        output: Output = "array",
    ) -> None:
        def optional(name: str, value: int | None, most: int) -> int | None:
            return None if value is None else whole(name, value, least=1, most=most)

        if count is not None and times is not None:
            raise ValueError("give either count or times")
        self._count, self._times = optional("count", count, 2**16), _checked_times(times)
        self._short_side = optional("short_side", short_side, 2**13)
        self._rate = optional("sound", sound, 2**20)
        self._span, self._output = Span.of(start, seconds), checked(output)
        media.library()

    def __call__(
        self,
        payload: Payload | Excerpt,
        /,
        *,
        times: Sequence[float] | None = None,
        start: Start | None = None,
        seconds: float | None = None,
    ) -> dict[str, Any]:
        import numpy as np

        given, span = _checked_times(times) or self._times, self._span.overruled(start, seconds)
        if not (given or self._count):
            raise ValueError("Frames needs count, or times")
        if given and not span.is_whole:
            raise ValueError("give either times, or start and seconds")
        source, bounds = excerpts.opened(payload)
        span, origin = excerpts.within(bounds, span, source), float(bounds.start)
        if given:
            excerpts.require_inside(bounds, max(given))
            given = [origin + time for time in given]
        with video.opened(source) as film:
            if given:
                film.require_frame_at(max(given))
            else:
                film.require_frame_at(first := span.start_within(film.seconds))
                stop, count = (
                    min(film.seconds, first + (span.seconds or math.inf)),
                    self._count or 1,
                )
                step = (stop - first) / count
                given = [first + (number + 0.5) * step for number in range(count)]
            order, shown_at = np.argsort(given), np.empty(len(given))
            for i, (frame, time) in zip(order, film.frames(sorted(given)), strict=True):
                if i == order[0]:
                    box = self._box(stored := film.stored(frame))
                    frames = np.empty(require_few_bytes((len(given), *box.shown_size, 3)), np.uint8)
                film.paint(frame, stored, box, frames[i])
                shown_at[i] = time
            if times is not None or self._times:
                first, stop = shown_at.min(), shown_at.max() + film.frame_seconds
        found = {"frames": converted(frames, self._output), "times": shown_at - origin}
        if self._rate:
            track = track_of(source, film.origin + first, stop - first)
            found["sound"] = track and sound.finished(track, self._rate, is_mono=True)
        return found

    def _box(self, stored: Stored) -> Box:
        sides = stored.shown_size
        scale = self._short_side / min(sides) if self._short_side else 1
        height, width = (max(1, round(side * scale)) for side in sides)
        return BoxRule(size=(height, width)).box(stored)


def _checked_times(times: Sequence[float] | None) -> list[float] | None:
    if times is None:
        return None
    if not (found := list(map(float, times))) or not all(0 <= x < math.inf for x in found):
        raise ValueError(f"times must be some seconds from 0 up, not {times!r}")
    return found
