"""`Clip`: a few frames of a video, for which little else of it is read."""

import math
from typing import Any

from ultar_dataloader.decode import excerpts, media, video
from ultar_dataloader.decode.box import RATIO, SCALE, BoxRule, CropKind, Size, require_few_bytes
from ultar_dataloader.decode.decoder import Decoder, Payload
from ultar_dataloader.decode.output import Output, checked, converted
from ultar_dataloader.decode.span import Span, Start, checked_start
from ultar_dataloader.decode.timeline import NEAR_SECONDS
from ultar_dataloader.util.arguments import whole
from ultar_dataloader.views.attached import Excerpt


class Clip(Decoder):
    """Gives one clip of a video as uint8 RGB, frame by height by width by channel.

    In a stream it fetches only the video's own index and the clip, from the key frame before it.
    If the video ends before the clip does, its last frame is repeated.

    Args:
        frames: How many.
        fps: How many to a second. By default, the video's own frames, one after the other.
        size, crop, flip, fraction, scale, ratio, output: As for `Image`. All frames get one crop,
            which with a size is `"center"` by default.
        start: `"random"`, `"center"`, or seconds.
    """

    takes_file = True

    def __init__(
        self,
        frames: int,
        fps: float | None = None,
        size: Size = None,
        *,
        start: Start = "random",
        crop: CropKind = "center",
        flip: bool = False,
        fraction: float = 1,
        scale: tuple[float, float] = SCALE,
        ratio: tuple[float, float] = RATIO,
        output: Output = "array",
    ) -> None:
        self._frame_count = whole("frames", frames, least=1, most=2**16)
        if fps is not None and not 0 < fps < math.inf:
            raise ValueError(f"fps must be a number above 0, not {fps!r}")
        self._fps, self._start, self._output = fps, checked_start(start), checked(output)
        crop = None if size is None and crop == "center" else crop
        self._box_rule = BoxRule.of(size, crop, flip, fraction, scale, ratio)
        if self._box_rule.size and output == "array":
            self.shape = self._frame_count, *self._box_rule.size, 3
        media.library()

    def __call__(self, payload: Payload | Excerpt, /, out: Any = None) -> Any:
        import numpy as np

        source, bounds = excerpts.opened(payload)
        with video.opened(source) as film:
            for i, (frame, _) in enumerate(film.frames(self._times_within(film, bounds))):
                if not i:
                    box = self._box_rule.box(stored := film.stored(frame))
                    if out is None:
                        shape = self._frame_count, *box.shown_size, 3
                        out = np.empty(require_few_bytes(shape), np.uint8)
                film.paint(frame, stored, box, out[i])
        return converted(out, self._output)

    def _times_within(self, film: video.Video, bounds: Span) -> list[float]:
        """The last frame of an excerpt is repeated, as that of a video is."""
        if bounds.is_whole:
            return self._times(film, self._start)
        first, step = float(bounds.start), 1 / self._fps if self._fps else film.frame_seconds
        length = min(bounds.seconds or math.inf, film.seconds - first)
        start = Span(self._start, self._frame_count * step).start_within(length)
        excerpts.require_inside(bounds, start)
        last = first + max(0, length - film.frame_seconds / 2)
        return [min(time, last) for time in self._times(film, first + start)]

    def _times(self, film: video.Video, wanted: Start) -> list[float]:
        count, step = self._frame_count, 1 / self._fps if self._fps else film.frame_seconds
        span = Span(wanted, seconds := (count - 1) * step)
        is_placed = not isinstance(span.start, str)
        start = span.start_within(0 if is_placed else film.seconds)
        # Not even rounding may carry a start past the last frame.
        start = start if is_placed else max(0, min(start, film.seconds - film.frame_seconds / 2))
        first = film.time_shown_at(start, until=start + seconds * (step <= NEAR_SECONDS))
        if self._fps:
            return [(start if is_placed else first) + number * step for number in range(count)]
        times = film.times_from(first, count)
        # Where frames last longer than on average, fewer are left than the duration says.
        while len(times) < count and not is_placed and times[0] > 0:
            earlier = film.time_shown_at(max(0, times[0] - 0.002), until=times[0])
            if earlier >= times[0]:
                break
            times.insert(0, earlier)
        return times + times[-1:] * (count - len(times))
